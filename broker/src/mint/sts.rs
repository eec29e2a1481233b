//! AWS's client for its token service, on the broker's own connections: one TLS stack, and no ambient settings.

use std::error::Error;
use std::fmt;

use aws_credential_types::Credentials;
use aws_sdk_sts::config::retry::RetryConfig;
use aws_sdk_sts::config::{BehaviorVersion, Region};
use aws_sdk_sts::error::{ProvideErrorMetadata, SdkError};
use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use net::whole;
use profiles::Aws;

use super::MintError;
use crate::token_service::{INITIAL_BACKOFF, MAX_ATTEMPTS, exchange};
use crate::upstream::Client;

/// It knows which of the service's errors will pass.
pub fn client(settings: &Aws, connections: &Client, login: Option<Credentials>) -> aws_sdk_sts::Client {
    let connector = SharedHttpConnector::new(StsConnector(connections.clone()));
    let mut config = aws_sdk_sts::Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new(settings.region().to_owned()))
        .retry_config(RetryConfig::standard().with_max_attempts(MAX_ATTEMPTS).with_initial_backoff(INITIAL_BACKOFF))
        .http_client(http_client_fn(move |_, _| connector.clone()));
    config.set_endpoint_url(settings.endpoint.as_ref().map(|url| url.as_str().to_owned()));
    if let Some(keys) = login {
        config = config.credentials_provider(keys);
    }
    aws_sdk_sts::Client::from_conf(config.build())
}

/// Why a mint failed, and what to check.
pub fn mint_error<E: ProvideErrorMetadata + Error + 'static>(error: &SdkError<E>, on_trust: &'static str) -> MintError {
    match (error.code(), error.raw_response()) {
        (Some(code), _) => {
            let advice = match code {
                "ValidationError" => "Check `role`, and that `ttl` is within the role's maximum session duration.",
                "MalformedPolicyDocument" | "PackedPolicyTooLarge" => "Check `allow` and `tags`.",
                "RegionDisabledException" => "Check `region`.",
                _ => on_trust,
            };
            MintError::StsRefused { code: code.into(), message: error.message().unwrap_or_default().into(), advice }
        }
        // The parser's own message quotes the reply, which may hold a credential.
        (None, Some(reply)) => MintError::StsUnreadable { status: reply.status().as_u16() },
        (None, None) => {
            let causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
            MintError::AwsSdk(causes.last().map(ToString::to_string).unwrap_or_default().into())
        }
    }
}

struct StsConnector(Client);

impl HttpConnector for StsConnector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let client = self.0.clone();
        HttpConnectorFuture::new(async move {
            let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
            let request = request.map(|body| whole(body.bytes().unwrap_or_default().to_vec()));
            let reply = exchange(&client, request).await.map_err(|error| match error.is_transient() {
                true => ConnectorError::io(error.into()),
                false => ConnectorError::other(error.into(), None),
            })?;
            HttpResponse::try_from(reply.map(SdkBody::from)).map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}

impl fmt::Debug for StsConnector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StsConnector")
    }
}
