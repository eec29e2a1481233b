//! The `[server]` table: the team's service, which then gets the session's proposals and its log.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::ServiceUrl;
use crate::error::{KeyCheck, require};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `url`")]
#[schemars(rename = "Server")]
pub struct ServerSettings {
    /// Where `stockade serve` is reached.
    pub url: ServiceUrl,
    /// By default `default`.
    pub project: Option<String>,
    /// A PEM file of the authorities to trust for it, instead of the system's.
    pub ca: Option<PathBuf>,
    /// The key that signs its decisions, as it prints it. By default, the one that it first showed this machine.
    pub key: Option<String>,
}

impl ServerSettings {
    pub const DEFAULT_PROJECT: &str = "default";

    pub fn project(&self) -> &str {
        self.project.as_deref().unwrap_or(Self::DEFAULT_PROJECT)
    }

    /// For a project, a workload or a credential. It can stand in a path as it is.
    pub fn is_name(name: &str) -> bool {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    }

    pub(crate) fn check(&self) -> KeyCheck {
        require(Self::is_name(self.project()), "project", ServerSettingsError::ProjectName)?;
        let is_key = |key: &String| key.len() == 64 && key.bytes().all(|byte| byte.is_ascii_hexdigit());
        require(self.key.iter().all(is_key), "key", ServerSettingsError::Key)
    }
}

#[derive(Debug, thiserror::Error)]
enum ServerSettingsError {
    #[error("this is no name for a project\nUse letters, digits, - and _.")]
    ProjectName,
    #[error("this is not a server's key\nPaste the 64 digits that it prints at its start.")]
    Key,
}
