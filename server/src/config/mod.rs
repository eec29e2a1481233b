//! The server's configuration, as users write it. Every key is optional, and so is the file.

mod error;
mod load;
mod project;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use profiles::{SecretSource, ServiceUrl, Span};
use serde::Deserialize;

pub use self::error::ServerConfigError;
pub use self::project::{ProjectConfig, Workload, usable_keys};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ServerConfig {
    version: Option<u32>,
    /// Where users reach it. It is also the name of its issuer, and the audience of workloads' tokens.
    pub url: Option<ServiceUrl>,
    pub(crate) tls: Option<Tls>,
    /// Trusted instead of the system's, for the login provider, workloads' issuers and webhooks.
    pub ca: Option<PathBuf>,
    /// The last address in `X-Forwarded-For` is then the client's.
    pub(crate) behind_proxy: bool,
    /// Groups.
    pub(crate) administrators: Vec<String>,
    /// With none, records and proposals are kept for ever.
    pub(crate) retention: Option<Span>,
    rotate_keys: Option<Span>,
    login_lasts: Option<Span>,
    requests_per_second: Option<u32>,
    pub(crate) login: Option<LoginProvider>,
    pub(crate) otlp: Option<CollectorConfig>,
    pub(crate) projects: BTreeMap<String, ProjectConfig>,
    /// Each that was read, and first the configuration's own.
    #[serde(skip)]
    pub(crate) files: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CollectorConfig {
    pub endpoint: String,
    /// The endpoint may be plain HTTP off loopback, as within a cluster.
    #[serde(default)]
    insecure: bool,
    #[serde(default)]
    pub headers: BTreeMap<String, ConfigSecret>,
}

#[derive(PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// The team's OpenID Connect provider.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LoginProvider {
    pub issuer: ServiceUrl,
    pub client_id: String,
    pub client_secret: ConfigSecret,
    pub scopes: Option<Vec<String>>,
    pub groups_claim: Option<String>,
}

/// It is read with the configuration.
#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct ConfigSecret {
    source: SecretSource,
    pub value: String,
}

impl TryFrom<toml::Value> for ConfigSecret {
    type Error = ServerConfigError;

    /// Serde's own message would quote a secret that was written in its place.
    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        Ok(Self { source: value.try_into().map_err(|_| ServerConfigError::InlineSecret)?, value: String::new() })
    }
}

fn or_hours(span: Option<Span>, hours: u64) -> Duration {
    span.map_or(Duration::from_hours(hours), |span| span.0)
}

impl ServerConfig {
    /// What is likely a slip, in rules that are valid all the same.
    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.projects.values().filter_map(|project| project.loaded_rules.as_ref()).flat_map(policy::Rules::warnings)
    }

    pub(crate) fn rotate_keys(&self) -> Duration {
        or_hours(self.rotate_keys, 30 * 24)
    }

    pub(crate) fn login_lasts(&self) -> Duration {
        or_hours(self.login_lasts, 24)
    }

    /// Of one caller, at one replica.
    pub(crate) fn requests_per_second(&self) -> u32 {
        self.requests_per_second.unwrap_or(200)
    }
}
