//! The keys of `kind = "token-exchange"`: the service that trades an identity token for an access token.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{CredentialKind, SecretSource, SendAs};
use crate::error::{KeyCheck, require};
use crate::{OneOrMore, ServiceUrl, VariableName};

/// An access token from any service that speaks RFC 8693.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenExchange {
    /// The token endpoint's whole URL.
    pub endpoint: ServiceUrl,
    /// The names of the services that the token is for.
    #[serde(default)]
    pub audience: OneOrMore<String>,
    /// Their URLs.
    #[serde(default)]
    pub resource: OneOrMore<String>,
    /// What it may do there.
    #[serde(default)]
    pub scope: OneOrMore<String>,
    /// The audience of the identity token. By default the endpoint.
    identity_audience: Option<String>,
    /// What the service calls the identity token. By default `urn:ietf:params:oauth:token-type:jwt`.
    pub subject_token_type: Option<String>,
    /// For a service that wants to know its client.
    pub client_id: Option<String>,
    /// Where that client's secret is.
    client_secret: Option<SecretSource>,
    /// Where to revoke the token at the end, by RFC 7009.
    pub revocation_endpoint: Option<ServiceUrl>,
    /// A PEM file of the authorities to trust for the token service, instead of the system's.
    ca: Option<PathBuf>,
    /// The variable, or a list of variables, that holds a stand-in inside.
    #[serde(default)]
    placeholder: OneOrMore<VariableName>,
    /// How the gate sends it.
    send: Option<SendAs>,
}

impl CredentialKind for TokenExchange {
    fn name(&self) -> &'static str {
        "token-exchange"
    }

    fn check(&self) -> KeyCheck {
        let narrowing = || self.audience.iter().chain(self.resource.iter()).chain(self.scope.iter());
        require(
            narrowing().next().is_some() && narrowing().all(|value| !value.trim().is_empty()),
            "",
            TokenExchangeError::NotNarrowed,
        )?;
        require(
            self.client_secret.is_none() || self.client_id.is_some(),
            "client_secret",
            TokenExchangeError::SecretWithoutClient,
        )
    }

    fn summary(&self) -> String {
        format!("a token minted with your identity at {},", self.endpoint.as_str())
    }

    fn identity_audience(&self) -> Option<String> {
        Some(self.identity_audience.as_deref().unwrap_or(self.endpoint.as_typed()).to_owned())
    }

    fn ca(&self) -> Option<&PathBuf> {
        self.ca.as_ref()
    }

    fn stored_key(&self) -> Option<&SecretSource> {
        self.client_secret.as_ref()
    }

    fn placeholder(&self) -> &[VariableName] {
        &self.placeholder
    }

    fn send(&self) -> Option<&SendAs> {
        self.send.as_ref()
    }
}

#[derive(Debug, thiserror::Error)]
enum TokenExchangeError {
    #[error("nothing narrows this token\nGive it an `audience`, a `resource` or a `scope`, and none that is empty.")]
    NotNarrowed,
    #[error("a secret belongs to a client\nAdd `client_id`.")]
    SecretWithoutClient,
}
