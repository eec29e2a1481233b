//! The host's variables and files that hold a key or can mint an identity. No grant lets them in.

use std::env;
use std::path::{Path, PathBuf};

use broker::{AWS_FILE_VARIABLES, AWS_LOGIN_VARIABLES, Identity};
use profiles::{Credential, Profile, SecretSource};

use super::{runners, system};
use crate::context::Context;

pub(super) fn variables(profile: &Profile) -> Vec<&str> {
    let stored = profile.secret_sources().filter_map(|source| match source {
        SecretSource::Env(variable) => Some(variable),
        SecretSource::File(_) | SecretSource::Command(_) => None,
    });
    let named = stored.chain(profile.identity.env.iter()).map(|variable| variable.as_str());
    let of_login = AWS_LOGIN_VARIABLES.iter().copied().filter(|_| uses_aws_login(profile));
    named.chain(Identity::RUNNER_VARIABLES).chain(runners::variables()).chain(of_login).collect()
}

/// Each is masked, and a grant of it, or of anything in it, is left out.
pub(super) fn files(profile: &Profile, context: &Context) -> Vec<PathBuf> {
    let stored = profile.secret_sources().filter_map(|source| match source {
        SecretSource::File(path) => Some(path),
        SecretSource::Env(_) | SecretSource::Command(_) => None,
    });
    let mut files: Vec<_> = stored.chain(profile.identity.file.iter()).cloned().chain(runners::files()).collect();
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
    files
        .filter_map(|file| real(file.parent()?))
        .chain(runners::scripts())
        .filter(|folder| !is_needed(folder))
        .collect()
}

pub(super) fn all_paths(profile: &Profile, context: &Context) -> Vec<PathBuf> {
    [files(profile, context), token_folders(profile, context)].concat()
}

fn uses_aws_login(profile: &Profile) -> bool {
    profile.credentials.values().any(|credential| matches!(credential, Credential::Aws(aws) if aws.login.is_some()))
}
