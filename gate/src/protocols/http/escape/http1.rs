//! Follows HTTP/1's framing just far enough to know which lines are request lines.

use bytes::BytesMut;

use super::{Next, RequestTarget, SKIP_ALL};
use crate::MAX_HEAD;

#[derive(Clone, Copy, Default, PartialEq)]
enum Line {
    #[default]
    Request,
    Header,
    ChunkSize,
    Trailer,
}

#[derive(Default)]
pub struct Http1Reader {
    expected: Line,
    line: Vec<u8>,
    /// From the space after the method on.
    target: Option<RequestTarget>,
    length: u64,
    is_chunked: bool,
    is_websocket: bool,
}

impl Http1Reader {
    /// Takes up to one line, and holds none of it back.
    pub fn read(&mut self, input: &mut &[u8], output: &mut BytesMut) -> Next {
        let end = input.iter().position(|&byte| byte == b'\n');
        let (piece, rest) = input.split_at(end.map_or(input.len(), |end| end + 1));
        *input = rest;
        if self.expected == Line::Request {
            self.escape(piece, output);
        } else {
            output.extend_from_slice(piece);
        }
        self.line.extend_from_slice(piece);
        if self.line.len() > MAX_HEAD {
            return SKIP_ALL;
        }
        if end.is_none() {
            return Next::Read;
        }
        let mut line = std::mem::take(&mut self.line);
        let next = self.after(&line).unwrap_or(SKIP_ALL);
        line.clear();
        self.line = line;
        next
    }

    fn escape(&mut self, piece: &[u8], output: &mut BytesMut) {
        for &byte in piece {
            match &mut self.target {
                Some(target) => target.push(byte, output),
                None => {
                    self.target = (byte == b' ').then(RequestTarget::default);
                    output.extend([byte]);
                }
            }
        }
    }

    /// `None` if what follows the line cannot be framed.
    fn after(&mut self, line: &[u8]) -> Option<Next> {
        match (self.expected, line.trim_ascii()) {
            (Line::Request, b"PRI * HTTP/2.0") => return Some(Next::Http2),
            (Line::Request, b"") => {}
            (Line::Request, _) => self.expected = Line::Header,
            (Line::Header, b"") if self.is_websocket => return None,
            (Line::Header, b"") if self.is_chunked => self.expected = Line::ChunkSize,
            (Line::Header, b"") => return Some(Next::Skip(std::mem::take(self).length)),
            (Line::Header, header) => self.note(header)?,
            (Line::ChunkSize, _) => match httparse::parse_chunk_size(line).ok()? {
                httparse::Status::Complete((_, 0)) => self.expected = Line::Trailer,
                httparse::Status::Complete((_, size)) => return Some(Next::Skip(size.checked_add(2)?)),
                httparse::Status::Partial => return None,
            },
            (Line::Trailer, b"") => *self = Self::default(),
            (Line::Trailer, _) => {}
        }
        Some(Next::Read)
    }

    fn note(&mut self, header: &[u8]) -> Option<()> {
        let (name, value) = header.split_at(header.iter().position(|&byte| byte == b':')?);
        let value = value[1..].trim_ascii();
        if name.eq_ignore_ascii_case(b"content-length") {
            self.length = str::from_utf8(value).ok()?.parse().ok()?;
        }
        self.is_chunked |= name.eq_ignore_ascii_case(b"transfer-encoding");
        self.is_websocket |= name.eq_ignore_ascii_case(b"upgrade") && value.eq_ignore_ascii_case(b"websocket");
        Some(())
    }
}
