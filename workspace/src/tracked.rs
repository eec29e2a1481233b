//! Tells which secret-looking files git tracks. Those stay visible, since git holds them anyway.
//!
//! A sandbox can write the index, and so could enter a masked file in it to have the next session show it.
//! An entry therefore counts only if it was there before the first session, or once held the hash of the
//! file's real content, which a sandbox that cannot read the file cannot know.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use profiles::Patterns;
use serde::{Deserialize, Serialize};

use crate::git::reader::protocol::IndexEntry;
use crate::git::{GitRepository, as_path};
use crate::nofollow::{read, within};
use crate::{Error, failed, stored};

const VERSION: u32 = 2;
const MAX_HASHED: u64 = 16 << 20;

#[derive(PartialEq, Serialize, Deserialize)]
struct Proven {
    version: u32,
    tracked: BTreeSet<String>,
}

/// A memory of version 1 was written before these names were secret, and so has no proof for them. Nor does it need
/// any: the sessions before it could read those files.
#[rustfmt::skip]
const SECRET_SINCE_VERSION_2: &[&str] = &[
    "*.env", ".env~", "*.p8", ".my.cnf", ".npmrc", ".npmrc~", ".npmrc.bak", ".yarnrc.yml", "auth.json", ".s3cfg", ".boto",
    ".dockercfg", "**/.docker/config.json", "kubeconfig", "kubeconfig.y*ml", "*.kubeconfig", "credentials.json",
    "application_default_credentials.json", "client_secret*.json", "gha-creds-*.json", "*service[-_]account.json",
    "service[-_]account[-_]key*.json", "serviceAccountKey.json", "*-firebase-adminsdk-*.json", "*.tfstate.*.backup",
    "**/.terraform/terraform.tfstate", "credentials.tfrc.json",
];

/// The candidates that an index names.
#[derive(Default)]
pub struct Indexed {
    pub tracked: Vec<PathBuf>,
    pub unproven: Vec<PathBuf>,
    /// The indexes that the git reader failed on.
    pub failures: Vec<Error>,
}

/// Takes the tracked files out of `secrets`. `state_path` is a file outside the walls.
pub fn keep_untracked(
    secrets: &mut Vec<PathBuf>,
    repositories: &[GitRepository],
    (root, patterns): (&Path, &Patterns),
    state_path: &Path,
) -> Result<Indexed, Error> {
    let empty = || Proven { version: VERSION, tracked: BTreeSet::new() };
    let earlier: Option<Proven> = match std::fs::read(state_path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        // If it is damaged, every entry needs its proof again.
        bytes => serde_json::from_slice(&bytes.map_err(failed("read", state_path))?).ok().or_else(|| Some(empty())),
    };
    let secret_before = earlier.as_ref().filter(|earlier| earlier.version == 1).map(|_| {
        let mut texts = patterns.texts();
        texts.retain(|text| !SECRET_SINCE_VERSION_2.contains(&text.as_str()));
        Patterns::from_texts(&texts)
    });
    let was_readable = |path: &Path| {
        let known = secret_before.as_ref().zip(path.strip_prefix(root).ok());
        known.is_some_and(|(before, path)| patterns.reaches(path, false) && !before.reaches(path, false))
    };
    let mut proven = empty();
    let mut indexed = Indexed::default();
    for repository in repositories {
        let names = secrets.iter().filter_map(|path| path.strip_prefix(&repository.work_tree).ok());
        let mut names: Vec<_> = names.map(|name| name.as_os_str().as_bytes().to_vec()).collect();
        if names.is_empty() {
            continue;
        }
        names.sort();
        // With no readable index, nothing counts as tracked.
        let index = repository.index(Some(names)).map_err(failed("read the index in", &repository.own));
        let index = index.map_err(|error| indexed.failures.push(error)).unwrap_or_default();
        let mut is_tracked = |path: &Path, entry: &IndexEntry| {
            let name = path.to_string_lossy().into_owned();
            let is_known = earlier.as_ref().is_none_or(|earlier| earlier.tracked.contains(&name));
            let counts = is_known || was_readable(path) || has_content(path, entry);
            (if counts { &mut indexed.tracked } else { &mut indexed.unproven }).push(path.to_owned());
            proven.tracked.extend(counts.then_some(name));
            counts
        };
        let mut inside_folders = Vec::new();
        secrets.retain(|path| {
            let Ok(relative) = path.strip_prefix(&repository.work_tree) else { return true };
            let name = relative.as_os_str().as_bytes();
            if let Some(entry) = index.entry(name) {
                return !is_tracked(path, entry);
            }
            // A secret folder that holds tracked files is masked piece by piece.
            let paths = index
                .beneath(name)
                .filter_map(|entry| Some((within(&repository.work_tree, as_path(&entry.name))?, entry)));
            let visible: Vec<_> = paths.filter(|(path, entry)| is_tracked(path, entry)).map(|(path, _)| path).collect();
            if !visible.is_empty() {
                all_but(path, &visible, &mut inside_folders);
            }
            visible.is_empty()
        });
        secrets.append(&mut inside_folders);
    }
    if indexed.failures.is_empty() && earlier.as_ref() != Some(&proven) {
        let bytes = serde_json::to_vec(&proven).map_err(failed("write", state_path))?;
        stored::save(state_path, &bytes).map_err(failed("write", state_path))?;
    }
    Ok(indexed)
}

fn all_but(folder: &Path, visible: &[PathBuf], masked: &mut Vec<PathBuf>) {
    let Ok(entries) = std::fs::read_dir(folder) else { return masked.push(folder.to_owned()) };
    for path in entries.flatten().map(|entry| entry.path()).filter(|path| !visible.contains(path)) {
        if !path.is_symlink() && visible.iter().any(|file| file.starts_with(&path)) {
            all_but(&path, visible, masked);
        } else {
            masked.push(path);
        }
    }
}

fn has_content(path: &Path, entry: &IndexEntry) -> bool {
    read(path, MAX_HASHED).is_ok_and(|bytes| entry.has_content(&bytes))
}
