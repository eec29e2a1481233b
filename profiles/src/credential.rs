//! The `[credentials]` table: what to mint or read, and how narrowly.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::{ServiceUrl, Span, VariableName, VariableNames};

/// Written with a `kind` key. `document` turns that into serde's own form, which keeps the place of each error.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(tag = "kind", description = "A credential that the gate attaches and the command never sees.")]
pub enum Credential {
    Aws(Aws),
    Static(Static),
}

/// Minted by AssumeRoleWithWebIdentity.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Aws {
    /// The ARN of the role to assume.
    pub role: String,
    /// The session policy. The credential can do only what both this and the role allow.
    pub allow: Vec<Statement>,
    /// The audience of the identity token. By default `sts.amazonaws.com`.
    audience: Option<String>,
    /// By default `us-east-1`.
    region: Option<String>,
    /// The token service, if it is not the region's.
    pub endpoint: Option<ServiceUrl>,
    /// A PEM file of the authorities to trust for the token service, instead of the system's.
    pub ca: Option<PathBuf>,
    /// From `15m`, the default, to `12h`.
    ttl: Option<Span>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `actions` and `resources`")]
pub struct Statement {
    pub actions: Vec<String>,
    pub resources: Vec<String>,
}

impl Aws {
    pub const SHORTEST_TTL: Duration = Duration::from_mins(15);
    pub const LONGEST_TTL: Duration = Duration::from_hours(12);

    pub fn audience(&self) -> &str {
        self.audience.as_deref().unwrap_or("sts.amazonaws.com")
    }

    pub fn region(&self) -> &str {
        self.region.as_deref().unwrap_or("us-east-1")
    }

    pub fn ttl(&self) -> Duration {
        self.ttl.map_or(Self::SHORTEST_TTL, |ttl| ttl.0)
    }

    pub fn session_policy(&self) -> serde_json::Value {
        let statement =
            |allow: &Statement| json!({"Effect": "Allow", "Action": allow.actions, "Resource": allow.resources});
        json!({"Version": "2012-10-17", "Statement": self.allow.iter().map(statement).collect::<Vec<_>>()})
    }
}

/// An existing key, read on the host.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Static {
    /// Where the key is.
    pub from: SecretSource,
    /// The variable, or a list of variables, that holds a stand-in inside.
    #[serde(default)]
    pub placeholder: VariableNames,
    /// How the gate sends the key. By default `bearer`.
    #[serde(default)]
    pub send: SendAs,
    /// Start without the key, and without its stand-in, when it is absent.
    #[serde(default)]
    pub optional: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SecretSource {
    Env(VariableName),
    File(PathBuf),
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SendAs {
    #[default]
    Bearer,
    /// As the password of this user.
    Basic(String),
    /// As the whole value of this header.
    Header(String),
    /// As this query parameter.
    Query(String),
}

impl Credential {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Aws(_) => "aws",
            Self::Static(_) => "static",
        }
    }
}
