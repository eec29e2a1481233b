//! Asks a program that keeps the user's login for a token of it: `gcloud`, `az`, or a kubeconfig's plug-in.

use std::time::Duration;

use serde_json::Value;

use super::MintError;
use crate::host_program::run_host_program;
use crate::stored_key::{HostProgramFinder, KeyError};

/// It may ask to unlock a keyring, in a window of its own.
const TIMEOUT: Duration = Duration::from_mins(1);

/// Returns the JSON that it prints. `renewal` is the command with which the user logs in again.
pub async fn ask(
    launcher: &HostProgramFinder,
    words: &[String],
    variables: Vec<(String, String)>,
    renewal: &str,
) -> Result<Value, MintError> {
    let mut command = launcher(words).map_err(KeyError::Launch)?;
    command.envs(variables);
    let program = words.first().map_or("", String::as_str);
    let lapsed = |cause: &dyn std::fmt::Display| MintError::LoginLapsed {
        cause: format!("{program} gave no token: {cause}"),
        command: renewal.into(),
    };
    let output = tokio::task::spawn_blocking(move || run_host_program(command, b"", TIMEOUT)).await;
    let output = output.map_err(|cause| lapsed(&cause))?.map_err(|cause| lapsed(&cause))?;
    // The parser's own message could quote a token.
    serde_json::from_slice(&output).map_err(|_| lapsed(&"what it printed is not JSON"))
}
