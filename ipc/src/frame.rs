//! How a message is laid out on the socket: a fixed header, and then JSON.
//!
//! The header is not JSON, so a body that cannot be read still gets an answer.

use std::io;

use serde::Serialize;

pub const HEADER_LENGTH: usize = 14;
/// A call to a tool may have 16 MiB, and a proposal holds it several times over.
pub const MAX_BODY: usize = 128 << 20;
/// The id of a message that wants no reply.
pub const ONE_WAY: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FrameHeader {
    pub length: usize,
    /// Each side numbers its own messages, and a reply repeats the number.
    pub id: u64,
    pub is_reply: bool,
    pub has_descriptors: bool,
}

impl FrameHeader {
    pub fn parse(bytes: [u8; HEADER_LENGTH]) -> io::Result<Self> {
        let [a, b, c, d, id @ .., is_reply, has_descriptors] = bytes;
        let length = u32::from_le_bytes([a, b, c, d]) as usize;
        if length > MAX_BODY {
            return Err(too_large());
        }
        Ok(Self { length, id: u64::from_le_bytes(id), is_reply: is_reply != 0, has_descriptors: has_descriptors != 0 })
    }
}

pub fn encode(id: u64, is_reply: bool, has_descriptors: bool, body: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = Vec::with_capacity(512);
    frame.extend([0; 4].into_iter().chain(id.to_le_bytes()).chain([is_reply.into(), has_descriptors.into()]));
    serde_json::to_writer(&mut frame, body)?;
    let length = Some(frame.len() - HEADER_LENGTH).filter(|length| *length <= MAX_BODY).ok_or_else(too_large)?;
    frame[..4].copy_from_slice(&(length as u32).to_le_bytes());
    Ok(frame)
}

fn too_large() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is past the limit of 128 MiB")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_reads_as_it_was_written_and_a_huge_length_is_refused() {
        let frame = encode(7, true, false, &"text").unwrap();
        let header = FrameHeader::parse(*frame.first_chunk().unwrap()).unwrap();
        assert_eq!(header, FrameHeader { length: 6, id: 7, is_reply: true, has_descriptors: false });
        assert!(FrameHeader::parse([0xff; HEADER_LENGTH]).is_err());
    }
}
