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
    /// The collector's URL for OTLP over HTTP, without `/v1/logs`.
    pub endpoint: ServiceUrl,
    /// A PEM file of the certificate authorities to trust for the collector. By default the system's.
    pub ca: Option<PathBuf>,
    /// Headers to send to the collector, such as `Authorization`. For each, say where to read its value.
    #[serde(default)]
    pub headers: BTreeMap<String, SecretSource>,
}

impl OtlpSettings {
    pub(crate) fn check(&self) -> KeyCheck {
        self.headers.iter().try_for_each(|(name, source)| {
            require(name.parse::<http::HeaderName>().is_ok(), "headers", OtlpError::HeaderName { name: name.clone() })?;
            require(!source.is_only_for_static(), "headers", OtlpError::Source)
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
