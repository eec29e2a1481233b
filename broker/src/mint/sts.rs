//! AWS's client for its token service, on the broker's own connections: one TLS stack, and no ambient settings.

use std::fmt;
use std::time::Duration;

use aws_sdk_sts::config::retry::RetryConfig;
use aws_sdk_sts::config::timeout::TimeoutConfig;
use aws_sdk_sts::config::{BehaviorVersion, Region};
use aws_sdk_sts::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sts::operation::assume_role_with_web_identity::AssumeRoleWithWebIdentityError;
use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use http_body_util::{BodyExt, Limited};
use profiles::Aws;

use crate::describe;
use crate::upstream::{Client, Upstream, explain, whole};

const LARGEST_REPLY: usize = 1 << 20;
const PATIENCE_PER_ATTEMPT: Duration = Duration::from_secs(10);

pub fn client(settings: &Aws, upstream: &Upstream) -> aws_sdk_sts::Client {
    let connector = SharedHttpConnector::new(Connector(upstream.token_service(settings.ca.clone())));
    let mut config = aws_sdk_sts::Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new(settings.region().to_owned()))
        .retry_config(RetryConfig::standard().with_initial_backoff(Duration::from_millis(200)))
        .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(PATIENCE_PER_ATTEMPT).build())
        .http_client(http_client_fn(move |_, _| connector.clone()));
    config.set_endpoint_url(settings.endpoint.as_ref().map(|url| url.as_str().to_owned()));
    aws_sdk_sts::Client::from_conf(config.build())
}

/// Why a mint failed, and what to check.
pub fn problem(error: &SdkError<AssumeRoleWithWebIdentityError>) -> String {
    match (error.code(), error.raw_response()) {
        (Some(code), _) => {
            let advice = match code {
                "ValidationError" => "Check `role`, and that `ttl` is within the role's maximum session duration.",
                "MalformedPolicyDocument" | "PackedPolicyTooLarge" => "Check `allow`.",
                _ => {
                    "Check that the role trusts the issuer, audience and subject of `stockade identity token`, \
                     and that the exported keys are published."
                }
            };
            format!("the token service said {code}: {}\n{advice}", error.message().unwrap_or_default())
        }
        // The parser's own message quotes the reply, which may hold a credential.
        (None, Some(reply)) => {
            format!("the token service's reply (status {}) cannot be read\nCheck `endpoint`.", reply.status())
        }
        (None, None) => format!("the call to the token service failed: {}", describe(error)),
    }
}

struct Connector(Client);

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let client = self.0.clone();
        HttpConnectorFuture::new(async move {
            let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
            let request = request.map(|body| whole(body.bytes().unwrap_or_default().to_vec()));
            let response = client.request(request).await.map_err(|error| ConnectorError::io(explain(&error).into()))?;
            let (head, body) = response.into_parts();
            let body = Limited::new(body, LARGEST_REPLY).collect().await.map_err(ConnectorError::io)?.to_bytes();
            HttpResponse::try_from(http::Response::from_parts(head, SdkBody::from(body)))
                .map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connector")
    }
}
