//! The `[otlp]` table: an OpenTelemetry collector that gets the session's log.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{KeyCheck, require};
use crate::{SecretSource, ServiceUrl};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `endpoint`")]
#[schemars(rename = "Otlp")]
pub struct OtlpSettings {
    /// The collector's URL for OTLP over HTTP, before `/v1/logs`.
    pub endpoint: ServiceUrl,
    /// A PEM file of the authorities to trust for it, instead of the system's.
    pub ca: Option<PathBuf>,
    /// Headers to send, such as `Authorization`, each with where its value is.
    #[serde(default)]
    pub headers: BTreeMap<String, SecretSource>,
}

impl OtlpSettings {
    pub(crate) fn check(&self) -> KeyCheck {
        self.headers.iter().try_for_each(|(name, source)| {
            require(name.parse::<http::HeaderName>().is_ok(), "headers", OtlpError::HeaderName { name: name.clone() })?;
            require(!matches!(source, SecretSource::Dotenv(_) | SecretSource::Git(_)), "headers", OtlpError::Source)
        })
    }
}

#[derive(Debug, thiserror::Error)]
enum OtlpError {
    #[error("{name:?} is not the name of a header\nWrite it like Authorization.")]
    HeaderName { name: String },
    #[error("a header's value cannot come from `dotenv` or `git`\nUse `env`, `file` or `command`.")]
    Source,
}
