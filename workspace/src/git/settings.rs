//! The user's own git settings, less all that could hold a secret or needs one.

use std::env;
use std::path::{Path, PathBuf};

use gix_config::file::{Metadata, includes, init};
use gix_config::path::interpolate;

use super::{LARGEST_CONFIG, Repository, prune};
use crate::read::read;
use crate::{Error, Workspace, failed, resolve};

/// Other tools keep their tokens in sections of their own, so only these enter.
#[rustfmt::skip]
const SECTIONS: &[&str] = &[
    "user", "author", "committer", "core", "init", "alias", "advice", "help", "i18n", "feature", "safe", "protocol",
    "add", "am", "apply", "blame", "branch", "checkout", "clean", "clone", "commit", "diff", "fetch", "format", "grep",
    "log", "mailmap", "merge", "notes", "pull", "push", "rebase", "rerere", "revert", "stash", "status", "submodule",
    "tag", "trailer", "versionsort", "worktree", "gc", "index", "pack", "transfer", "filter",
    "color", "column", "delta", "difftool", "interactive", "mergetool", "pager", "pretty", "sequence",
];

/// Signing needs a key, and the rest name programs or files that stay outside.
#[rustfmt::skip]
const KEYS_LEFT_OUT: &[&str] = &[
    "gpgSign", "forceSignAnnotated", "signingKey", "showSignature", "askPass", "sshCommand", "gitProxy",
    "fsmonitor", "hooksPath", "template", "templateDir", "excludesFile", "attributesFile",
];

#[derive(Default)]
pub struct GitSettings {
    pub config: Vec<u8>,
    pub excludes: Vec<u8>,
    pub attributes: Vec<u8>,
}

impl GitSettings {
    /// `is_planted` tells a path that a sandbox could have written. No file is copied in on such a one's word.
    pub fn of_user(workspace: &Workspace, home: &Path, is_planted: &dyn Fn(&Path) -> bool) -> Result<Self, Error> {
        let (folder, files) = (user_folder(home), user_files(home));
        let mut settings = Self::default();
        let mut lists =
            [("core.excludesFile", folder.join("ignore")), ("core.attributesFile", folder.join("attributes"))];
        for path in files {
            let Some(bytes) = content(&path) else { continue };
            let mut config =
                with_includes(bytes, &path, workspace, home).map_err(failed("read the git settings in", &path))?;
            for (key, list) in &mut lists {
                let is_users_own = |source: &Metadata| source.path.as_deref().is_some_and(|path| !is_planted(path));
                if let Ok(named) = config.raw_value_filter(*key, is_users_own) {
                    *list = home.join(super::as_path(named.strip_prefix(b"~/").unwrap_or(&named)));
                }
            }
            let is_plain_rewrite =
                |name: &str, base: &[u8]| name == "url" && base.starts_with(b"http") && !base.contains(&b'@');
            prune(&mut config, |name, sub| !SECTIONS.contains(&name) && !is_plain_rewrite(name, sub), KEYS_LEFT_OUT);
            settings.config.extend(config.to_bstring().iter().chain(b"\n"));
        }
        [settings.excludes, settings.attributes] =
            lists.map(|(_, path)| content(&path).filter(|_| !is_planted(&path)).unwrap_or_default());
        Ok(settings)
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

fn user_folder(home: &Path) -> PathBuf {
    variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("git")
}

pub fn user_files(home: &Path) -> Vec<PathBuf> {
    let usual = || vec![user_folder(home).join("config"), home.join(".gitconfig")];
    let system = variable("GIT_CONFIG_SYSTEM").unwrap_or_else(|| "/etc/gitconfig".into());
    [vec![system], variable("GIT_CONFIG_GLOBAL").map_or_else(usual, |own| vec![own])].concat()
}

/// As for git itself, a file that is missing or behind a dangling link says nothing.
fn content(path: &Path) -> Option<Vec<u8>> {
    path.exists().then(|| read(&resolve(path).ok()?.real, LARGEST_CONFIG).ok())?
}

fn with_includes(bytes: Vec<u8>, path: &Path, workspace: &Workspace, home: &Path) -> std::io::Result<gix_config::File> {
    let git_dir = workspace.repository.as_ref().map(|repository| repository.own.as_path());
    let branch = workspace.repository.as_ref().and_then(Repository::branch);
    let branch_name = branch.as_deref().and_then(|name| gix_object::bstr::BStr::new(name).try_into().ok());
    // For `includeIf "hasconfig:remote.*.url:..."`. These sections do not enter.
    let remotes = workspace.remote_urls().into_iter().filter(|url| !url.contains(['"', '\\', '\n']));
    let remotes: String = remotes.map(|url| format!("\n[remote \"any\"]\nurl = \"{url}\"\n")).collect();
    let mut bytes = [bytes, remotes.into()].concat();
    let includes = includes::Options::follow(
        interpolate::Context { home_dir: Some(home), ..Default::default() },
        includes::conditional::Context { git_dir, branch_name },
    );
    // This drops the comments, where old tokens linger.
    let options = init::Options { includes, lossy: true, ignore_io_errors: false };
    gix_config::File::from_bytes_owned(&mut bytes, Metadata::api().at(path), options)
        .map_err(|cause| std::io::Error::other(format!("{cause}; `git config --list` shows where")))
}
