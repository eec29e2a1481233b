//! The profile, as users write it. The comments on its keys are published in the JSON Schema.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::values::VariablePattern;
use crate::{Credential, Hosts, Patterns, SecretSource, VariableName};

pub const VERSION: u32 = 1;

/// What a Stockade session may reach. Paths are relative to the file that names them.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(title = "Stockade profile")]
pub struct Profile {
    /// The version of the format: 1.
    #[schemars(range(min = 1, max = 1), extend("default" = 1))]
    pub version: u32,
    /// Built-in names or files to merge first.
    pub extends: Vec<String>,
    pub files: Files,
    pub env: Env,
    /// By `NAME`, `*.NAME` or an address, with `:PORT` for any port but 443 and 80.
    pub hosts: Hosts,
    pub identity: Identity,
    pub credentials: BTreeMap<String, Credential>,
    pub policy: Policy,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Files {
    /// Files and folders to show read-only.
    pub read: Vec<PathBuf>,
    /// Files and folders to make writable.
    pub write: Vec<PathBuf>,
    /// Gitignore patterns of workspace files to hide, unless git tracks them.
    pub secret: Patterns,
    /// Gitignore patterns of workspace files to make read-only.
    pub sealed: Patterns,
    /// Gitignore patterns of workspace folders that are not searched for secrets.
    pub scratch: Patterns,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Env {
    /// Variables to take from the host. A final `*` matches any ending.
    pub pass: Vec<VariablePattern>,
    /// Variables to set.
    pub set: BTreeMap<VariableName, String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Identity {
    /// Where identity tokens come from.
    pub source: IdentitySource,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum IdentitySource {
    /// The issuer made by `stockade identity init`.
    #[default]
    Local,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Policy {
    /// Files of Cedar rules to add to the built-in ones.
    pub files: Vec<PathBuf>,
}

impl Profile {
    /// Where on the host each stored key is.
    pub fn secret_sources(&self) -> impl Iterator<Item = &SecretSource> {
        self.credentials.values().filter_map(|credential| match credential {
            Credential::Static(key) => Some(&key.from),
            Credential::Aws(_) => None,
        })
    }
}

pub fn schema() -> serde_json::Value {
    schemars::schema_for!(Profile).to_value()
}
