//! Replaces a signature made with the placeholder keys by one made with the real ones, in the same place.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PercentEncodingMode, SignableBody, SignableRequest, SignatureLocation, SigningSettings, UriPathNormalizationMode,
    sign,
};
use aws_sigv4::sign::v4::SigningParams;
use http::header::{AUTHORIZATION, EXPECT, HOST, TRANSFER_ENCODING};
use http::{HeaderName, HeaderValue, Request};
use net::scrub::RESERVED;
use net::{Body, BoxError};
use percent_encoding::utf8_percent_encode;

use super::chunks::ChunkSigner;
use super::signature::{Signature, SignaturePlace};
use super::token::edit_query;

#[rustfmt::skip]
const PRESIGNING: &[&str] = &[
    "x-amz-algorithm", "x-amz-credential", "x-amz-date", "x-amz-expires", "x-amz-signedheaders", "x-amz-signature",
    "x-amz-security-token",
];

/// An old URL also repeats headers, which would now have to be signed as parameters.
const OLD_PRESIGNING: &[&str] = &["awsaccesskeyid", "signature", "expires", "content-type", "content-md5"];

/// The URL is sent at once. This allows for a clock that is behind.
const PRESIGNED_LIFE: Duration = Duration::from_mins(15);

pub fn sign_again(
    request: &mut Request<Body>,
    body: Option<&[u8]>,
    keys: Credentials,
    region: &str,
) -> Result<(), BoxError> {
    let signature = Signature::read(request, region).map_err(|_| "its signature is gone, or has expired")?;
    for name in [AUTHORIZATION.as_str(), "x-amz-date", "x-amz-security-token", "x-amz-s3session-token"] {
        request.headers_mut().remove(name);
    }
    let is_old = signature.place == SignaturePlace::OldQuery;
    edit_query(request, |name, _| PRESIGNING.contains(&name) || (is_old && OLD_PRESIGNING.contains(&name)), [])?;
    let body = match signature.payload.clone() {
        Some(stated) => SignableBody::Precomputed(stated),
        None => SignableBody::Bytes(body.ok_or("its body was not read")?),
    };

    // The library adds the host itself, from the URL.
    let is_signed = |name: &str| {
        (name.starts_with("x-amz-") || signature.signed_headers.iter().any(|signed| signed == name))
            && ![HOST, EXPECT, TRANSFER_ENCODING].iter().any(|unsigned| unsigned == name)
    };
    let headers = request.headers().iter().filter(|(name, _)| is_signed(name.as_str()));
    let headers = headers.map(|(name, value)| Ok((name.as_str(), str::from_utf8(value.as_bytes())?)));
    let headers = headers.collect::<Result<Vec<_>, BoxError>>()?;

    let (identity, now) = (keys.clone().into(), SystemTime::now());
    let parameters = SigningParams::builder().identity(&identity).region(&signature.region).name(&signature.service);
    let parameters = parameters.time(now).settings(settings(&signature)).build()?;
    let signable =
        SignableRequest::new(request.method().as_str(), request.uri().to_string(), headers.into_iter(), body)?;
    let (signed, seed) = sign(signable, &parameters.into())?.into_parts();
    if signature.has_signed_chunks() {
        let signer = ChunkSigner::new(&keys, &signature, now, seed);
        *request.body_mut() = signer.sign(std::mem::take(request.body_mut()));
    }
    for (name, value) in signed.headers() {
        let mut value = HeaderValue::try_from(value)?;
        value.set_sensitive(true);
        request.headers_mut().insert(HeaderName::try_from(name)?, value);
    }
    let added = signed.params().iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, RESERVED)));
    edit_query(request, |_, _| false, added)
}

fn settings(signature: &Signature) -> SigningSettings {
    let mut settings = SigningSettings::default();
    // S3 alone signs the path as it was sent.
    if signature.is_s3() {
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    }
    if signature.place != SignaturePlace::Header {
        (settings.signature_location, settings.expires_in) = (SignatureLocation::QueryParams, Some(PRESIGNED_LIFE));
    }
    settings
}
