//! The broker's own calls to token services: bounded in time and size, and tried again only where a service says so.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use net::{Body, BoxError, DialError, whole};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::upstream::{Client, Proxies, Trust, Upstream};

pub const MAX_ATTEMPTS: u32 = 4;
pub const INITIAL_BACKOFF: Duration = Duration::from_millis(200);

/// A request is waiting, so a service that asks for longer is taken to have refused.
const MAX_BACKOFF: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PLAIN_REASON: usize = 400;
const MAX_REPLY: usize = 1 << 20;

pub struct ServiceRequest {
    method: Method,
    url: String,
    headers: Vec<(String, SecretString)>,
    body: SecretString,
    /// The service's own signs of a fault that will pass, beside those of HTTP.
    is_transient: fn(StatusCode, &str) -> bool,
    /// An error that leaves nothing to do.
    tolerated: Option<StatusCode>,
}

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error("cannot call {host}: {cause}\nCheck the credential's settings.")]
    InvalidRequest { host: String, cause: http::Error },
    /// The `reason` is the service's own, and may quote a secret that it was sent.
    #[error("{host} said {status}{reason}\n{advice}")]
    Refused { host: String, status: u16, reason: String, advice: &'static str },
    #[error(transparent)]
    Transport(TransportError),
}

/// Why there was no reply to read.
#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    #[error("the call to {host} failed: {cause}")]
    Dial { host: String, cause: DialError },
    #[error("the call to {host} failed: {}", net::describe(cause.as_ref()))]
    Body { host: String, cause: BoxError },
    #[error("the call to {host} failed: its reply is larger than the limit of 1 MiB\nCheck `endpoint`.")]
    TooLarge { host: String },
    #[error("the call to {host} failed: no answer in {} seconds\nTry again later.", TIMEOUT.as_secs())]
    Timeout { host: String },
}

impl TransportError {
    /// A slow service is not asked again: it may have minted something already.
    pub fn is_transient(&self) -> bool {
        !matches!(self, Self::Dial { cause: DialError::Tls(_), .. } | Self::TooLarge { .. } | Self::Timeout { .. })
    }
}

impl ServiceRequest {
    pub fn new(method: Method, url: String) -> Self {
        let call =
            Self { method, url, headers: Vec::new(), body: "".into(), is_transient: |_, _| false, tolerated: None };
        call.header(ACCEPT, "application/json").header(USER_AGENT, concat!("stockade/", env!("CARGO_PKG_VERSION")))
    }

    pub fn get(url: String) -> Self {
        Self::new(Method::GET, url)
    }

    pub fn form(url: String, fields: &[(&str, &str)]) -> Self {
        Self { body: query(fields).into(), ..Self::new(Method::POST, url) }
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
    }

    pub fn json(url: String, body: &Value) -> Self {
        Self { body: body.to_string().into(), ..Self::new(Method::POST, url) }.header(CONTENT_TYPE, "application/json")
    }

    pub fn header(mut self, name: impl AsRef<str>, value: &str) -> Self {
        self.headers.retain(|(known, _)| known != name.as_ref());
        self.headers.push((name.as_ref().to_owned(), value.into()));
        self
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header(AUTHORIZATION, &format!("Bearer {token}"))
    }

    pub fn basic(self, user: &str, password: &str) -> Self {
        self.header(AUTHORIZATION, &basic(user, password))
    }

    pub fn retrying(self, is_transient: fn(StatusCode, &str) -> bool) -> Self {
        Self { is_transient, ..self }
    }

    pub fn tolerating(self, status: StatusCode) -> Self {
        Self { tolerated: Some(status), ..self }
    }

    /// Each word that it sends and that could be one.
    pub fn secrets(&self) -> Vec<SecretString> {
        let in_headers = self.headers.iter().filter_map(|(_, value)| value.expose_secret().rsplit(' ').next());
        let in_form = form_urlencoded::parse(self.body.expose_secret().as_bytes()).filter(|(name, _)| name == "token");
        in_headers.map(Into::into).chain(in_form.map(|(_, value)| value.as_ref().into())).collect()
    }

