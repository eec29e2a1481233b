//! Reads the signature that a client made with the placeholder keys, in a header or in a presigned URL.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use http::{Method, Request};
use ipc::PLACEHOLDER_KEY_ID;
use policy::Finding;

use super::foreign::is_form;

/// Each says whose request this is, in a query or a form.
const KEY_PARAMETERS: [&str; 2] = ["x-amz-credential", "awsaccesskeyid"];

pub struct Signature {
    pub region: String,
    pub service: String,
    pub signed_headers: Vec<String>,
    /// A digest, or the name of a form with none. With neither, the body is hashed.
    pub payload: Option<String>,
    pub place: SignaturePlace,
}

#[derive(PartialEq)]
pub enum SignaturePlace {
    Header,
    Query,
    /// Signature version 2, which boto3 still presigns with in the oldest regions.
    OldQuery,
}

type Parameters = HashMap<String, String>;

impl Signature {
    /// `region` is for a form that names none.
    pub fn read<B>(request: &Request<B>, region: &str) -> Result<Self, Finding> {
        let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let query: Parameters = query.map(|(name, value)| (name.to_lowercase(), value.into_owned())).collect();
        let mut signature = match (header("authorization"), KEY_PARAMETERS.map(|name| query.get(name))) {
            (Some(header), [None, None]) => Self::in_header(header)?,
            (None, [Some(scope), None]) => Self::in_query(scope, &query)?,
            (None, [None, Some(key)]) if key == PLACEHOLDER_KEY_ID => Self::in_old_query(&query, region)?,
            _ => return Err(foreign()),
        };
        let is_unsigned = signature.place != SignaturePlace::Header && signature.is_s3();
        signature.payload = header("x-amz-content-sha256").map(str::to_owned);
        let is_streamed = signature.payload.as_ref().is_some_and(|form| form.starts_with("STREAMING-AWS4-"));
        if is_streamed && !(signature.has_signed_chunks() && request.method() == Method::PUT) {
            return Err(unsupported("a stream of events that are signed one by one"));
        }
        // Such a form brings its own signature.
        if signature.is_s3()
            && request.method() == Method::POST
            && header("content-type").is_some_and(is_multipart)
            && request.uri().query().is_none()
        {
            return Err(unsupported("a form that is posted to S3; upload with PUT"));
        }
        signature.payload = signature.payload.or(is_unsigned.then(|| "UNSIGNED-PAYLOAD".into()));
        Ok(signature)
    }

    fn in_header(header: &str) -> Result<Self, Finding> {
        let (algorithm, fields) = header.split_once(' ').unwrap_or_default();
        let field = |name| fields.split(',').find_map(|field| field.trim().strip_prefix(name)).unwrap_or_default();
        Self::new(algorithm, field("Credential="), field("SignedHeaders="), SignaturePlace::Header)
    }

    fn in_query(scope: &str, query: &Parameters) -> Result<Self, Finding> {
        let parameter = |name| query.get(name).map_or("", String::as_str);
        let signature =
            Self::new(parameter("x-amz-algorithm"), scope, parameter("x-amz-signedheaders"), SignaturePlace::Query)?;
        let life = parameter("x-amz-expires").parse().ok().map(Duration::from_secs);
        unless_expired(basic_time(parameter("x-amz-date")).zip(life).and_then(|(made, life)| made.checked_add(life)))?;
        Ok(signature)
    }

    fn in_old_query(query: &Parameters, region: &str) -> Result<Self, Finding> {
        let end = query.get("expires").and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
        unless_expired(end.and_then(|end| SystemTime::UNIX_EPOCH.checked_add(end)))?;
        let (region, service) = (region.to_owned(), "s3".to_owned());
        Ok(Self { region, service, signed_headers: Vec::new(), payload: None, place: SignaturePlace::OldQuery })
    }

    fn new(algorithm: &str, scope: &str, signed_headers: &str, place: SignaturePlace) -> Result<Self, Finding> {
        match (algorithm, &scope.split('/').collect::<Vec<_>>()[..]) {
            ("AWS4-ECDSA-P256-SHA256", _) => Err(unsupported("with SigV4a; use a regional endpoint")),
            ("AWS4-HMAC-SHA256", [PLACEHOLDER_KEY_ID, _date, region, service, "aws4_request"]) => Ok(Self {
                region: (*region).to_owned(),
                service: (*service).to_owned(),
                signed_headers: signed_headers.split(';').map(str::to_owned).collect(),
                payload: None,
                place,
            }),
            _ => Err(foreign()),
        }
    }

    pub fn is_s3(&self) -> bool {
        ["s3", "s3express", "s3-outposts", "s3-object-lambda"].contains(&self.service.as_str())
    }

    pub fn has_signed_chunks(&self) -> bool {
        let forms = ["STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"];
        self.is_s3() && self.payload.as_deref().is_some_and(|form| forms.contains(&form))
    }

    /// To hash it, or because another key could be named in it.
    pub fn needs_body<B>(&self, request: &Request<B>) -> bool {
        self.payload.is_none()
            || (request.method() == Method::POST && (request.uri().path() == "/" || is_form(request)))
    }

    /// Any body is read as a form, whatever type it claims.
    pub fn screen_form(body: &[u8]) -> Result<(), Finding> {
        let mut names = form_urlencoded::parse(body).filter(|_| !body.trim_ascii_start().starts_with(b"{"));
        if names.any(|(name, _)| KEY_PARAMETERS.contains(&name.to_lowercase().as_str())) {
            Err(foreign())
        } else {
            Ok(())
        }
    }
}

fn is_multipart(content_type: &str) -> bool {
    content_type.to_lowercase().contains("multipart/form-data")
}

/// From `20261231T235959Z`.
fn basic_time(text: &str) -> Option<SystemTime> {
    let [year, month, day, hour, minute, second] = [0..4, 4..6, 6..8, 9..11, 11..13, 13..15].map(|at| text.get(at));
    humantime::parse_rfc3339(&format!("{}-{}-{}T{}:{}:{}Z", year?, month?, day?, hour?, minute?, second?)).ok()
}

fn unless_expired(end: Option<SystemTime>) -> Result<(), Finding> {
    let is_current = end.is_some_and(|end| SystemTime::now() < end);
    is_current.then_some(()).ok_or_else(|| Finding::Malformed("its presigned URL has expired; make a new one".into()))
}

fn unsupported(what: &str) -> Finding {
    Finding::Malformed(format!("the gate cannot sign {what}"))
}

fn foreign() -> Finding {
    Finding::ForeignCredential(
        "Sign it once, with the AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY of the session's environment.".into(),
    )
}
