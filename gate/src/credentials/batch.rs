//! The requests inside a batch have logins of their own, and a client puts its placeholder in each.

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::{Method, Request};
use net::{Body, whole};

const LOGIN: &str = "authorization:";
/// As long as that, since a part may state its length.
const NO_LOGIN: &str = "x-placeholder:";

/// Google then takes the login of the batch itself. Azure wants the token in each request.
pub fn attach_inside(request: &mut Request<Body>, body: Option<&[u8]>, token: &str) {
    let (host, uri) = (request.uri().host().unwrap_or_default(), request.uri());
    let is_googles = host.contains(".googleapis.") && uri.path().starts_with("/batch");
    let is_azures = host.contains(".blob.core.")
        && uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "comp=batch"));
    let is_batch = (is_googles || is_azures)
        && request.method() == Method::POST
        && !request.headers().contains_key(CONTENT_ENCODING);
    let Some(text) = body.filter(|_| is_batch).and_then(|body| str::from_utf8(body).ok()) else { return };
    let line =
        |line: &str| match line.split_at_checked(LOGIN.len()).filter(|(name, _)| name.eq_ignore_ascii_case(LOGIN)) {
            Some((_, value)) if is_googles => format!("{NO_LOGIN}{value}"),
            Some((name, value)) => format!("{name} Bearer {token}{}", &value[value.trim_end().len()..]),
            None => line.to_owned(),
        };
    let text: String = text.split_inclusive('\n').map(line).collect();
    request.headers_mut().insert(CONTENT_LENGTH, text.len().into());
    *request.body_mut() = whole(text);
}
