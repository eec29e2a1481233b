//! The keys of `kind = "static"`: where an existing key is, and how it is sent.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{CredentialKind, SecretSource, SendAs};
use crate::error::KeyCheck;
use crate::{OneOrMore, VariableName};

/// An existing key, read on the host.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Static {
    /// Where the key is.
    pub from: SecretSource,
    /// The variable, or a list of variables, that holds a stand-in inside.
    #[serde(default)]
    placeholder: OneOrMore<VariableName>,
    /// How the gate sends it.
    send: Option<SendAs>,
    /// Start without the key, and without its stand-in, when it is absent.
    #[serde(default)]
    pub optional: bool,
}

impl CredentialKind for Static {
    fn name(&self) -> &'static str {
        "static"
    }

    fn check(&self) -> KeyCheck {
        Ok(())
    }

    fn summary(&self) -> String {
        self.from.to_string()
    }

    fn stored_key(&self) -> Option<&SecretSource> {
        Some(&self.from)
    }

    fn placeholder(&self) -> &[VariableName] {
        &self.placeholder
    }

    fn send(&self) -> Option<&SendAs> {
        self.send.as_ref()
    }
}
