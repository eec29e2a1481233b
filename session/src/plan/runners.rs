//! What a CI runner gives its job, and a session must not have: its tokens, and the files through which it takes orders.

use std::env;
use std::path::PathBuf;

/// Each names a file that GitHub's runner obeys.
const COMMAND_FILES: [&str; 5] = ["GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STATE", "GITHUB_STEP_SUMMARY"];

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "ACTIONS_RUNTIME_TOKEN",
    "CI_JOB_TOKEN", "CI_JOB_JWT", "CI_JOB_JWT_V1", "CI_JOB_JWT_V2", "CI_REPOSITORY_URL", "CI_REGISTRY_PASSWORD",
    "CI_DEPLOY_PASSWORD", "CI_DEPENDENCY_PROXY_PASSWORD",
];

pub(super) fn variables<'a>() -> impl Iterator<Item = &'a str> {
    TOKENS.iter().copied().chain(COMMAND_FILES)
}

/// A runner of one's own often lives in /opt, which every session sees, and its key is two folders above its scripts.
pub(super) fn files() -> Vec<PathBuf> {
    let runner = scripts().and_then(|folder| Some(folder.parent()?.parent()?.to_owned()));
    let keys =
        runner.iter().flat_map(|folder| [".credentials", ".credentials_rsaparams"].map(|name| folder.join(name)));
    COMMAND_FILES
        .iter()
        .filter_map(env::var_os)
        .map(PathBuf::from)
        .chain(keys)
        .filter(|path| path.is_absolute() && path.exists())
        .collect()
}

/// It holds each step's script with the secrets filled in, and the files of steps to come.
pub(super) fn scripts() -> Option<PathBuf> {
    PathBuf::from(env::var_os("RUNNER_TEMP")?).canonicalize().ok()
}
