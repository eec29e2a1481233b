//! Why a request gets no result, and how it is told.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use ledger::wire::Problem;

pub type Result<T, E = Fault> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Fault {
    pub(crate) status: StatusCode,
    /// The cause, and on a further line the next step.
    pub message: String,
    /// For the server's log alone.
    pub detail: Option<String>,
}

impl Fault {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), detail: None }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub(crate) fn stranger(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    /// Also for what is another project's: its callers cannot tell that it exists.
    pub(crate) fn missing(what: &str, name: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no {what} {name:.80?} that you may see"))
    }

    /// The request is sound, and the state of things refuses it.
    pub(crate) fn refused(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub(crate) fn unavailable(what: &str, detail: impl ToString) -> Self {
        let message = format!("the server cannot use {what}\nTry again. If this lasts, its log has the cause.");
        Self { detail: Some(detail.to_string()), ..Self::new(StatusCode::SERVICE_UNAVAILABLE, message) }
    }

    /// For whoever runs the server.
    pub fn in_full(&self) -> String {
        match &self.detail {
            Some(detail) => format!("{}: {detail}", self.message.lines().next().unwrap_or_default()),
            None => self.message.clone(),
        }
    }
}

impl<E: std::error::Error> From<E> for Fault {
    fn from(cause: E) -> Self {
        let causes = std::iter::successors(Some(&cause as &dyn std::error::Error), |cause| cause.source());
        Self::unavailable("its database", causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}

/// `edge` finds the fault in the extensions, to log it and to make a page of it.
impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let error = self.status.canonical_reason().unwrap_or_default().to_lowercase().replace(' ', "_");
        let mut response = (self.status, Json(Problem { error, message: self.message.clone() })).into_response();
        response.extensions_mut().insert(self);
        response
    }
}
