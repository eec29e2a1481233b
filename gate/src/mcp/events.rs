//! Reads the messages in an MCP server's reply, which is one JSON text or a stream of server-sent events.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use hyper::body::Frame;
use net::{Body, BoxError};
use policy::mcp::MAX_MESSAGE;
use serde_json::Value;
use tokio::sync::mpsc;

#[derive(Debug, Default, PartialEq)]
pub struct ServerSentEvent {
    pub name: String,
    pub data: String,
}

impl ServerSentEvent {
    fn parse(text: &str) -> Self {
        let values = |field: &'static str| {
            let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
            lines.filter_map(move |line| line.strip_prefix(field)).map(|value| value.strip_prefix(' ').unwrap_or(value))
        };
        Self {
            name: values("event:").next_back().unwrap_or_default().into(),
            data: values("data:").collect::<Vec<_>>().join("\n"),
        }
    }

    /// The JSON-RPC reply in it. The server's own requests have ids too.
    pub fn reply(&self) -> Option<Value> {
        serde_json::from_str(&self.data).ok().filter(|message: &Value| message.get("method").is_none())
    }
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with("text/event-stream"))
}

/// Cuts a body at the ends of its events. A JSON body is one event.
#[derive(Default)]
struct Splitter {
    is_stream: bool,
    buffer: BytesMut,
    scanned: usize,
    is_in_line: bool,
    follows_cr: bool,
    /// The start of this event was too large to keep, and has gone on unread.
    is_oversize: bool,
}

impl Splitter {
    /// The next bytes, with their event if they are a whole one.
    fn next(&mut self) -> Option<(Bytes, Option<ServerSentEvent>)> {
        if self.is_stream && self.find_end() {
            return Some(self.take());
        }
        if self.buffer.len() > MAX_MESSAGE {
            self.is_oversize = true;
            self.scanned = 0;
            return Some((self.buffer.split().freeze(), None));
        }
        None
    }

    fn find_end(&mut self) -> bool {
        while let Some(&byte) = self.buffer.get(self.scanned) {
            self.scanned += 1;
            let completes_crlf = std::mem::replace(&mut self.follows_cr, byte == b'\r') && byte == b'\n';
            let ends = match byte {
                // A client may be waiting for it, to finish the event before.
                _ if completes_crlf => self.scanned == 1 && !self.is_oversize,
                // A comment on its own keeps the connection alive, and need not be followed by a blank line.
                b'\r' | b'\n' => !std::mem::take(&mut self.is_in_line) || (self.buffer[0] == b':' && !self.is_oversize),
                _ => {
                    self.is_in_line = true;
                    false
                }
            };
            if ends {
                if self.follows_cr && self.buffer.get(self.scanned) == Some(&b'\n') {
                    self.scanned += 1;
                    self.follows_cr = false;
                }
                return true;
            }
        }
        false
    }

    fn take(&mut self) -> (Bytes, Option<ServerSentEvent>) {
        let bytes = self.buffer.split_to(std::mem::take(&mut self.scanned)).freeze();
        let text = str::from_utf8(&bytes).ok().filter(|_| !self.is_oversize);
        let event = match self.is_stream {
            true => text.map(ServerSentEvent::parse),
            false => text.map(|text| ServerSentEvent { data: text.into(), ..ServerSentEvent::default() }),
        };
        self.is_oversize = false;
        (bytes, event)
    }

    fn finish(&mut self) -> (Bytes, Option<ServerSentEvent>) {
        self.scanned = self.buffer.len();
        self.take()
    }
}

/// Shows each event to `passes` before the client gets it, and puts the gate's own events between them.
pub fn tap(
    response: Response<Body>,
    own_events: Option<mpsc::Receiver<Bytes>>,
    passes: impl FnMut(&ServerSentEvent) -> bool + Send + Unpin + 'static,
) -> Response<Body> {
    let splitter = Splitter { is_stream: is_event_stream(response.headers()), ..Splitter::default() };
    response.map(|inner| Tap { inner: Some(inner), splitter, own_events, passes }.boxed_unsync())
}

struct Tap<F> {
    /// Until it ends.
    inner: Option<Body>,
    splitter: Splitter,
    own_events: Option<mpsc::Receiver<Bytes>>,
    passes: F,
}

impl<F: FnMut(&ServerSentEvent) -> bool + Unpin> hyper::body::Body for Tap<F> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        while let Some(inner) = &mut this.inner {
            if let Some(own) = this.own_events.as_mut().filter(|_| !this.splitter.is_oversize)
                && let Poll::Ready(Some(event)) = own.poll_recv(context)
            {
                return Poll::Ready(Some(Ok(Frame::data(event))));
            }
            let (bytes, event) = match this.splitter.next() {
                Some(piece) => piece,
                None => match ready!(Pin::new(inner).poll_frame(context)?) {
                    Some(frame) => {
                        this.splitter.buffer.extend(frame.into_data().ok());
                        continue;
                    }
                    None => {
                        this.inner = None;
                        this.splitter.finish()
                    }
                },
            };
            if event.is_none_or(|event| (this.passes)(&event)) && !bytes.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(bytes))));
            }
        }
        Poll::Ready(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_found_however_lines_end_and_the_stream_is_cut() {
        let random = &mut fastrand::Rng::with_seed(1);
        let expected = [("endpoint", "/messages"), ("", "{\n}"), ("message", " :x")];
        for ending in ["\n", "\r\n", "\r"].repeat(100) {
            let text = ":alive\nevent: endpoint\ndata:/messages\n\ndata: {\n:aside\ndata: }\n\n\nevent: message\ndata:  :x\n\n";
            let text = text.replace('\n', ending);
            let mut splitter = Splitter { is_stream: true, ..Splitter::default() };
            let (mut rest, mut passed, mut events) = (text.as_bytes(), Vec::new(), Vec::new());
            while !rest.is_empty() {
                splitter.buffer.extend_from_slice(rest.split_off(..random.usize(1..=rest.len().min(9))).unwrap());
                while let Some((bytes, event)) = splitter.next() {
                    passed.extend(bytes);
                    events.extend(event.filter(|event| !event.data.is_empty()));
                }
            }
            assert_eq!(
                events,
                expected.map(|(name, data)| ServerSentEvent { name: name.into(), data: data.into() }),
                "{text:?}"
            );
            assert_eq!(passed, text.as_bytes());
        }
    }

    #[test]
    fn an_oversize_event_passes_unread_and_the_next_is_read() {
        let mut splitter = Splitter { is_stream: true, ..Splitter::default() };
        splitter.buffer.extend_from_slice(&vec![b'x'; MAX_MESSAGE + 1]);
        assert!(splitter.next().is_some_and(|(bytes, event)| bytes.len() > MAX_MESSAGE && event.is_none()));
        splitter.buffer.extend_from_slice(b"data: rest\n\ndata: next\n\n");
        let events = [(); 2].map(|()| splitter.next().unwrap().1.map(|event| event.data));
        assert_eq!(events, [None, Some("next".into())]);
    }
}
