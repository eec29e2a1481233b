//! The keys of `kind = "azure"`: the application whose token is minted, and its scope.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{CredentialKind, is_word};
use crate::error::{KeyCheck, require};
use crate::{OneOrMore, ServiceUrl, VariableName};

/// An access token of Microsoft Entra ID, for an application or a managed identity with a federated credential.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Azure {
    /// The directory's id or domain.
    pub tenant: String,
    /// The application's id.
    pub client_id: String,
    /// The one resource that the token is for, such as `https://storage.azure.com/.default`.
    pub scope: String,
    /// The audience of the identity token. By default `api://AzureADTokenExchange`.
    audience: Option<String>,
    /// By default `https://login.microsoftonline.com`.
    pub endpoint: Option<ServiceUrl>,
    /// A PEM file of the authorities to trust for the token service, instead of the system's.
    ca: Option<PathBuf>,
    /// The variable, or a list of variables, that holds a stand-in inside.
    #[serde(default)]
    placeholder: OneOrMore<VariableName>,
}

impl CredentialKind for Azure {
    fn name(&self) -> &'static str {
        "azure"
    }

    fn check(&self) -> KeyCheck {
        require(is_word(&self.tenant, "-."), "tenant", AzureError::Tenant)?;
        require(is_word(&self.client_id, "-"), "client_id", AzureError::ClientId)?;
        require(self.scope.ends_with("/.default") && !self.scope.contains(' '), "scope", AzureError::Scope)
    }

    fn summary(&self) -> String {
        format!("a token of the application {} for {}, minted with your identity,", self.client_id, self.scope)
    }

    fn identity_audience(&self) -> Option<String> {
        Some(self.audience.as_deref().unwrap_or("api://AzureADTokenExchange").to_owned())
    }

    fn ca(&self) -> Option<&PathBuf> {
        self.ca.as_ref()
    }

    fn placeholder(&self) -> &[VariableName] {
        &self.placeholder
    }
}

#[derive(Debug, thiserror::Error)]
enum AzureError {
    #[error("this is not a tenant\nGive the directory's id or its domain.")]
    Tenant,
    #[error("this is not an application's id\nGive the bare id.")]
    ClientId,
    #[error("a workload's scope is one resource and /.default\nWrite it like \"https://storage.azure.com/.default\".")]
    Scope,
}
