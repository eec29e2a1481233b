//! A reflog quotes the command that moved its ref, so `git pull https://TOKEN@host` leaves a token in it.
//! A session gets a copy of such a one, and what git does to the copy is carried back.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::logins::without_logins;
use crate::read::read;
use crate::{Error, failed, place};

const MAX_SIZE: u64 = 256 << 20;

/// Each reflog of a git folder that holds a login, with its content less that.
pub fn with_logins(git_folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut found = Vec::new();
    // What cannot be read here cannot be read inside.
    let _ = place::walk(&git_folder.join("logs"), |path, status| {
        if let Some(content) = status.is_file().then(|| read(path, MAX_SIZE).ok()).flatten() {
            let copy = without_logins(&content);
            found.extend((copy != content).then(|| (path.to_owned(), copy)));
        }
        Ok(true)
    });
    found
}

/// Removes from `path` the entries that the session removed from its copy, and adds those that it added.
pub fn carry_back(path: &Path, first: &[u8], last: &[u8]) -> Result<(), Error> {
    let (known, kept): (HashSet<_>, HashSet<_>) = (entries(first).collect(), entries(last).collect());
    let stays = |entry: &&[u8]| {
        let shown = without_logins(entry);
        kept.contains(&shown[..]) || !known.contains(&shown[..])
    };
    let rewrite = || {
        let real = read(path, MAX_SIZE)?;
        let added = entries(last).filter(|entry| !known.contains(entry));
        // In place: a rename would uncover it in every other running session.
        place::emptied(path)?.write_all(&entries(&real).filter(stays).chain(added).collect::<Vec<_>>().concat())
    };
    io::Result::map_err(rewrite(), failed("save the session's entries in", path))
}

fn entries(reflog: &[u8]) -> impl Iterator<Item = &[u8]> {
    reflog.split_inclusive(|&byte| byte == b'\n')
}
