//! One request to the server. Every route can be called twice with one effect, so a lost reply is simply asked for again.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use ledger::wire::{ErrorBody, MAX_UPLOAD};
use net::whole;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Team, TeamError};

/// For one answer.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// Long enough for another replica to take over, and short enough for a call that is waiting.
pub(super) const RETRY_FOR: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct ApiRequest {
    pub method: Method,
    pub path: String,
    pub body: Bytes,
    pub timeout: Duration,
    /// How long it is tried again while the server cannot be reached.
    pub retry_for: Duration,
}

impl ApiRequest {
    pub fn new(method: Method, path: &str, body: impl Into<Bytes>) -> Self {
        Self { method, path: path.to_owned(), body: body.into(), timeout: TIMEOUT, retry_for: RETRY_FOR }
    }

    pub fn get(path: &str) -> Self {
        Self::new(Method::GET, path, "")
    }

    pub fn post(path: &str, body: &impl Serialize) -> Self {
        Self::new(Method::POST, path, serde_json::json!(body).to_string())
    }
}

impl Team {
    pub(super) async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, TeamError> {
        self.send(&ApiRequest::post(path, body)).await
    }

    pub(super) async fn send<T: DeserializeOwned>(&self, call: &ApiRequest) -> Result<T, TeamError> {
        self.send_as(Some(&self.bearer().await?), call).await
    }

    pub(super) async fn send_as<T: DeserializeOwned>(
        &self,
        bearer: Option<&str>,
        call: &ApiRequest,
    ) -> Result<T, TeamError> {
        if call.body.len() > MAX_UPLOAD {
            return Err(TeamError::TooLarge);
        }
        let started = Instant::now();
        let mut pause = Duration::from_millis(50);
        loop {
            let result = self.attempt(bearer, call).await;
            self.reachability.note(!matches!(result, Err(TeamError::Unreachable { .. })));
            match result {
                Err(TeamError::Unreachable { .. }) if started.elapsed() < call.retry_for => {}
                result => return result,
            }
            tokio::time::sleep(pause.mul_f64(1.0 + fastrand::f64() / 2.0)).await;
            pause = (2 * pause).min(Duration::from_millis(500));
        }
    }

    async fn attempt<T: DeserializeOwned>(&self, bearer: Option<&str>, call: &ApiRequest) -> Result<T, TeamError> {
        let exchange = async { self.collect(self.open(bearer, call).await?).await };
        let body = tokio::time::timeout(call.timeout, exchange).await.map_err(|_| self.too_slow(call))??;
        serde_json::from_slice(&body)
            .map_err(|_| TeamError::UnexpectedReply { url: self.url().into(), status: StatusCode::OK })
    }

    /// The body of a successful reply.
    pub(super) async fn open(&self, bearer: Option<&str>, call: &ApiRequest) -> Result<Incoming, TeamError> {
        let mut request = Request::builder()
            .method(&call.method)
            .uri(format!("{}{}", self.url(), call.path))
            .header(CONTENT_TYPE, "application/json");
        if let Some(token) = bearer {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request.body(whole(call.body.clone())).map_err(TeamError::InvalidRequest)?;
        let reply = self.client.request(request).await;
        let (head, body) =
            reply.map_err(|error| self.unreachable(&net::DialError::from(&error).to_string()))?.into_parts();
        let status = head.status;
        if status.is_success() {
            return Ok(body);
        }
        Err(match serde_json::from_slice::<ErrorBody>(&self.collect(body).await?) {
            problem if status.is_server_error() || [408, 429].contains(&status.as_u16()) => {
                self.unreachable(&problem.map_or(format!("it answered {status}"), |problem| problem.message))
            }
            Ok(ErrorBody { message, .. }) => TeamError::Refused { status, message },
            Err(_) => TeamError::UnexpectedReply { url: self.url().into(), status },
        })
    }

    async fn collect(&self, body: Incoming) -> Result<Bytes, TeamError> {
        let whole = Limited::new(body, 4 * MAX_UPLOAD).collect().await;
        Ok(whole.map_err(|cause| self.unreachable(&net::describe(&*cause)))?.to_bytes())
    }

    pub(super) fn unreachable(&self, cause: &str) -> TeamError {
        TeamError::Unreachable { url: self.url().into(), cause: cause.lines().next().unwrap_or_default().into() }
    }

    pub(super) fn too_slow(&self, call: &ApiRequest) -> TeamError {
        self.unreachable(&format!("no answer in {} seconds", call.timeout.as_secs()))
    }

    /// The login of this machine's user, or else the workload's own identity token.
    pub(super) async fn bearer(&self) -> Result<String, TeamError> {
        if let Some(login) = self.stored_login()? {
            return Ok(login.token);
        }
        let nobody = |cause| TeamError::NotLoggedIn { url: self.url().into(), cause: Arc::clone(cause) };
        let identity = self.workload.as_ref().map_err(nobody)?;
        let mut held = self.workload_token.lock().await;
        let soon = SystemTime::now() + Duration::from_secs(40);
        let token = match held.take().filter(|token| !identity.is_given() && token.expires() > Some(soon)) {
            Some(token) => token,
            None => identity
                .token(self.url(), &self.platform_client)
                .await
                .map_err(|cause| TeamError::IdentityToken(cause.into()))?,
        };
        Ok(held.insert(token).expose().to_owned())
    }
}
