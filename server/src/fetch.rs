//! The server's calls to other servers: issuers, the login provider and webhooks. The command line supplies the client.

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Builder;
use http::{Request, Response, StatusCode};
use profiles::{BoxError, ParseError};
use serde_json::Value;

/// Makes one call to another server, within bounds of time and size.
pub type Fetch = Box<
    dyn Fn(Request<Bytes>) -> Pin<Box<dyn Future<Output = Result<Response<Bytes>, BoxError>> + Send>> + Send + Sync,
>;

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("{0}")]
    Request(http::Error),
    #[error("{0}")]
    Transport(BoxError),
    #[error("{url} answered {status}, with the error {error:.500}")]
    Refused { url: String, status: StatusCode, error: String },
    #[error("the receiver answered {0}")]
    ReceiverRefused(StatusCode),
    #[error("its discovery document has no {0}")]
    NoEndpoint(&'static str),
    #[error("{0}")]
    BadEndpoint(ParseError),
    #[error("it calls itself {0:.200}")]
    OtherIssuer(String),
    #[error("its keys are out of date")]
    Outdated,
}

#[derive(Clone)]
pub struct Fetcher(pub Arc<Fetch>);

impl Fetcher {
    async fn send(&self, request: Builder, body: impl Into<Bytes>) -> Result<Response<Bytes>, FetchError> {
        (self.0)(request.body(body.into()).map_err(FetchError::Request)?).await.map_err(FetchError::Transport)
    }

    /// Only the reply's status counts.
    pub async fn deliver(&self, request: Builder, body: impl Into<Bytes>) -> Result<(), FetchError> {
        let status = self.send(request, body).await?.status();
        if status.is_success() { Ok(()) } else { Err(FetchError::ReceiverRefused(status)) }
    }

    /// The reply must be a JSON object.
    pub async fn json(&self, request: Builder, body: String) -> Result<Value, FetchError> {
        let url = request.uri_ref().map(ToString::to_string).unwrap_or_default();
        let reply =
            self.send(request.header("accept", "application/json").header("user-agent", "stockade"), body).await?;
        let json: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        match reply.status() {
            status if status.is_success() && json.is_object() => Ok(json),
            status => Err(FetchError::Refused { url, status, error: reason(&json) }),
        }
    }
}

/// In the fields of OAuth.
fn reason(reply: &Value) -> String {
    Vec::from_iter(["error", "error_description"].iter().filter_map(|name| reply[name].as_str())).join(": ")
}
