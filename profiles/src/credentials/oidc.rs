//! The keys of `kind = "oidc"`: the audience of an identity token that is sent as it is.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{CredentialKind, SendAs};
use crate::error::KeyCheck;
use crate::{OneOrMore, VariableName};

/// The session's identity token itself.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    /// The one service that should accept it.
    pub audience: String,
    /// The variable, or a list of variables, that holds a stand-in inside.
    #[serde(default)]
    placeholder: OneOrMore<VariableName>,
    /// How the gate sends it.
    send: Option<SendAs>,
}

impl CredentialKind for Oidc {
    fn name(&self) -> &'static str {
        "oidc"
    }

    fn check(&self) -> KeyCheck {
        Ok(())
    }

    fn summary(&self) -> String {
        format!("your identity token for {}", self.audience)
    }

    fn identity_audience(&self) -> Option<String> {
        Some(self.audience.clone())
    }

    fn placeholder(&self) -> &[VariableName] {
        &self.placeholder
    }

    fn send(&self) -> Option<&SendAs> {
        self.send.as_ref()
    }
}
