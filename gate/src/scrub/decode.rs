//! Undoes a body's compression a little at a time, so that it can be read in constant memory.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use hyper::body::Frame;
use net::{Body, BoxError};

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
        match coding {
            "gzip" | "x-gzip" => Some(Self::gzip()),
            "deflate" => Some(Self { format: Format::Deflate(ZlibDecoder::new(Vec::new())), input: Bytes::new() }),
            _ => None,
        }
    }

    pub fn gzip() -> Self {
        Self { format: Format::Gzip(MultiGzDecoder::new(Vec::new())), input: Bytes::new() }
    }

    pub fn decode(self, inner: Body) -> Body {
        Decoded { inner, decoder: self, has_ended: false }.boxed_unsync()
    }

    /// `None` once the input is used up.
    fn next(&mut self) -> io::Result<Option<Bytes>> {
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
            return Err(io::Error::other("data follows the end of the compressed body"));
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

    /// Fails if a gzip body was cut short or damaged.
    fn finish(&mut self) -> io::Result<()> {
        match &mut self.format {
            Format::Gzip(decoder) => decoder.try_finish(),
            Format::Deflate(decoder) => decoder.try_finish(),
        }
    }
}

struct Decoded {
    inner: Body,
    decoder: Decoder,
    has_ended: bool,
}

impl hyper::body::Body for Decoded {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        while !this.has_ended {
            match this.decoder.next()? {
                Some(data) if data.is_empty() => {}
                Some(data) => return Poll::Ready(Some(Ok(Frame::data(data)))),
                None => match ready!(Pin::new(&mut this.inner).poll_frame(context)?).map(Frame::into_data) {
                    Some(Ok(data)) => this.decoder.input = data,
                    end => {
                        this.decoder.finish()?;
                        this.has_ended = true;
                        return Poll::Ready(end.and_then(Result::err).map(Ok));
                    }
                },
            }
        }
        Poll::Ready(None)
    }
}