    /// The reply, or null if it is not JSON. `advice` follows the service's reason for a refusal.
    pub async fn send(&self, client: &Client, advice: &'static str) -> Result<Value, ServiceError> {
        let mut attempt = 1;
        loop {
            let (problem, pause) = match exchange(client, self.request()?).await {
                Err(error) => {
                    let pause = error.is_transient().then_some(Duration::ZERO);
                    (ServiceError::Transport(error), pause)
                }
                Ok(reply) => {
                    let status = reply.status();
                    let body = serde_json::from_slice(reply.body()).unwrap_or_default();
                    if (status.is_success() && !is_an_error(&body)) || Some(status) == self.tolerated {
                        return Ok(body);
                    }
                    let reason = if body.is_null() { plain_reason(reply.body()) } else { reason(&body) };
                    let advice = if status.is_server_error() || status == 429 { "Try again later." } else { advice };
                    let pause = self.pause_after(&reply, &reason);
                    (ServiceError::Refused { host: self.host().into(), status: status.as_u16(), reason, advice }, pause)
                }
            };
            match pause.filter(|pause| attempt < MAX_ATTEMPTS && *pause <= MAX_BACKOFF) {
                Some(pause) => tokio::time::sleep(pause.max(backoff(attempt))).await,
                None => return Err(problem),
            }
            attempt += 1;
        }
    }

    fn request(&self) -> Result<Request<Body>, ServiceError> {
        let request = Request::builder().method(self.method.clone()).uri(&self.url);
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.header(name, value.expose_secret()));
        let request = request.body(whole(self.body.expose_secret().to_owned()));
        request.map_err(|cause| ServiceError::InvalidRequest { host: self.host().into(), cause })
    }

    fn host(&self) -> &str {
        self.url.split(['/', '?']).nth(2).unwrap_or_default()
    }

    /// `None` if the refusal is final.
    fn pause_after(&self, reply: &Response<Bytes>, reason: &str) -> Option<Duration> {
        let asked = reply.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let is_transient = [429, 500, 502, 503, 504].contains(&reply.status().as_u16())
            || asked.is_some()
            || (self.is_transient)(reply.status(), reason);
        is_transient.then(|| Duration::from_secs(asked.unwrap_or(0)))
    }
}

/// One attempt.
pub async fn exchange(client: &Client, request: Request<Body>) -> Result<Response<Bytes>, TransportError> {
    let authority = request.uri().authority().map(ToString::to_string).unwrap_or_default();
    let host = || authority.clone();
    let exchange = async {
        let reply = client.request(request).await;
        let (head, body) = reply
            .map_err(|error| TransportError::Dial { host: host(), cause: net::DialError::from(&error) })?
            .into_parts();
        match Limited::new(body, MAX_REPLY).collect().await {
            Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
            Err(cause) if cause.is::<LengthLimitError>() => Err(TransportError::TooLarge { host: host() }),
            Err(cause) => Err(TransportError::Body { host: host(), cause }),
        }
    };
    tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| TransportError::Timeout { host: host() })?
}

/// The same calls for the team's server, which has no profile: to its login provider, issuers and webhooks.
#[derive(Clone)]
pub struct HttpClient(Client);

impl HttpClient {
    pub fn new(ca: Option<&Path>) -> Result<Self, BoxError> {
        let proxies = Proxies::of_this_machine()?;
        let upstream = Upstream::new(Default::default(), Trust::default().with(ca)?, proxies);
        Ok(Self(upstream.own_client(ca.map(Path::to_owned))))
    }

    pub async fn send(self, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
        exchange(&self.0, request.map(whole)).await
    }
}

/// Doubles each time, and varies so that many sessions do not return together.
fn backoff(attempt: u32) -> Duration {
    (INITIAL_BACKOFF * 2u32.pow(attempt - 1)).mul_f64(1.0 + fastrand::f64() / 2.0)
}

/// From the fields that services keep their reasons in. The rest of a reply is never quoted.
fn reason(reply: &Value) -> String {
    let listed = reply["errors"].as_array().into_iter().flatten().flat_map(|error| [error, &error["message"]]);
    let usual = [&reply["error"], &reply["error"]["message"], &reply["error_description"], &reply["message"]];
    let texts = usual.into_iter().chain(listed).filter_map(Value::as_str);
    texts.map(|text| format!(": {}", text.split_whitespace().collect::<Vec<_>>().join(" "))).collect()
}

/// Some services report one with the status 200.
fn is_an_error(reply: &Value) -> bool {
    reply["error"].as_str().is_some_and(|code| !code.is_empty())
}

/// A page of HTML or a long text is not a reason.
fn plain_reason(reply: &[u8]) -> String {
    let text = String::from_utf8_lossy(reply);
    if text.len() > MAX_PLAIN_REASON || text.trim().is_empty() || text.contains(['<', '{']) {
        return String::new();
    }
    reason(&serde_json::json!({"message": text}))
}

pub fn query(fields: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}
