//! The tokens of EKS and RDS. Each is a presigned URL, so the gate makes it from the session's keys with no call.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use net::BoxError;
use net::scrub::RESERVED;
use percent_encoding::utf8_percent_encode;
use profiles::HostName;

/// The most that either takes.
const LIFE: Duration = Duration::from_mins(15);

pub fn for_eks(keys: Credentials, region: &str, host: &HostName, cluster: &str) -> Result<String, BoxError> {
    let region = region_in(host, "eks").unwrap_or(region);
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let url = format!("https://sts.{region}.{domain}/?Action=GetCallerIdentity&Version=2011-06-15");
    let signed = presign(url, &[("x-k8s-aws-id", cluster)], keys, region, "sts")?;
    Ok(format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(signed)))
}

pub fn for_rds(
    keys: Credentials,
    region: &str,
    (host, port): (&HostName, u16),
    user: &str,
) -> Result<String, BoxError> {
    let url = format!("https://{host}:{port}/?Action=connect&DBUser={}", utf8_percent_encode(user, RESERVED));
    let signed = presign(url, &[], keys, region_in(host, "rds").unwrap_or(region), "rds-db")?;
    Ok(signed.trim_start_matches("https://").into())
}

/// As in `shop.abc.eu-west-1.rds.amazonaws.com`.
fn region_in<'h>(host: &'h HostName, service: &str) -> Option<&'h str> {
    host.as_str().strip_suffix(&format!(".{service}.amazonaws.com"))?.rsplit('.').next()
}

fn presign(
    url: String,
    headers: &[(&str, &str)],
    keys: Credentials,
    region: &str,
    service: &str,
) -> Result<String, BoxError> {
    let mut settings = SigningSettings::default();
    (settings.signature_location, settings.expires_in) = (SignatureLocation::QueryParams, Some(LIFE));
    let identity = keys.into();
    let parameters = SigningParams::builder().identity(&identity).region(region).name(service);
    let parameters = parameters.time(SystemTime::now()).settings(settings).build()?;
    let request = SignableRequest::new("GET", &url, headers.iter().copied(), SignableBody::Bytes(&[]))?;
    let (signed, _) = sign(request, &parameters.into())?.into_parts();
    let added = signed.params().iter().map(|(name, value)| format!("&{name}={}", utf8_percent_encode(value, RESERVED)));
    Ok(added.fold(url.clone(), |url, pair| url + &pair))
}
