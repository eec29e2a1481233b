//! One call to the server. Every route can be called twice with one effect, so a lost reply is simply asked for again.

use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use ledger::wire::{MAX_UPLOAD, Problem};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Team;
use crate::platform::Platform;
use crate::upstream::{explain, whole};

/// For one answer.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// Long enough for another replica to take over, and short enough for a call that is waiting.
pub(super) const PERSISTENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("the team's server at {url} cannot be reached: {cause}\nTry again once it is back.")]
    Unreachable { url: String, cause: String },
    #[error("{message}")]
    Answered { status: StatusCode, message: String },
    #[error("{0}")]
    Local(String),
}

impl From<Failure> for String {
    fn from(failure: Failure) -> Self {
        failure.to_string()
    }
}

#[derive(Clone)]
pub(super) struct Call {
    pub method: Method,
    pub path: String,
    pub body: Bytes,
    pub time_limit: Duration,
    /// How long it is tried again while the server cannot be reached.
    pub persistence: Duration,
}

impl Call {
    pub fn new(method: Method, path: &str, body: impl Into<Bytes>) -> Self {
        Self { method, path: path.to_owned(), body: body.into(), time_limit: TIMEOUT, persistence: PERSISTENCE }
    }

    pub fn get(path: &str) -> Self {
        Self::new(Method::GET, path, "")
    }

    pub fn post(path: &str, body: &impl Serialize) -> Self {
        Self::new(Method::POST, path, serde_json::json!(body).to_string())
    }
}

impl Team {
    pub(super) async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Failure> {
        self.send(&Call::post(path, body)).await
    }

    pub(super) async fn send<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Failure> {
        self.send_as(Some(&self.bearer().await?), call).await
    }

    pub(super) async fn send_as<T: DeserializeOwned>(&self, bearer: Option<&str>, call: &Call) -> Result<T, Failure> {
        if call.body.len() > MAX_UPLOAD {
            return Err(Failure::Local(
                "it is past the limit of 16 MiB for a team's server\nSend less at once.".into(),
            ));
        }
        let (started, mut pause) = (Instant::now(), Duration::from_millis(50));
        loop {
            match self.attempt(bearer, call).await {
                Err(Failure::Unreachable { .. }) if started.elapsed() < call.persistence => {}
                result => return result,
            }
            tokio::time::sleep(pause.mul_f64(1.0 + fastrand::f64() / 2.0)).await;
            pause = (2 * pause).min(Duration::from_millis(500));
        }
    }

    async fn attempt<T: DeserializeOwned>(&self, bearer: Option<&str>, call: &Call) -> Result<T, Failure> {
        let unreachable = |cause: &str| Failure::Unreachable {
            url: self.url().into(),
            cause: cause.lines().next().unwrap_or_default().into(),
        };
        let request = Request::builder()
            .method(&call.method)
            .uri(format!("{}{}", self.url(), call.path))
            .header(CONTENT_TYPE, "application/json");
        let request =
            bearer.into_iter().fold(request, |request, token| request.header(AUTHORIZATION, format!("Bearer {token}")));
        let request = request
            .body(whole(call.body.clone()))
            .map_err(|cause| Failure::Local(format!("cannot call the team's server: {cause}")))?;
        let exchange = async {
            let (head, body) = self
                .client
                .request(request)
                .await
                .map_err(|error| unreachable(&explain(&error).to_string()))?
                .into_parts();
            let body = Limited::new(body, 4 * MAX_UPLOAD)
                .collect()
                .await
                .map_err(|cause| unreachable(&crate::describe(&*cause)))?;
            Ok::<_, Failure>((head.status, body.to_bytes()))
        };
        let too_slow = |_| unreachable(&format!("no answer in {} seconds", call.time_limit.as_secs()));
        let (status, body) = tokio::time::timeout(call.time_limit, exchange).await.map_err(too_slow)??;
        let strange = || {
            Failure::Local(format!(
                "{} answered {status}, and not as Stockade's server does\nCheck its URL.",
                self.url()
            ))
        };
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(|_| strange());
        }
        Err(match serde_json::from_slice::<Problem>(&body) {
            problem if status.is_server_error() || [408, 429].contains(&status.as_u16()) => {
                unreachable(&problem.map_or(format!("it answered {status}"), |problem| problem.message))
            }
            Ok(Problem { message, .. }) => Failure::Answered { status, message },
            Err(_) => strange(),
        })
    }

    /// The login of this machine's user, or else the workload's own identity token.
    async fn bearer(&self) -> Result<String, Failure> {
        if let Some(token) = self.login_token()? {
            return Ok(token);
        }
        let nobody = |reason| {
            let advice = format!("Run `stockade login {}`. For a job or a workspace: {reason}", self.url());
            Failure::Local(format!("nobody is logged in to the team's server\n{advice}"))
        };
        let (identity, mut held) = (self.workload.as_ref().map_err(nobody)?, self.workload_token.lock().await);
        let soon = SystemTime::now() + Duration::from_secs(40);
        let token =
            match held.take().filter(|token| !matches!(identity, Platform::Given(_)) && token.expires() > Some(soon)) {
                Some(token) => token,
                None => identity.token(self.url(), &self.platform_client).await.map_err(Failure::Local)?,
            };
        Ok(held.insert(token).expose().to_owned())
    }
}
