//! A reflog quotes the command that moved its ref, so `git pull https://TOKEN@host` leaves a token in it.
//! A session gets a copy of such a one, and what git does to the copy is carried back.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gix_object::bstr::ByteSlice;
use nix::sys::statfs::statfs;

use super::cache::{self, Topic};
use crate::logins::without_logins;
use crate::nofollow::read;
use crate::stamp::{Stamp, has_exact_times};
use crate::{Error, failed, nofollow};

const MAX_SIZE: u64 = 256 << 20;

/// These quote a commit's subject, which the session can read anyway.
const OF_COMMITS: &[&str] = &["commit", "rebase", "cherry-pick", "revert", "am:", "WIP on ", "On "];

/// Each reflog of a git folder that holds a login, with its content less that. One that had none is not read again
/// until it changes.
pub fn with_logins(git_folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let folder = git_folder.join("logs");
    let known: BTreeSet<(u64, Stamp)> = cache::get(Topic::CleanReflogs, &folder, b"").unwrap_or_default();
    let mut clean = BTreeSet::new();
    let mut found = Vec::new();
    // What cannot be read here cannot be read inside.
    let _ = nofollow::walk(&folder, |path, status| {
        let stamp = Stamp::of(status).map(|stamp| (status.dev(), stamp));
        if stamp.is_some_and(|stamp| known.contains(&stamp)) {
            clean.extend(stamp);
        } else if let Some(content) = status.is_file().then(|| read(path, MAX_SIZE).ok()).flatten() {
            let copy = content.contains_str("://").then(|| Vec::from_iter(entries(&content).flat_map(shown)));
            match copy.filter(|copy| *copy != content) {
                Some(copy) => found.push((path.to_owned(), copy)),
                None => clean.extend(stamp),
            }
        }
        Ok(true)
    });
    if clean != known && has_exact_times(statfs(&folder)) {
        cache::put(Topic::CleanReflogs, &folder, b"", &clean);
    }
    found
}

/// Removes from `path` the entries that the session removed from its copy, and adds those that it added.
pub fn carry_back(path: &Path, first: &[u8], last: &[u8]) -> Result<(), Error> {
    let (known, kept): (HashSet<_>, HashSet<_>) = (entries(first).collect(), entries(last).collect());
    let stays = |entry: &&[u8]| {
        let shown = shown(entry);
        kept.contains(&shown[..]) || !known.contains(&shown[..])
    };
    let rewrite = || {
        let real = read(path, MAX_SIZE)?;
        let added = entries(last).filter(|entry| !known.contains(entry));
        // In place: a rename would uncover it in every other running session.
        nofollow::emptied(path)?.write_all(&entries(&real).filter(stays).chain(added).collect::<Vec<_>>().concat())
    };
    io::Result::map_err(rewrite(), failed("save the session's entries in", path))
}

fn shown(entry: &[u8]) -> Vec<u8> {
    let message = entry.splitn(2, |&byte| byte == b'\t').nth(1).unwrap_or_default();
    match OF_COMMITS.iter().any(|start| message.starts_with(start.as_bytes())) {
        true => entry.to_vec(),
        false => without_logins(entry),
    }
}

fn entries(reflog: &[u8]) -> impl Iterator<Item = &[u8]> {
    reflog.split_inclusive(|&byte| byte == b'\n')
}
