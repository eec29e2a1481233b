//! Finds `:path` in HTTP/2's header blocks (RFC 9113 and, for HPACK, RFC 7541). Other frames pass as they are.
//!
//! A client may add a path to HPACK's table. The escaped path is longer, and would push other entries out of hyper's
//! copy of that table too early. So hyper never gets such an entry, and later indices are corrected for it.

use bytes::BytesMut;
use httlib_huffman::DecoderSpeed;

use super::{Next, SKIP_ALL, escape_target};
use crate::MAX_HEAD;

const FRAME_HEADER: usize = 9;
const MAX_FRAME: usize = 1 << 14;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

/// The static table's two entries for `:path`.
const PATH_INDICES: [usize; 2] = [4, 5];
const FIRST_DYNAMIC_INDEX: usize = 62;
/// The table has 4 KiB, and an entry counts for at least 32 bytes.
const TABLE_SIZE: usize = 4096;
const MAX_ENTRIES: usize = TABLE_SIZE / 32;

#[derive(Default)]
pub struct Http2Reader {
    /// The frames of a header block so far, or else the start of a frame's header.
    held: Vec<u8>,
    /// Where the last of those frames starts.
    frame_start: usize,
    /// The entries that only the client's table has: each one's index there, and its escaped path.
    hidden: Vec<(usize, Vec<u8>)>,
}

fn payload_length(header: &[u8]) -> usize {
    u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize
}

impl Http2Reader {
    pub fn read(&mut self, input: &mut &[u8], output: &mut BytesMut) -> Next {
        if !self.fill(input, FRAME_HEADER) {
            return Next::Read;
        }
        let header = &self.held[self.frame_start..];
        let (length, kind, flags) = (payload_length(header), header[3], header[4]);
        let is_first = self.frame_start == 0;
        if is_first && kind != HEADERS {
            return self.release(output, Next::Skip(length as u64));
        }
        if (!is_first && kind != CONTINUATION) || length > MAX_FRAME || self.frame_start > 2 * MAX_HEAD {
            return self.release(output, SKIP_ALL);
        }
        if !self.fill(input, FRAME_HEADER + length) {
            return Next::Read;
        }
        if flags & END_HEADERS == 0 {
            self.frame_start = self.held.len();
            return Next::Read;
        }
        let next = self.rewrite().map_or(SKIP_ALL, |()| Next::Read);
        self.release(output, next)
    }

    /// Whether the last frame now has so many bytes.
    fn fill(&mut self, input: &mut &[u8], length: usize) -> bool {
        let missing = (self.frame_start + length).saturating_sub(self.held.len());
        let (taken, rest) = input.split_at(missing.min(input.len()));
        self.held.extend_from_slice(taken);
        *input = rest;
        taken.len() == missing
    }

    fn release(&mut self, output: &mut BytesMut, next: Next) -> Next {
        output.extend_from_slice(&self.held);
        self.held.clear();
        self.frame_start = 0;
        next
    }

    /// Replaces the held frames if their block must change. `None` if they are faulty.
    fn rewrite(&mut self) -> Option<()> {
        let mut payloads = Vec::with_capacity(self.held.len());
        let mut frames = &self.held[..];
        while let Some(header) = frames.split_off(..FRAME_HEADER) {
            let mut payload = frames.split_off(..payload_length(header))?;
            if header[3] == HEADERS && header[4] & PADDED != 0 {
                let padding = usize::from(*payload.split_off_first()?);
                payload = &payload[..payload.len().checked_sub(padding)?];
            }
            payloads.extend_from_slice(payload);
        }
        let flags = self.held[4];
        let (priority, mut block) = payloads.split_at_checked(if flags & PRIORITY == 0 { 0 } else { 5 })?;
        let mut rewritten = Vec::with_capacity(payloads.len());
        rewritten.extend_from_slice(priority);
        while !block.is_empty() {
            self.copy_field(&mut block, &mut rewritten)?;
            if rewritten.len() > 2 * MAX_HEAD {
                // As it came, its indices would name other entries. Hyper ends the connection at an oversize frame.
                self.held.truncate(FRAME_HEADER);
                self.held[..3].fill(0xff);
                return None;
            }
        }
        if rewritten != payloads {
            self.reframe(&rewritten, flags & !(PADDED | END_HEADERS));
        }
        Some(())
    }

