//! The user's own AWS login. The AWS CLI knows its many forms, single sign-on among them, and is asked for the keys.

use std::process::Stdio;
use std::time::Duration;

use aws_credential_types::Credentials;
use serde_json::Value;

use super::MintError;
use super::attempt::expiry_at;
use crate::stored_key::{HostProgramFinder, KeyError};

/// Each holds a part of a login.
#[rustfmt::skip]
pub const VARIABLES: &[&str] = &[
    "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
];

/// Each names a file that holds one.
#[rustfmt::skip]
pub const FILE_VARIABLES: &[&str] = &[
    "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
];

const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn keys(profile: &str, launcher: &HostProgramFinder) -> Result<Credentials, MintError> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    if let ("default", Some(id), Some(key)) = (profile, variable(VARIABLES[0]), variable(VARIABLES[1])) {
        return Ok(Credentials::new(id, key, variable(VARIABLES[2]), None, "login"));
    }
    let mut command = launcher(&["aws", "configure", "export-credentials", "--format=process"].map(str::to_owned))
        .map_err(KeyError::Launch)?;
    command.args((profile != "default").then(|| format!("--profile={profile}"))).stdin(Stdio::null());
    // With no login it would fall back on the machine's own role.
    command.env("AWS_EC2_METADATA_DISABLED", variable("AWS_EC2_METADATA_DISABLED").unwrap_or("true".into()));

    let failed =
        |cause: &dyn std::fmt::Display| MintError::AwsLogin { profile: profile.into(), cause: cause.to_string() };
    let output = tokio::time::timeout(TIMEOUT, tokio::task::spawn_blocking(move || command.output())).await;
    let output =
        output.map_err(|cause| failed(&cause))?.map_err(|cause| failed(&cause))?.map_err(|cause| failed(&cause))?;
    let reply: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    match ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(|field| reply[field].as_str()) {
        [Some(id), Some(key), token] => {
            Ok(Credentials::new(id, key, token.map(str::to_owned), expiry_at(&reply["Expiration"]), "login"))
        }
        _ => Err(failed(&String::from_utf8_lossy(&output.stderr).trim().lines().next().unwrap_or_default())),
    }
}
