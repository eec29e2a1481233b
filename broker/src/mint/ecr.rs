//! `kind = "ecr"`: the registry's password, fetched with AWS keys that never leave this process.

use std::time::SystemTime;

use async_trait::async_trait;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::{BASE64_STANDARD, Engine};
use net::BoxError;
use serde_json::{Value, json};

use super::aws::AwsRole;
use super::{MintAttempt, MintError, Minted, Placeholders, Provider, Secret};
use crate::token_service::ServiceRequest;

const HEADERS: [(&str, &str); 2] = [
    ("content-type", "application/x-amz-json-1.1"),
    ("x-amz-target", "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken"),
];
const ADVICE: &str = "Check `region`, and that both the role and `allow` have ecr:GetAuthorizationToken on *.";

pub struct EcrLogin(pub AwsRole);

#[async_trait]
impl Provider for EcrLogin {
    fn scope(&self) -> Value {
        self.0.scope()
    }

    async fn mint(&self, attempt: &mut MintAttempt) -> Result<Minted, MintError> {
        let Minted { secret, expires, .. } = self.0.mint(attempt).await?;
        secret.texts().into_iter().for_each(|text| attempt.add_secret(text));
        let Secret::AwsKeys(keys) = secret else { return Err(MintError::NoCredential) };
        let (region, endpoint) = (self.0.settings.region(), self.0.settings.endpoint.as_ref());
        let url =
            endpoint.map_or_else(|| format!("https://api.ecr.{region}.amazonaws.com"), |url| url.as_str().into()) + "/";
        let signed = || {
            let identity = keys.into();
            let parameters = SigningParams::builder().identity(&identity).region(region).name("ecr");
            let parameters = parameters.time(SystemTime::now()).settings(SigningSettings::default()).build()?;
            let request = SignableRequest::new("POST", &url, HEADERS.into_iter(), SignableBody::Bytes(b"{}"))?;
            let (added, _) = sign(request, &parameters.into())?.into_parts();
            let call = ServiceRequest::json(url.clone(), &json!({}));
            Ok::<_, BoxError>(
                HEADERS.into_iter().chain(added.headers()).fold(call, |call, (name, value)| call.header(name, value)),
            )
        };
        let reply = attempt.call(signed().map_err(MintError::AwsSdk)?, ADVICE).await?;
        let encoded = attempt.token_in(&reply["authorizationData"][0], "authorizationToken")?;
        let login = BASE64_STANDARD.decode(encoded).ok().and_then(|login| String::from_utf8(login).ok());
        let (user, password) = login.as_ref().and_then(|login| login.split_once(':')).ok_or(MintError::NoCredential)?;
        // It is renewed with the keys that it came from, which is well within its twelve hours.
        Ok(Minted {
            secret: Secret::Token { value: password.into(), user: Some(user.into()) },
            expires,
            is_volatile: false,
        })
    }

    fn issuer(&self) -> Option<ipc::TokenIssuer> {
        Some(ipc::TokenIssuer::Ecr)
    }

    fn placeholders(&self, stand_in: &str) -> Placeholders {
        self.0.placeholders(stand_in)
    }
}
