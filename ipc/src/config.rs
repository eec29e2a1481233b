//! All that the gate is told when it starts, and the part of that which can change.

use std::collections::BTreeMap;

use policy::Bounds;
use profiles::{Hosts, SendAs};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::values::Base64;

/// Every stand-in for a token starts like this.
pub const PLACEHOLDER: &str = "stockade-placeholder";
/// The AWS access key id that a session's clients sign with.
pub const PLACEHOLDER_KEY_ID: &str = "STOCKADEPLACEHOLDER0";

#[derive(Serialize, Deserialize)]
pub struct GateConfig {
    pub grants: GateGrants,
    pub keys: SessionKeys,
    /// There are rules beside the built-in ones, and those may test a request's body.
    pub has_custom_rules: bool,
    /// No team's server and no decision point can change a verdict while the session runs.
    pub has_fixed_verdicts: bool,
}

#[derive(Serialize, Deserialize)]
pub struct GateGrants {
    /// It counts up with each change.
    pub version: u64,
    pub hosts: Hosts,
    pub bounds: Bounds,
    /// By name, and with no secret.
    pub credentials: BTreeMap<String, CredentialInfo>,
    /// For clients that fetch a token before they use it: the gate's own reply at each URL, which holds a placeholder.
    pub placeholder_replies: Vec<(String, Value)>,
}

/// Made for this session, and trusted only inside it.
#[derive(Clone, Serialize, Deserialize)]
pub struct SessionKeys {
    /// The common name of the certificate authority.
    pub ca_name: String,
    /// In PKCS #8.
    pub ca_key: Base64,
    /// Of the Ed25519 key that the gate shows to SSH clients.
    pub ssh_seed: [u8; 32],
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CredentialInfo {
    pub kind: AuthScheme,
    pub send: Option<SendAs>,
    /// The command with which the user logs in again.
    pub renewal: Option<String>,
    pub issuer: Option<TokenIssuer>,
}

/// Where clients inside expect its token to come from, if the gate must answer for that.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum TokenIssuer {
    /// With the URL of the tenant.
    Entra(String),
    Ecr,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum AuthScheme {
    Token {
        is_a_git_password: bool,
    },
    Aws {
        region: String,
    },
    /// Its key never leaves the supervisor.
    Ssh,
}
