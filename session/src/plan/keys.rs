//! The host's variables and files that hold a key or can mint an identity. No grant lets them in.
//!
//! That includes what a CI runner gives its job: its tokens, and the files through which it takes orders.

use std::env;
use std::path::{Path, PathBuf};

use broker::{AWS_FILE_VARIABLES, AWS_LOGIN_VARIABLES, Cluster, Identity};
use profiles::{Credential, Profile, SecretSource};

use super::system;
use crate::context::Context;

/// Each names a file that GitHub's runner obeys.
const RUNNER_COMMAND_FILES: [&str; 5] =
    ["GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STATE", "GITHUB_STEP_SUMMARY"];

#[rustfmt::skip]
const RUNNER_TOKENS: &[&str] = &[
    "ACTIONS_RUNTIME_TOKEN",
    "CI_JOB_TOKEN", "CI_JOB_JWT", "CI_JOB_JWT_V1", "CI_JOB_JWT_V2", "CI_REPOSITORY_URL", "CI_REGISTRY_PASSWORD",
    "CI_DEPLOY_PASSWORD", "CI_DEPENDENCY_PROXY_PASSWORD",
];

pub(super) fn variables(profile: &Profile) -> Vec<&str> {
    let stored = profile.secret_sources().filter_map(|source| match source {
        SecretSource::Env(variable) => Some(variable),
        _ => None,
    });
    let named = stored.chain(profile.identity.env.iter()).map(|variable| variable.as_str());
    let of_login = AWS_LOGIN_VARIABLES.iter().copied().filter(|_| uses_aws_login(profile));
    named
        .chain(Identity::RUNNER_VARIABLES)
        .chain(RUNNER_TOKENS.iter().copied())
        .chain(RUNNER_COMMAND_FILES)
        .chain(of_login)
        .collect()
}

/// Each is masked, and a grant of it, or of anything in it, is left out.
pub(super) fn files(profile: &Profile, context: &Context) -> Vec<PathBuf> {
    let stored = profile.secret_sources().filter_map(|source| match source {
        SecretSource::File(path) => Some(path),
        _ => None,
    });
    let mut files: Vec<_> = stored.chain(profile.identity.file.iter()).cloned().chain(runner_files()).collect();
    let folder = |variable, usual| {
        env::var_os(variable).map_or_else(|| context.named_home.join(usual), |named| context.directory.join(named))
    };
    files.extend(profile.credentials.values().flat_map(|credential| match credential {
        Credential::Login(login) => vec![login.file.clone()],
        Credential::Gcp(google) if google.login.is_some() => vec![folder("CLOUDSDK_CONFIG", ".config/gcloud")],
        Credential::Azure(azure) if azure.login.is_some() => vec![folder("AZURE_CONFIG_DIR", ".azure")],
        Credential::Kubernetes(cluster) => {
            [cluster.files(), Cluster::read(cluster).map(|cluster| cluster.secret_files).unwrap_or_default()].concat()
        }
        _ => Vec::new(),
    }));
    files.extend(
        profile
            .hosts
            .iter()
            .filter_map(|(_, host)| host.client_key.clone().or_else(|| host.client_certificate.clone())),
    );
    if uses_aws_login(profile) {
        let named = AWS_FILE_VARIABLES.iter().filter_map(env::var_os).filter(|path| !path.is_empty());
        files.extend(named.map(|path| context.directory.join(path)).chain([context.named_home.join(".aws")]));
    }
    files
}

/// A platform renews a token by putting a new file beside it, which no mask on the old one would cover.
/// So the token's folder is masked too, unless the session cannot do without it.
pub(super) fn token_folders(profile: &Profile, context: &Context) -> Vec<PathBuf> {
    let real = |path: &Path| Some(workspace::resolve(path).ok()?.real);
    let files = profile.identity.file.iter().flat_map(|named| [Some(named.clone()), real(named)]).flatten();
    let is_needed = |folder: &PathBuf| {
        context.directory.starts_with(folder) || system::FOLDERS.iter().any(|system| folder == Path::new(system))
    };
    files.filter_map(|file| real(file.parent()?)).chain(runner_scripts()).filter(|folder| !is_needed(folder)).collect()
}

pub fn all_paths(profile: &Profile, context: &Context) -> Vec<PathBuf> {
    [files(profile, context), token_folders(profile, context)].concat()
}

fn uses_aws_login(profile: &Profile) -> bool {
    profile.credentials.values().any(|credential| credential.aws().is_some_and(|aws| aws.login.is_some()))
}

/// A runner of one's own often lives in /opt, which every session sees, and its key is two folders above its scripts.
fn runner_files() -> Vec<PathBuf> {
    let runner = runner_scripts().and_then(|folder| Some(folder.parent()?.parent()?.to_owned()));
    let keys =
        runner.iter().flat_map(|folder| [".credentials", ".credentials_rsaparams"].map(|name| folder.join(name)));
    RUNNER_COMMAND_FILES
        .iter()
        .filter_map(env::var_os)
        .map(PathBuf::from)
        .chain(keys)
        .filter(|path| path.is_absolute() && path.exists())
        .collect()
}

/// It holds each step's script with the secrets filled in, and the files of steps to come.
fn runner_scripts() -> Option<PathBuf> {
    PathBuf::from(env::var_os("RUNNER_TEMP")?).canonicalize().ok()
}

/// They have stand-ins. A session that could write one could have its own key sent in place of the user's.
pub(super) fn dotenv_files(profile: &Profile) -> Vec<PathBuf> {
    let key = profile.secret_sources().find_map(|source| match source {
        SecretSource::Dotenv(key) => Some(key),
        _ => None,
    });
    key.into_iter().flat_map(|key| key.files()).collect()
}
