//! Sorts the changes to a git folder: those that change a value, those that pass, and those saved as any file's.
//!
//! Git changes a ref or the index by writing `NAME.lock` and renaming that. What goes round its locks, as `rm -rf .git`
//! does, is saved file by file. So is all of a repository that the session has made or moved.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_object::bstr::ByteSlice;

use super::Journal;
use super::record::Record;
use crate::git::as_path;
use crate::git::refs::TABLE_LIST;
use crate::git::values::{GitChange, HEAD, is_ref_name};
use crate::nofollow;

/// Git writes these anew whenever it needs them.
#[rustfmt::skip]
const NOTES: &[&str] = &[
    "AUTO_MERGE", "COMMIT_EDITMSG", "FETCH_HEAD", "ORIG_HEAD", "TAG_EDITMSG", "gc.", "index.stash.", "info/refs",
    "next-index-", "packed-refs.new", "rr-cache",
];
const PACK_FILES: &[&str] = &["idx", "mtimes", "pack", "promisor", "rev"];

#[derive(Clone, Copy, PartialEq)]
pub enum GitFileChange<'a> {
    Make,
    MakeFolder,
    Write,
    Remove,
    RenameFrom(&'a Path),
}

fn lock_of(path: &Path) -> PathBuf {
    path.with_added_extension("lock")
}

/// `name` is from the top of its git folder.
fn is_object(name: &[u8]) -> bool {
    let is_hex = |part: &[u8]| part.iter().all(u8::is_ascii_hexdigit);
    match name.split_str("/").collect::<Vec<_>>()[..] {
        [b"objects", b"pack", file] => {
            file.starts_with(b"pack-") && PACK_FILES.iter().any(|kind| file.ends_with_str(kind))
        }
        [b"objects", start, rest] => start.len() == 2 && is_hex(start) && is_hex(rest),
        _ => false,
    }
}

fn is_passing(name: &[u8]) -> bool {
    let is_of_objects = name.starts_with(b"objects/") && !is_object(name) && name != b"objects/info/alternates";
    is_of_objects || name.ends_with(b".lock") || NOTES.iter().any(|note| name.starts_with_str(note))
}

impl Journal {
    /// Call this before a file of a git folder changes. Returns false if that must be saved as any file's change is.
    pub fn save_in_git(&mut self, path: &Path, change: GitFileChange<'_>) -> io::Result<bool> {
        let Some(folder) = self.scope.git_folder_of(path).filter(|folder| self.is_kept_by_value(folder)) else {
            return Ok(false);
        };
        let name_of =
            |path: &Path| path.strip_prefix(folder).map_or(Vec::new(), |name| name.as_os_str().as_bytes().to_vec());
        let name = &name_of(path)[..];
        let released = match change {
            GitFileChange::RenameFrom(source) => Some(source),
            GitFileChange::Remove => Some(path),
            GitFileChange::Make | GitFileChange::MakeFolder | GitFileChange::Write => None,
        };
        if name.ends_with(b".lock") && change == GitFileChange::Make {
            return self.take_lock(folder, path, name == b"refs/stash.lock").map(|()| true);
        }
        let is_locked = |name: &[u8]| self.git.locks.contains_key(&lock_of(&folder.join(as_path(name))));
        let is_handled = match change {
            GitFileChange::RenameFrom(draft)
                if draft == lock_of(path) || (name == b"packed-refs" && is_locked(name)) =>
            {
                name.starts_with(b"logs/") || is_passing(name) || self.commit_value(folder, name, Some(draft))?
            }
            GitFileChange::RenameFrom(source) => {
                let both = [name, &name_of(source)];
                let is_draft = is_passing(both[1]) && !source.is_dir() && (is_passing(name) || is_object(name));
                is_draft
                    || [b"logs/", &b"reftable/"[..]].iter().any(|top| both.iter().all(|name| name.starts_with(top)))
            }
            _ if is_passing(name) => true,
            GitFileChange::MakeFolder => name == b"logs" || is_in_a_list(name),
            GitFileChange::Make => is_object(name) || (is_in_a_list(name) && !name.starts_with(b"refs/")),
            GitFileChange::Write => {
                name.starts_with(b"logs/") || (name.starts_with(b"reftable/") && !is_listed(folder, name))
            }
            GitFileChange::Remove if path.is_dir() => is_in_a_list(name),
            GitFileChange::Remove => match name.strip_prefix(b"logs/") {
                Some(logged) => is_locked(logged),
                None if name.starts_with(b"reftable/") => !is_listed(folder, name),
                None => is_locked(name) && self.commit_value(folder, name, None)?,
            },
        };
        if is_handled && is_object(name) && !nofollow::is_there(path) {
            self.first.entry(path.to_owned()).or_insert(None);
            self.files()?.records.push(&Record::Object(path.into()))?;
        }
        if let Some(lock) = released.filter(|lock| self.git.locks.contains_key(*lock)) {
            self.release_lock(folder, lock)?;
        }
        Ok(is_handled)
    }

