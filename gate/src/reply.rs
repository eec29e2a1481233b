//! The gate's own replies. An agent reads them, and must be able to act on them.

use std::sync::Arc;

use http::header::{AUTHORIZATION, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use ipc::Refusal;
use net::{Body, whole};
use policy::{Call, Finding, Service, mcp};
use serde_json::json;

use crate::body::Buffered;
use crate::mcp::EventStream;

pub const PROPOSAL: &str = "stockade-proposal";

/// The form of error that the client will show to its user.
pub enum Dialect {
    Text,
    /// Of a forge, or of LFS.
    Json,
    /// With the stream that its client reads replies from, if that is not the response.
    Mcp(mcp::Message, Option<Arc<EventStream>>),
    S3,
    AwsQuery,
    Ec2,
    AwsJson,
    Grpc,
    Of(Service),
}

impl Dialect {
    pub fn of(headers: &HeaderMap, call: &Call<'_>, body: Option<&Buffered>, stream: Option<Arc<EventStream>>) -> Self {
        let protocol = call
            .operations
            .iter()
            .map(|operation| operation.protocol.as_str())
            .find(|name| *name != "http")
            .unwrap_or_default();
        let message = body.filter(|_| protocol == "mcp").and_then(|body| mcp::Message::parse(&body.bytes).ok());
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        match header(AUTHORIZATION) {
            _ if let Some(message) = message => Self::Mcp(message, stream),
            _ if ["github", "gitea", "gitlab"].contains(&protocol) || header(CONTENT_TYPE).contains("git-lfs") => {
                Self::Json
            }
            signature if !signature.starts_with("AWS4-") => match Service::of(call, headers) {
                Some(Service::Google) if header(CONTENT_TYPE).starts_with("application/grpc") => Self::Grpc,
                service => service.map_or(Self::Text, Self::Of),
            },
            _ if call.http.as_ref().is_some_and(|http| http.path.raw().starts_with("/v20180820/")) => Self::AwsQuery,
            signature if signature.contains("/ec2/aws4_request") => Self::Ec2,
            signature if signature.contains("/s3/aws4_request") => Self::S3,
            _ if header(CONTENT_TYPE).starts_with("application/x-www-form-urlencoded") => Self::AwsQuery,
            _ => Self::AwsJson,
        }
    }

    pub fn refuse(&self, refusal: &Refusal, finding: Option<&Finding>) -> Response<Body> {
        let status = match finding {
            Some(Finding::Malformed(_)) => StatusCode::BAD_REQUEST,
            Some(Finding::TooLarge(_)) => StatusCode::PAYLOAD_TOO_LARGE,
            _ => StatusCode::FORBIDDEN,
        };
        let mut response = self.reply(status, "StockadeRefused", refusal.to_string());
        mark_refusal(&mut response, refusal);
        response
    }

    pub fn fail(&self, status: StatusCode, problem: &str) -> Response<Body> {
        self.reply(status, "StockadeFailed", format!("Stockade allowed this request, but it failed: {problem}\n"))
    }

    fn reply(&self, status: StatusCode, code: &str, text: String) -> Response<Body> {
        let xml = || {
            let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            format!("<Error><Code>{code}</Code><Message>{escaped}</Message></Error>")
        };
        let (content_type, body) = match self {
            Self::Text => ("text/plain; charset=utf-8", text),
            Self::Json => ("application/json", json!({"message": text}).to_string()),
            Self::Mcp(message, stream) => {
                let refusal = message.refusal(&text);
                return match stream {
                    Some(stream) if message.expects_reply() && stream.send(&refusal) => {
                        self::text(StatusCode::ACCEPTED, "Accepted")
                    }
                    _ => json(&refusal),
                };
            }
            Self::S3 => ("application/xml", xml()),
            Self::AwsQuery => ("text/xml", format!("<ErrorResponse>{}</ErrorResponse>", xml())),
            Self::Ec2 => ("text/xml", format!("<Response><Errors>{}</Errors></Response>", xml())),
            Self::AwsJson => ("application/json", json!({"__type": code, "message": text}).to_string()),
            Self::Grpc => return grpc_error(status, &text),
            Self::Of(Service::AzureStorage) => ("application/xml", xml()),
            Self::Of(service) => ("application/json", json_error(*service, status, code, &text).to_string()),
        };
        let mut response = respond(status, content_type, body);
        if matches!(self, Self::Of(Service::AzureStorage)) {
            // The reply to a HEAD has no body.
            mark(&mut response, "x-ms-error-code", code);
        }
        response
    }
}

fn json_error(service: Service, status: StatusCode, code: &str, text: &str) -> serde_json::Value {
    let [google, kubernetes, registry] = match status {
        StatusCode::FORBIDDEN => ["PERMISSION_DENIED", "Forbidden", "DENIED"],
        _ if status.is_client_error() => ["INVALID_ARGUMENT", "BadRequest", "UNSUPPORTED"],
        _ => ["UNAVAILABLE", "InternalError", "UNKNOWN"],
    };
    let (status, message) = (status.as_u16(), text.trim_end());
    match service {
        Service::Google => json!({"error": {"code": status, "message": message, "status": google}}),
        Service::Registry => json!({"errors": [{"code": registry, "message": message}]}),
        Service::Kubernetes => json!({
            "kind": "Status", "apiVersion": "v1", "status": "Failure", "message": message, "reason": kubernetes, "code": status,
        }),
        Service::AzureManagement | Service::AzureStorage | Service::AzureKeyVault => {
            json!({"error": {"code": code, "message": message}})
        }
    }
}

fn grpc_error(status: StatusCode, text: &str) -> Response<Body> {
    const PERMISSION_DENIED: &str = "7";
    const INTERNAL: &str = "13";
    let mut response = respond(StatusCode::OK, "application/grpc", "");
    mark(&mut response, "grpc-status", if status.is_client_error() { PERMISSION_DENIED } else { INTERNAL });
    mark(&mut response, "grpc-message", &percent_encoding::utf8_percent_encode(text, net::scrub::RESERVED).to_string());
    response
}

pub fn mark_refusal<B>(response: &mut Response<B>, refusal: &Refusal) {
    if let Some(decision) = refusal.decision() {
        mark(response, "stockade-rule", decision.rule.as_str());
    }
    if let Some(id) = refusal.proposal() {
        mark(response, PROPOSAL, id);
    }
}

pub fn mark<B>(response: &mut Response<B>, header: &'static str, value: &str) {
    if let Ok(value) = value.parse() {
        response.headers_mut().insert(header, value);
    }
}

pub fn text(status: StatusCode, text: &str) -> Response<Body> {
    respond(status, "text/plain; charset=utf-8", format!("{text}\n"))
}

pub fn json(value: &serde_json::Value) -> Response<Body> {
    respond(StatusCode::OK, "application/json", value.to_string())
}

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<bytes::Bytes>) -> Response<Body> {
    let mut response = Response::new(whole(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
