//! Scrubbing in HTTP's terms: what to ask a credential's host for, and what to do with its head and body.

mod decode;
mod fields;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, ETAG, SEC_WEBSOCKET_EXTENSIONS,
    SET_COOKIE, TRANSFER_ENCODING,
};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, SizeHint};
use net::scrub::{Scrubber, StreamScrubber};
use net::{Body, BoxError};

pub use self::decode::Decoder;
use self::fields::SecretFields;

#[derive(Debug, thiserror::Error)]
#[error("its reply is encoded as {0:?}, and cannot be searched for the credential")]
pub struct UnknownCoding(String);

/// Asks for nothing that could not be searched. A cookie is a credential too, so none passes either way.
pub fn prepare_request(headers: &mut HeaderMap) {
    if let Some(accepted) = headers.get(ACCEPT_ENCODING).map(|value| value.to_str().unwrap_or_default()) {
        let coding = if accepted.contains("gzip") { "gzip" } else { "identity" };
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static(coding));
    }
    for name in [SEC_WEBSOCKET_EXTENSIONS.as_str(), "grpc-accept-encoding", COOKIE.as_str()] {
        headers.remove(name);
    }
}

pub fn scrub_head<B>(response: &mut Response<B>, scrubber: &Scrubber) {
    response.extensions_mut().remove::<hyper::ext::ReasonPhrase>();
    response.headers_mut().remove(SET_COOKIE);
    scrub_headers(response.headers_mut(), scrubber);
}

/// A compressed body goes on uncompressed.
pub fn scrub_body(response: Response<Body>, scrubber: Arc<Scrubber>) -> Result<Response<Body>, UnknownCoding> {
    let (mut head, inner) = response.into_parts();
    if inner.is_end_stream() {
        return Ok(Response::from_parts(head, inner));
    }
    let is_stored = is_stored_file(head.status, &head.headers);
    let names = [CONTENT_ENCODING, TRANSFER_ENCODING].into_iter().skip(usize::from(is_stored));
    let values = names.flat_map(|name| head.headers.get_all(name));
    let codings =
        values.map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase()).collect::<Vec<_>>().join(",");
    let is_compression = |coding: &&str| !["", "identity", "chunked", "none", "utf-8", "binary"].contains(coding);
    let codings = codings.split(',').map(str::trim).filter(is_compression).collect::<Vec<_>>().join(", ");

    let unreadable = || UnknownCoding(codings.clone());
    let decoder = (!codings.is_empty()).then(|| Decoder::named(&codings).ok_or_else(unreadable)).transpose()?;
    if decoder.is_some() {
        head.headers.remove(CONTENT_LENGTH);
        head.headers.remove(if is_stored { TRANSFER_ENCODING } else { CONTENT_ENCODING });
    }
    let stream = StreamScrubber::new(Arc::clone(&scrubber), inner.size_hint().exact().is_none());
    let inner = match decoder {
        Some(decoder) => decoder.decode(inner),
        None => inner,
    };
    let is_json =
        head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.to_str().is_ok_and(|kind| kind.contains("json")));
    let fields = (is_json && !is_stored).then(SecretFields::default);
    let body = Scrubbed { inner, stream, fields, scrubber, trailers: None, has_ended: false };
    Ok(Response::from_parts(head, body.boxed_unsync()))
}

/// Such bytes were compressed before this session, and clients check them against a stored digest.
fn is_stored_file(status: StatusCode, headers: &HeaderMap) -> bool {
    let is_archive = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().ends_with(b"gzip"));
    let is_in_store =
        ["x-amz-request-id", "x-ms-blob-type", "x-goog-generation"].iter().any(|name| headers.contains_key(*name));
    status == StatusCode::PARTIAL_CONTENT
        || (status == StatusCode::OK && (is_archive || (is_in_store && headers.contains_key(ETAG))))
}

fn scrub_headers(headers: &mut HeaderMap, scrubber: &Scrubber) {
    for value in headers.values_mut() {
        if let Some(scrubbed) = scrubber.whole(value.as_bytes()) {
            *value = HeaderValue::from_maybe_shared(scrubbed).unwrap_or(HeaderValue::from_static(""));
        }
    }
}

struct Scrubbed {
    inner: Body,
    stream: StreamScrubber,
    fields: Option<SecretFields>,
    scrubber: Arc<Scrubber>,
    /// They wait for what the stream held back.
    trailers: Option<HeaderMap>,
    has_ended: bool,
}

impl Scrubbed {
    /// May be empty.
    fn next_data(&mut self, context: &mut Context<'_>) -> Poll<Result<Bytes, BoxError>> {
        let frame = ready!(Pin::new(&mut self.inner).poll_frame(context)?);
        Poll::Ready(Ok(match frame.map(Frame::into_data) {
            Some(Ok(data)) => self.stream.feed(data),
            end => {
                self.trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                if let Some(trailers) = &mut self.trailers {
                    scrub_headers(trailers, &self.scrubber);
                }
                self.has_ended = true;
                self.stream.finish()
            }
        }))
    }
}

impl hyper::body::Body for Scrubbed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        while !this.has_ended {
            let data = ready!(this.next_data(context))?;
            if !data.is_empty() {
                let data = match &mut this.fields {
                    Some(fields) => fields.blank(data),
                    None => data,
                };
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        Poll::Ready(this.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }

    /// Hyper asks before the first frame, when nothing is held back yet.
    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
