//! Replaces a signature made with the placeholder keys by one made with the real credential.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PercentEncodingMode, SignableBody, SignableRequest, SigningSettings, UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use http::header::{AUTHORIZATION, EXPECT, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body as _;
use policy::Finding;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{AttachError, Attached, unattachable};
use crate::upstream::{Body, whole};

pub const PLACEHOLDER_KEY_ID: &str = "STOCKADEPLACEHOLDER0";

const PAYLOAD_HASH: &str = "x-amz-content-sha256";
const LARGEST_BUFFERED_BODY: usize = 16 << 20;

/// In bytes, for all requests together. Those that would exceed it wait.
static BUFFER_BUDGET: Semaphore = Semaphore::const_new(4 * LARGEST_BUFFERED_BODY);

/// What the client's own signature says about the request.
pub struct Signature {
    region: String,
    service: String,
    signed_headers: Vec<String>,
    /// A digest, or the name of a form with none. Either way the body streams through untouched.
    payload: Option<String>,
}

impl Signature {
    pub fn read(headers: &HeaderMap) -> Result<Self, Finding> {
        let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let unsupported = |what: &str| Err(Finding::Malformed(format!("the gate cannot sign {what}")));
        let (algorithm, fields) = header("authorization").and_then(|value| value.split_once(' ')).unwrap_or_default();
        if algorithm == "AWS4-ECDSA-P256-SHA256" {
            return unsupported("with SigV4a; use a regional endpoint");
        }
        let field = |name| fields.split(',').find_map(|field| field.trim().strip_prefix(name)).unwrap_or_default();
        let scope: Vec<_> = field("Credential=").split('/').collect();
        let ("AWS4-HMAC-SHA256", [PLACEHOLDER_KEY_ID, _date, region, service, "aws4_request"]) =
            (algorithm, &scope[..])
        else {
            return Err(Finding::ForeignCredential);
        };
        let payload = header(PAYLOAD_HASH);
        if payload.is_some_and(|form| form.starts_with("STREAMING-AWS4-")) {
            return unsupported(
                "a body whose chunks or events are signed one by one; turn payload signing off in the client",
            );
        }
        Ok(Self {
            region: (*region).to_owned(),
            service: (*service).to_owned(),
            signed_headers: field("SignedHeaders=").split(';').map(str::to_owned).collect(),
            payload: payload.map(str::to_owned),
        })
    }

    fn settings(&self) -> SigningSettings {
        let mut settings = SigningSettings::default();
        // S3 alone signs the path as it was sent.
        if ["s3", "s3express", "s3-outposts", "s3-object-lambda"].contains(&self.service.as_str()) {
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        }
        settings
    }
}

pub async fn sign_again(request: &mut Request<Body>, credentials: Credentials) -> Attached {
    let signature = Signature::read(request.headers()).map_err(|_| unattachable("its signature is gone"))?;
    for name in [AUTHORIZATION.as_str(), "x-amz-date", "x-amz-security-token"] {
        request.headers_mut().remove(name);
    }
    let (buffered, budget) = match signature.payload {
        Some(_) => (bytes::Bytes::new(), None),
        None => buffer(request).await.map(|(bytes, budget)| (bytes, Some(budget)))?,
    };
    let body = signature.payload.clone().map_or(SignableBody::Bytes(&buffered), SignableBody::Precomputed);

    // The library adds the host itself, from the URL.
    let is_signed = |name: &str| {
        (name.starts_with("x-amz-") || signature.signed_headers.iter().any(|signed| signed == name))
            && ![HOST, EXPECT, TRANSFER_ENCODING].iter().any(|unsigned| unsigned == name)
    };
    let signed = request.headers().iter().filter(|(name, _)| is_signed(name.as_str()));
    let signed =
        signed.map(|(name, value)| Ok((name.as_str(), str::from_utf8(value.as_bytes()).map_err(unattachable)?)));
    let signed = signed.collect::<Result<Vec<_>, AttachError>>()?;

    let identity = credentials.into();
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(&signature.region)
        .name(&signature.service)
        .time(SystemTime::now())
        .settings(signature.settings())
        .build()
        .map_err(unattachable)?;
    let signable = SignableRequest::new(request.method().as_str(), request.uri().to_string(), signed.into_iter(), body);
    let signed = sign(signable.map_err(unattachable)?, &parameters.into()).map_err(unattachable)?;
    for (name, value) in signed.output().headers() {
        let (name, value) =
            (http::HeaderName::try_from(name).map_err(unattachable)?, value.parse().map_err(unattachable)?);
        request.headers_mut().insert(name, value);
    }
    Ok(budget)
}

async fn buffer(request: &mut Request<Body>) -> Result<(bytes::Bytes, SemaphorePermit<'static>), AttachError> {
    let size = request.body().size_hint().exact().unwrap_or(LARGEST_BUFFERED_BODY as u64);
    if size > LARGEST_BUFFERED_BODY as u64 {
        return Err(AttachError::TooLarge);
    }
    let budget = BUFFER_BUDGET.acquire_many(size as u32).await.map_err(unattachable)?;
    let limited: Body = Limited::new(std::mem::take(request.body_mut()), LARGEST_BUFFERED_BODY).boxed_unsync();
    let collected = limited.collect().await;
    let too_large_or = |error: crate::BoxError| {
        if error.is::<LengthLimitError>() { AttachError::TooLarge } else { unattachable(error) }
    };
    let bytes = collected.map_err(too_large_or)?.to_bytes();
    *request.body_mut() = whole(bytes.clone());
    Ok((bytes, budget))
}