    /// Returns false unless it is a value, and one that can be read.
    fn commit_value(&mut self, folder: &Path, name: &[u8], draft: Option<&Path>) -> io::Result<bool> {
        let is_shared = name != b"index" && name != HEAD;
        let owner = if is_shared { self.scope.sharer_of(folder) } else { folder }.to_owned();
        let Some(reader) = self.value_reader(&owner) else { return Ok(false) };
        let changes = match (name, draft) {
            (b"index", Some(draft)) => reader.of_index(draft),
            (b"packed-refs", Some(draft)) => reader.of_packed(draft),
            (_, Some(draft)) if name == TABLE_LIST.as_bytes() => reader.of_tables(folder, draft),
            _ if is_ref_name(name) => reader.of_loose(name, draft),
            _ => return Ok(false),
        };
        changes.map_or(Ok(false), |changes| self.record_git(&owner, changes).map(|()| true))
    }

    fn take_lock(&mut self, folder: &Path, lock: &Path, is_of_the_stash: bool) -> io::Result<()> {
        // Git changes the stash's list in place, but only under this lock.
        if is_of_the_stash && let Some(reader) = self.value_reader(folder) {
            let stashes = reader.stashes()?;
            self.git.locked_stashes.insert(lock.to_owned(), stashes);
        }
        let time = self.now();
        self.git.locks.insert(lock.to_owned(), time);
        self.files()?.records.write(&Record::Lock { path: lock.into(), time, is_held: true })
    }

    fn release_lock(&mut self, folder: &Path, lock: &Path) -> io::Result<()> {
        let owner = self.scope.sharer_of(folder).to_owned();
        if let Some(old) = self.git.locked_stashes.remove(lock)
            && let Some(new) =
                self.value_reader(&owner).map(|reader| reader.stashes()).transpose()?.filter(|new| *new != old)
        {
            self.record_git(&owner, vec![GitChange::Stash { old, new }])?;
        }
        let time = self.git.locks.remove(lock).unwrap_or_default();
        self.files()?.records.write(&Record::Lock { path: lock.into(), time, is_held: false })
    }

    fn is_kept_by_value(&mut self, folder: &Path) -> bool {
        let is_as_it_was = !self.has_made(folder) && !self.first.contains_key(&folder.join("HEAD"));
        is_as_it_was && self.scope.covers(folder) && self.value_reader(folder).is_some()
    }
}

/// Git makes and removes the folders of these as it needs them.
fn is_in_a_list(name: &[u8]) -> bool {
    ["refs/", "logs/", "reftable/"].iter().any(|top| name.starts_with_str(top))
}

/// Whether the repository's refs rest on this file.
fn is_listed(folder: &Path, name: &[u8]) -> bool {
    let list = nofollow::read(&folder.join(TABLE_LIST), 1 << 20).unwrap_or_default();
    name == TABLE_LIST.as_bytes() || list.lines().any(|table| name.strip_prefix(b"reftable/") == Some(table))
}
