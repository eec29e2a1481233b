//! Percent-encodes the characters of a request's target that the `http` crate refuses, before hyper parses it.
//!
//! Clients such as curl and Go send `>` as it was typed, and servers take it. All of this happens before a request is
//! judged, so a mistake here can garble a request but cannot get one past the rules.

mod http1;
mod http2;

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, ReadBuf};

/// Escapes one target, a byte at a time.
#[derive(Default)]
struct RequestTarget {
    is_in_query: bool,
}

impl RequestTarget {
    fn push(&mut self, byte: u8, output: &mut impl Extend<u8>) {
        self.is_in_query |= byte == b'?';
        match (byte, self.is_in_query) {
            (b'<', _) => output.extend(*b"%3C"),
            (b'>', _) => output.extend(*b"%3E"),
            (b'"', true) => output.extend(*b"%22"),
            (b'`', false) => output.extend(*b"%60"),
            _ => output.extend([byte]),
        }
    }
}

pub fn escape_target(raw: &[u8]) -> Vec<u8> {
    let mut target = RequestTarget::default();
    let mut escaped = Vec::with_capacity(raw.len());
    for &byte in raw {
        target.push(byte, &mut escaped);
    }
    escaped
}

/// What a reader of one version makes of the bytes so far.
enum Next {
    /// Give it the next bytes.
    Read,
    /// So many are of a body.
    Skip(u64),
    /// They are HTTP/2's frames from here on, after the rest of its preface.
    Http2,
}

/// It is no longer HTTP, or it is so faulty that hyper will end the connection.
const SKIP_ALL: Next = Next::Skip(u64::MAX);

enum Version {
    Http1(http1::Http1Reader),
    Http2(http2::Http2Reader),
}

struct Escaper {
    version: Version,
    skip: u64,
}

impl Escaper {
    fn new() -> Self {
        Self { version: Version::Http1(http1::Http1Reader::default()), skip: 0 }
    }

    fn feed(&mut self, mut input: &[u8], output: &mut BytesMut) {
        while !input.is_empty() {
            if self.skip > 0 {
                let (skipped, rest) = input.split_at(self.skip.min(input.len() as u64) as usize);
                output.extend_from_slice(skipped);
                self.skip -= skipped.len() as u64;
                input = rest;
                continue;
            }
            let next = match &mut self.version {
                Version::Http1(reader) => reader.read(&mut input, output),
                Version::Http2(reader) => reader.read(&mut input, output),
            };
            match next {
                Next::Read => {}
                Next::Skip(count) => self.skip = count,
                Next::Http2 => {
                    self.version = Version::Http2(http2::Http2Reader::default());
                    self.skip = b"\r\nSM\r\n\r\n".len() as u64;
                }
            }
        }
    }
}

/// What is read from a client's connection. Writes go to the `stream` itself.
pub struct Escaping<S> {
    pub stream: S,
    escaper: Escaper,
    pending: BytesMut,
}

impl<S> Escaping<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, escaper: Escaper::new(), pending: BytesMut::new() }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Escaping<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { stream, escaper, pending } = self.get_mut();
        let before = buffer.filled().len();
        while pending.is_empty() {
            ready!(Pin::new(&mut *stream).poll_read(context, buffer))?;
            let arrived = &buffer.filled()[before..];
            // The middle of a body is not copied.
            if let Some(skip) = escaper.skip.checked_sub(arrived.len() as u64) {
                escaper.skip = skip;
                return Poll::Ready(Ok(()));
            }
            escaper.feed(arrived, pending);
            buffer.set_filled(before);
        }
        let count = pending.len().min(buffer.remaining());
        buffer.put_slice(&pending[..count]);
        pending.advance(count);
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

    fn in_pieces(mut input: &[u8], random: &mut fastrand::Rng) -> BytesMut {
        let (mut escaper, mut output) = (Escaper::new(), BytesMut::new());
        while !input.is_empty() {
            escaper.feed(input.split_off(..random.usize(1..=input.len().min(20))).unwrap(), &mut output);
        }
        output
    }

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
    }

    #[test]
    fn only_what_the_http_crate_refuses_is_escaped() {
        for byte in (0x21..0x7f).filter(|byte| *byte != b'#') {
            for target in [vec![b'/', byte], vec![b'/', b'?', byte]] {
                let escaped = escape_target(&target);
                assert!(http::Uri::try_from(&escaped[..]).is_ok());
                assert_eq!(escaped == target, http::Uri::try_from(&target[..]).is_ok());
            }
        }
    }

    #[test]
    fn in_http1_only_targets_change_however_the_stream_is_cut() {
        let random = &mut fastrand::Rng::with_seed(1);
        let requests = [
            "GET /?@ HTTP/1.1\r\nReferer: a /<\r\n\r\n",
            "\r\nPOST /@ HTTP/1.1\r\ncontent-LENGTH:  9 \r\n\r\nGET /<\r\n\n",
            "PUT /@ HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\nA;a=\"<\"\r\n\r\n\r\nG /< \n\r\n0\r\nT: /<\r\n\r\n",
            "GET /@ HTTP/1.1\nUpgrade: h2c\n\n",
        ];
        for _ in 0..200 {
            let mut text: String = (0..5).map(|_| random.choice(requests).unwrap()).collect();
            text += "GET /@ HTTP/1.1\r\nUpgrade: websocket\r\n\r\nGET /< HTTP/1.1\r\n";
            assert_eq!(in_pieces(text.replace('@', ">").as_bytes(), random), text.replace('@', "%3E"));
        }
    }

    #[test]
    fn in_http2_an_escaped_path_leaves_the_table_in_step() {
        let random = &mut fastrand::Rng::with_seed(2);
        let clean = [frame(1, 0, b"\x82\x40\x01a"), frame(9, 4, b"\x01b"), frame(0, 1, b"\x04\x02/>")].concat();
        // With padding and a priority. The path takes the table's first place, and `a: b` moves to the second.
        let raw = frame(1, 0x2d, b"\x02\0\0\0\0\x10\x44\x02/>\xbf\0\0");
        let input = [PREFACE, &clean, &raw, &frame(1, 5, b"\x7f\x00\x01c\xbf\xc0")].concat();
        let escaped = frame(1, 0x25, b"\0\0\0\0\x10\x04\x04/%3E\xbe");
        let expected = [PREFACE, &clean, &escaped, &frame(1, 5, b"\x7e\x01c\x04\x04/%3E\xbf")].concat();
        for _ in 0..50 {
            assert_eq!(in_pieces(&input, random), expected);
        }
    }

    #[test]
    fn no_header_block_makes_it_panic_or_grow_without_bound() {
        let random = &mut fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let length = random.u8(..12);
            let mut block = vec![0x44, 0x80 | length];
            block.extend((0..length + random.u8(..6)).map(|_| if random.bool() { 0xff } else { random.u8(..) }));
            let input = [PREFACE, &frame(1, random.u8(..), &block), &frame(9, 4, &block[2..])].concat();
            assert!(in_pieces(&input, random).len() < 1000);
        }
        let path = [&b"\x44\x7e"[..], &[b'>'; 0x7e]].concat();
        let input = [PREFACE, &frame(1, 4, &path), &frame(1, 4, &[0xbe; 16_000])].concat();
        assert!(in_pieces(&input, random).len() < 200_000);
    }
}
