//! Undoes a reply's compression a little at a time, so that it can be searched in constant memory.

use std::io::{self, Write};

use bytes::{Buf, Bytes};
use flate2::write::{MultiGzDecoder, ZlibDecoder};

pub struct Decoder {
    format: Format,
    input: Bytes,
}

enum Format {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
}

impl Decoder {
    pub fn named(coding: &str) -> Option<Self> {
        let format = match coding {
            "gzip" | "x-gzip" => Format::Gzip(MultiGzDecoder::new(Vec::new())),
            "deflate" => Format::Deflate(ZlibDecoder::new(Vec::new())),
            _ => return None,
        };
        Some(Self { format, input: Bytes::new() })
    }

    /// Call once `next` has given `None`.
    pub fn feed(&mut self, input: Bytes) {
        self.input = input;
    }

    /// `None` once the input is used up.
    pub fn next(&mut self) -> io::Result<Option<Bytes>> {
        if self.input.is_empty() {
            return Ok(None);
        }
        let writer: &mut dyn Write = match &mut self.format {
            Format::Gzip(decoder) => decoder,
            Format::Deflate(decoder) => decoder,
        };
        // One write stops at the decoder's own buffer, however far the input would expand.
        let used = writer.write(&self.input)?;
        if used == 0 {
            return Err(io::Error::other("data follows the end of the compressed reply"));
        }
        writer.flush()?;
        self.input.advance(used);
        Ok(Some(
            std::mem::take(match &mut self.format {
                Format::Gzip(decoder) => decoder.get_mut(),
                Format::Deflate(decoder) => decoder.get_mut(),
            })
            .into(),
        ))
    }

    /// Fails if a gzip reply was cut short or damaged.
    pub fn finish(&mut self) -> io::Result<()> {
        match &mut self.format {
            Format::Gzip(decoder) => decoder.try_finish(),
            Format::Deflate(decoder) => decoder.try_finish(),
        }
    }
}