    fn reframe(&mut self, payloads: &[u8], first_flags: u8) {
        let stream = self.held[5..FRAME_HEADER].to_vec();
        self.held.clear();
        let count = payloads.len().div_ceil(MAX_FRAME);
        for (number, payload) in payloads.chunks(MAX_FRAME).enumerate() {
            let (kind, flags) = if number == 0 { (HEADERS, first_flags) } else { (CONTINUATION, 0) };
            self.held.extend(&(payload.len() as u32).to_be_bytes()[1..]);
            self.held.extend([kind, if number + 1 == count { flags | END_HEADERS } else { flags }]);
            self.held.extend(stream.iter().chain(payload));
        }
    }

    fn copy_field(&mut self, block: &mut &[u8], output: &mut Vec<u8>) -> Option<()> {
        let first = *block.first()?;
        let mask = match first {
            0x80.. => 0x7f,
            0x40..0x80 => 0x3f,
            0x20..0x40 => {
                write_integer(0x20, 0x1f, read_integer(block, 0x1f)?, output);
                return Some(());
            }
            _ => 0x0f,
        };
        let (kind, index) = (first & !mask, read_integer(block, mask)?);
        let hidden = self.hidden.iter().find(|(at, _)| *at == index).map(|(_, path)| path);
        let own_index = match hidden {
            Some(_) => PATH_INDICES[0],
            None => index - self.hidden.iter().filter(|(at, _)| *at < index).count(),
        };
        if kind == 0x80 {
            match hidden {
                Some(path) => write_path(path, output),
                None => write_integer(kind, mask, own_index, output),
            }
            return Some(());
        }

        let strings = *block;
        let name = if index == 0 { Some(Literal::read(block)?) } else { None };
        let value = Literal::read(block)?;
        let is_path =
            PATH_INDICES.contains(&own_index) || name.and_then(Literal::decode).is_some_and(|name| name == b":path");
        let path = if is_path { value.decode() } else { None };
        let escaped = path.and_then(|path| Some(escape_target(&path)).filter(|escaped| *escaped != path));
        match &escaped {
            Some(path) => write_path(path, output),
            None => {
                write_integer(kind, mask, own_index, output);
                output.extend_from_slice(&strings[..strings.len() - block.len()]);
            }
        }
        if kind == 0x40 {
            self.hidden.retain_mut(|(at, _)| {
                *at += 1;
                *at < FIRST_DYNAMIC_INDEX + MAX_ENTRIES
            });
            // One that is too long for the table only empties it, and is never named again.
            let kept = escaped.map(|path| if path.len() > 3 * TABLE_SIZE { Vec::new() } else { path });
            self.hidden.extend(kept.map(|path| (FIRST_DYNAMIC_INDEX, path)));
        }
        Some(())
    }
}

#[derive(Clone, Copy)]
struct Literal<'a> {
    is_huffman: bool,
    bytes: &'a [u8],
}

impl<'a> Literal<'a> {
    fn read(block: &mut &'a [u8]) -> Option<Self> {
        let is_huffman = block.first()? & 0x80 != 0;
        let length = read_integer(block, 0x7f)?;
        Some(Self { is_huffman, bytes: block.split_off(..length)? })
    }

    fn decode(self) -> Option<Vec<u8>> {
        if !self.is_huffman {
            return Some(self.bytes.to_vec());
        }
        let mut decoded = Vec::with_capacity(2 * self.bytes.len());
        httlib_huffman::decode(self.bytes, &mut decoded, DecoderSpeed::FourBits).ok().map(|()| decoded)
    }
}

fn read_integer(block: &mut &[u8], mask: u8) -> Option<usize> {
    let mut value = usize::from(block.split_off_first()? & mask);
    if value < usize::from(mask) {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = block.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

fn write_integer(kind: u8, mask: u8, value: usize, output: &mut Vec<u8>) {
    let Some(mut rest) = value.checked_sub(mask.into()) else { return output.push(kind | value as u8) };
    output.push(kind | mask);
    while rest >= 0x80 {
        output.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    output.push(rest as u8);
}

/// As a literal that is not added to the table.
fn write_path(path: &[u8], output: &mut Vec<u8>) {
    write_integer(0, 0x0f, PATH_INDICES[0], output);
    write_integer(0, 0x7f, path.len(), output);
    output.extend_from_slice(path);
}
