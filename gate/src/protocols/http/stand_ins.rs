//! Some clients fetch a credential before they use it. The gate answers those calls itself, with a placeholder.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Body as _;
use ipc::{AuthScheme, PLACEHOLDER, PLACEHOLDER_KEY_ID, TokenIssuer};
use net::Body;
use policy::{Call, Service};
use serde_json::json;

use crate::body::RequestBody;
use crate::{Gate, reply};

/// The client then asks again, and gets the same.
const LIFE: Duration = Duration::from_hours(1);

pub fn stand_in_reply(gate: &Gate, call: &Call<'_>, request: &Request<RequestBody>) -> Option<Response<Body>> {
    let url = || call.origin() + request.uri().path();
    if let Some((_, reply)) = gate.placeholder_replies.iter().find(|(known, _)| known.eq_ignore_ascii_case(&url())) {
        return Some(reply::json(reply));
    }
    let header = |name: &str| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_signed_for = |service: &str| {
        header("authorization").contains(PLACEHOLDER_KEY_ID)
            && header("authorization").contains(&format!("/{service}/"))
    };
    let credential = gate.credentials.of(call);
    let expiry = || SystemTime::now() + LIFE;
    if header("x-amz-target").ends_with(".GetAuthorizationToken")
        && is_signed_for("ecr")
        && gate.credentials.has_issuer(&TokenIssuer::Ecr)
    {
        let seconds = expiry().duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
        let login =
            json!({"authorizationToken": BASE64_STANDARD.encode(format!("AWS:{PLACEHOLDER}")), "expiresAt": seconds});
        return Some(reply::json(&json!({"authorizationData": [login]})));
    }
    // S3 Express takes a plain signature too, and the gate makes one for each request.
    let is_for_aws = credential.is_some_and(|info| matches!(info.kind, AuthScheme::Aws { .. }));
    if is_for_aws && matches!(request.uri().query(), Some("session" | "session=")) && is_signed_for("s3express") {
        let session = format!(
            "<CreateSessionResult><Credentials><AccessKeyId>{PLACEHOLDER_KEY_ID}</AccessKeyId>\
             <SecretAccessKey>{PLACEHOLDER}</SecretAccessKey><SessionToken>{PLACEHOLDER}</SessionToken>\
             <Expiration>{}</Expiration></Credentials></CreateSessionResult>",
            humantime::format_rfc3339_seconds(expiry())
        );
        return Some(reply::respond(StatusCode::OK, "application/xml", session));
    }
    // Key Vault's clients first send a write with no login and no body, to learn where tokens come from.
    let Some(TokenIssuer::Entra(tenant)) = &credential?.issuer else { return None };
    let is_bare = [Method::PUT, Method::POST, Method::PATCH].contains(request.method())
        && request.body().is_end_stream()
        && !request.headers().contains_key(AUTHORIZATION);
    (is_bare && Service::of(call, request.headers()) == Some(Service::AzureKeyVault)).then(|| {
        let mut challenge =
            reply::text(StatusCode::UNAUTHORIZED, "Send it again with the session's placeholder as a bearer token.");
        let resource = call.host.as_str().split_once('.').map_or("", |(_, parent)| parent);
        reply::mark(
            &mut challenge,
            "www-authenticate",
            &format!("Bearer authorization=\"{tenant}\", resource=\"https://{resource}\""),
        );
        challenge
    })
}
