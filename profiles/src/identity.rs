//! The `[identity]` table: where the tokens come from that say whose session this is.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{KeyCheck, require};
use crate::{OneOrMore, VariableName};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
#[schemars(rename = "Identity")]
pub struct IdentitySettings {
    /// By default `local`. Of a list, the first that is present when the session starts.
    source: Option<OneOrMore<IdentitySource>>,
    /// For `env`: the variable that holds a token, or a list with one for each audience.
    pub env: OneOrMore<VariableName>,
    /// For `file`: the file that holds a token, or a list with one for each audience.
    pub file: OneOrMore<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum IdentitySource {
    /// The issuer made by `stockade identity init`.
    Local,
    /// A job with the permission `id-token: write`.
    GithubActions,
    /// Such as GitLab's ID tokens.
    Env,
    /// Such as a Kubernetes projected token, or a SPIFFE JWT.
    File,
    /// The issuer of the team's service, under [server].
    Server,
}

impl IdentitySettings {
    pub fn sources(&self) -> &[IdentitySource] {
        self.source.as_deref().unwrap_or(&[IdentitySource::Local])
    }

    pub(crate) fn check(&self, has_server: bool) -> KeyCheck {
        require(
            has_server || !self.sources().contains(&IdentitySource::Server),
            "source",
            IdentitySettingsError::NoServer,
        )?;
        require(!self.sources().is_empty(), "source", IdentitySettingsError::NoSource)?;
        let places = [("env", IdentitySource::Env, self.env.len()), ("file", IdentitySource::File, self.file.len())];
        for (key, source, count) in places {
            require(
                count > 0 || !self.sources().contains(&source),
                "source",
                IdentitySettingsError::NoLocation { key },
            )?;
            require(count == 0 || self.source.is_some() || has_server, key, IdentitySettingsError::Unused { key })?;
        }
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
enum IdentitySettingsError {
    #[error("the source `server` must be told where that is\nAdd a [server] table with its `url`.")]
    NoServer,
    #[error("this names no source\nName one, such as \"local\".")]
    NoSource,
    #[error("the source `{key}` must be told where its token is\nAdd {key} = \"...\" to [identity].")]
    NoLocation { key: &'static str },
    #[error("no source is chosen, so this would be ignored\nAdd source = \"{key}\".")]
    Unused { key: &'static str },
}
