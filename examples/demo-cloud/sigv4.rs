//! Checks a SigV4 signature. It shares no code with the gate's signer, so that one can catch the other's mistakes.

use aws_lc_rs::{digest, hmac};
use hyper::http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

pub fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn header<'a>(head: &'a Parts, name: &str) -> &'a str {
    head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// The key's id, and the scope.
pub fn credential(head: &Parts) -> (&str, &str) {
    field(head, "Credential=").split_once('/').unwrap_or_default()
}

pub fn verify(head: &Parts, body: &[u8], secret: &str) -> Result<(), &'static str> {
    let signed: Vec<_> = field(head, "SignedHeaders=").split(';').collect();
    let mut required = head.headers.keys().map(|name| name.as_str()).filter(|name| name.starts_with("x-amz-"));
    if !signed.contains(&"host") || !required.all(|name| signed.contains(&name)) {
        return Err("the host and every x-amz header must be signed");
    }
    let body_hash = sha256(body);
    let payload = match header(head, "x-amz-content-sha256") {
        form @ ("UNSIGNED-PAYLOAD" | "STREAMING-UNSIGNED-PAYLOAD-TRAILER") => form,
        stated if stated.is_empty() || stated == body_hash => &body_hash,
        _ => return Err("the body does not have the stated hash"),
    };
    let scope = credential(head).1;
    let path = match scope.split('/').nth(2) {
        Some("s3") => recode(head.uri.path(), IN_PATH),
        _ => percent_encode(head.uri.path().as_bytes(), IN_PATH).to_string(),
    };
    let headers: String = signed.iter().map(|name| format!("{name}:{}\n", canonical_value(head, name))).collect();
    let request = [head.method.as_str(), &path, &canonical_query(head), &headers, &signed.join(";"), payload];
    let text = ["AWS4-HMAC-SHA256", header(head, "x-amz-date"), scope, &sha256(request.join("\n").as_bytes())];

    let mac = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let key = scope.split('/').fold(format!("AWS4{secret}").into_bytes(), mac);
    if hex(mac(key, &text.join("\n"))) == field(head, "Signature=") { Ok(()) } else { Err("the signature is wrong") }
}

fn field<'a>(head: &'a Parts, name: &str) -> &'a str {
    let fields = header(head, "authorization").strip_prefix("AWS4-HMAC-SHA256 ").unwrap_or_default();
    fields.split(',').find_map(|field| field.trim().strip_prefix(name)).unwrap_or_default()
}

fn canonical_value(head: &Parts, name: &str) -> String {
    match head.uri.authority() {
        Some(authority) if name == "host" => authority.to_string(),
        _ => header(head, name).split_whitespace().collect::<Vec<_>>().join(" "),
    }
}

fn canonical_query(head: &Parts) -> String {
    let pairs = head.uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let mut pairs: Vec<_> = pairs.map(|(name, value)| [recode(name, IN_QUERY), recode(value, IN_QUERY)]).collect();
    pairs.sort();
    pairs.iter().map(|pair| pair.join("=")).collect::<Vec<_>>().join("&")
}

fn recode(text: &str, escaped: &'static AsciiSet) -> String {
    percent_encode(&percent_decode_str(text).collect::<Vec<_>>(), escaped).to_string()
}

fn sha256(bytes: &[u8]) -> String {
    hex(digest::digest(&digest::SHA256, bytes))
}
