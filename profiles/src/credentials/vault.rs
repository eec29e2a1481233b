//! The keys of `kind = "vault"`: the login to Vault, and the secret to read there.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{CredentialKind, SendAs, is_word};
use crate::error::{KeyCheck, require};
use crate::{OneOrMore, ServiceUrl, VariableName};

/// A stored or dynamic secret from Vault, after a login with the identity token.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Vault {
    /// Vault's address.
    pub endpoint: ServiceUrl,
    /// The role of the JWT login.
    pub role: String,
    /// What to read, as the API spells it: `secret/data/app` for version 2 of the key-value store.
    pub path: String,
    /// The field of that secret to send.
    pub field: String,
    /// A field that holds its user's name. The two are then sent as a Basic login.
    pub user_field: Option<String>,
    /// Where the JWT method is enabled. By default `jwt`.
    mount: Option<String>,
    /// For Vault Enterprise.
    pub namespace: Option<String>,
    /// The audience of the identity token. By default the endpoint.
    audience: Option<String>,
    /// A PEM file of the authorities to trust for the token service, instead of the system's.
    ca: Option<PathBuf>,
    /// The variable, or a list of variables, that holds a stand-in inside.
    #[serde(default)]
    placeholder: OneOrMore<VariableName>,
    /// How the gate sends it.
    send: Option<SendAs>,
}

impl Vault {
    pub fn mount(&self) -> &str {
        self.mount.as_deref().unwrap_or("jwt")
    }
}

impl CredentialKind for Vault {
    fn name(&self) -> &'static str {
        "vault"
    }

    fn check(&self) -> KeyCheck {
        let is_path = |path: &str| path.split('/').all(|part| is_word(part, "-_.@:+=~"));
        require(is_path(&self.path) && !self.path.starts_with("v1/"), "path", VaultError::Path)?;
        require(is_path(self.mount()), "mount", VaultError::Mount)?;
        require(
            self.namespace.as_deref().is_none_or(|name| is_path(name.trim_matches('/'))),
            "namespace",
            VaultError::Namespace,
        )?;
        require(is_word(&self.role, "-_."), "role", VaultError::Role)?;
        require(self.user_field.is_none() || self.send.is_none(), "send", VaultError::UserFieldWithSend)
    }

    fn summary(&self) -> String {
        format!("the secret {} of {}, read with your identity,", self.path, self.endpoint.as_str())
    }

    fn identity_audience(&self) -> Option<String> {
        Some(self.audience.as_deref().unwrap_or(self.endpoint.as_str()).to_owned())
    }

    fn ca(&self) -> Option<&PathBuf> {
        self.ca.as_ref()
    }

    fn placeholder(&self) -> &[VariableName] {
        &self.placeholder
    }

    fn send(&self) -> Option<&SendAs> {
        self.send.as_ref()
    }
}

#[derive(Debug, thiserror::Error)]
enum VaultError {
    #[error("this is not a path in Vault\nWrite it like \"secret/data/app\", with no /v1/ before it.")]
    Path,
    #[error("this is not a mount\nFor auth/ci/login, write \"ci\".")]
    Mount,
    #[error("this is not a namespace\nWrite it like \"admin/team\".")]
    Namespace,
    #[error("this is not the name of a role\nGive the bare name.")]
    Role,
    #[error("with `user_field`, the secret is sent as a Basic login\nRemove one of the two.")]
    UserFieldWithSend,
}
