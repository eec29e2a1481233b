//! What holds for a GitHub installation token, whoever minted it.

use http::header::ACCEPT;
use http::{Method, StatusCode};

use super::Placeholders;
use crate::token_service::ServiceRequest;

pub fn api(call: ServiceRequest, token: &str) -> ServiceRequest {
    call.bearer(token).header(ACCEPT, "application/vnd.github+json").header("x-github-api-version", "2022-11-28")
}

/// A token that is refused is dead already.
pub fn revocation(endpoint: &str, token: &str) -> ServiceRequest {
    api(ServiceRequest::new(Method::DELETE, format!("{endpoint}/installation/token")), token)
        .tolerating(StatusCode::UNAUTHORIZED)
}

pub fn placeholders(stand_in: &str) -> Placeholders {
    Placeholders::of(&["GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN"].map(|name| (name, stand_in)))
}
