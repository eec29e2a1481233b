//! The gate's own reads. They go out as the client whose call needs them, and are decided and logged like any other.

use std::time::Duration;

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, Method, Response};
use ledger::Payload;

use super::body::{Body, read_whole};
use super::review::Replay;
use super::{Gate, forward};
use crate::permit::{Refusal, Ruled};

const TIMEOUT: Duration = Duration::from_secs(20);

/// Headers that start like this are about the call's own body or effect.
#[rustfmt::skip]
const NOT_FOR_A_READ: &[&str] = &[
    "content-", "if-", "range", "upgrade", "connection", "sec-websocket-", "idempotency-key", "x-amz-", "x-ms-blob-",
    "git-protocol", "mcp-name", "mcp-param-",
];

pub struct Reading<'a> {
    pub method: Method,
    pub url: String,
    pub headers_of_call: &'a [(String, String)],
    /// They replace those.
    pub headers: &'a [(&'static str, String)],
    pub body: Vec<u8>,
    /// The limit for its reply, in MiB.
    pub most: usize,
}

/// As they are stored and sent again.
pub fn lasting_headers(headers: &HeaderMap) -> Vec<(String, String)> {
    let mut headers = headers.clone();
    forward::keep_end_to_end(&mut headers);
    // The reply may go to another client than this one.
    ["host", "expect", "accept-encoding"].iter().for_each(|name| drop(headers.remove(*name)));
    headers.iter().map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())).collect()
}

pub async fn within_timeout<T>(read: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    let read = tokio::time::timeout(TIMEOUT, Box::pin(read)).await;
    read.unwrap_or_else(|_| Err(format!("no answer in {} seconds", TIMEOUT.as_secs())))
}

impl Reading<'_> {
    pub async fn send(self, gate: &Gate) -> Result<(Parts, Bytes), String> {
        let most = self.most;
        within_timeout(async {
            let (head, body) = self.open(gate).await?.into_parts();
            let body =
                read_whole(body, most << 20).await.map_err(|cause| format!("{cause}, and its limit is {most} MiB"))?;
            Ok((head, body))
        })
        .await
    }

    /// The caller bounds the time and the reply's size.
    pub async fn open(self, gate: &Gate) -> Result<Response<Body>, String> {
        let Self { method, url, headers_of_call: of_call, headers: own, body, .. } = self;
        let kept = |(name, value): &(String, String)| match name.as_str() {
            "x-amz-content-sha256" => Some((name.clone(), ledger::digest(&body))),
            _ if NOT_FOR_A_READ.iter().any(|start| name.starts_with(start))
                || own.iter().any(|(own, _)| own == name) =>
            {
                None
            }
            _ => Some((name.clone(), value.clone())),
        };
        let headers =
            of_call.iter().filter_map(kept).chain(own.iter().map(|(name, value)| (name.to_string(), value.clone())));
        let payload = Payload { url, headers: headers.collect(), body, ..Payload::default() };
        let (endpoint, mut replay) = Replay::of(gate, Some(method.as_str()), &payload)?;
        let call = replay.own_read(gate, &endpoint).await;
        let permit = match gate.judge.authorize(&call).await {
            Ok(Ruled::Permitted(permit)) => permit,
            Ok(Ruled::NeedsReview(decision)) => {
                return Err(format!("the rule `{}` asks about that read too", decision.rule));
            }
            Err(Refusal::Decided(decision, _)) => return Err(format!("the rule `{}` denies that read", decision.rule)),
            Err(Refusal::Unrecorded(error)) => return Err(error.to_string()),
        };
        let reply = forward::forward(gate, None, permit, &call.origin(), replay.request, replay.buffered).await;
        reply.map_err(|fault| fault.text())
    }
}
