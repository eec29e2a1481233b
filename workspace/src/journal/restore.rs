//! Puts saved entries in place. Each appears whole, by a rename, so a restore that is cut short can simply run again.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::sys::stat::Mode;

use super::file_stamp::identity;
use super::fingerprint::{ContentId, MAX_VERSION};
use super::moved_scratch::{EndTime, MovedScratch};
use super::record::Record;
use super::state::kind;
use super::{Effect, FileKind, Fingerprint, Journal, Saved, SnapshotEntry, State};
use crate::nofollow::{self, EntryHandle};
use crate::{Error, failed};

const DRAFT: &str = ".stockade-restoring";

impl Journal {
    /// Fails, with nothing changed, if saved content is damaged or something stands in the way.
    pub fn check_restorable(changes: &[(PathBuf, SnapshotEntry)]) -> Result<(), Error> {
        for (path, entry) in changes.iter().filter(|(_, entry)| entry.is_some()) {
            Self::check_saved(path, entry)?;
            check_way(path, changes).map_err(failed("restore", path))?;
        }
        Ok(())
    }

    pub fn check_saved(path: &Path, entry: &SnapshotEntry) -> Result<(), Error> {
        entry.as_ref().map_or(Ok(()), Saved::verify).map_err(failed("restore", path))
    }

    /// Saves what `changes` replace, and puts that on the disk along with the plan.
    fn prepare(&mut self, changes: &[(PathBuf, SnapshotEntry)]) -> Result<(), Error> {
        Self::check_restorable(changes)?;
        for (path, entry) in changes {
            self.scope.keep_covered(path);
            let is_planned =
                self.header.role.is_planned() && entry.as_ref().is_none_or(|saved| saved.size <= MAX_VERSION);
            let mut save = || {
                self.save(path, Effect::Replace)?;
                if is_planned {
                    let files = self.files()?;
                    let copy = entry.as_ref().map(|saved| files.content.copy(saved)).transpose()?;
                    files.records.push(&Record::After { path: path.into(), state: State::from(copy) })?;
                }
                io::Result::Ok(())
            };
            save().map_err(failed("save", path))?;
            self.restored.insert(path.clone());
        }
        let open = self.open_folder();
        let is_planned = self.header.role.is_planned();
        let mut sync = || {
            let files = self.files()?;
            is_planned.then(|| files.records.push(&Record::Planned)).transpose()?;
            files.sync()
        };
        if changes.is_empty() { Ok(()) } else { sync().map_err(failed("write the journal", &open)) }
    }

    /// `changes` are sorted. What they replace is saved first. What scratch folders hold cannot be, so it goes only if a
    /// session made it, and nothing has touched it since that `ended`. Returns the folders that should have gone, and
    /// that stay since they hold other work.
    pub fn restore(&mut self, changes: &[(PathBuf, SnapshotEntry)], ended: EndTime) -> Result<Vec<PathBuf>, Error> {
        self.prepare(changes)?;
        let is_folder = |saved: &&Saved| saved.fingerprint.kind == FileKind::Folder;
        let moved_scratch =
            changes.iter().filter_map(|(path, entry)| Some((entry.as_ref().filter(is_folder)?.inode?, path)));
        let moved_scratch = MovedScratch { by_inode: moved_scratch.collect(), ended };
        let mut kept = Vec::new();
        for (path, entry) in changes.iter().rev() {
            kept.extend(
                (!self.clear(path, entry, &moved_scratch).map_err(failed("remove", path))?).then(|| path.clone()),
            );
        }
        let wanted = || changes.iter().filter_map(|(path, entry)| Some((path, entry.as_ref()?)));
        let mut linked = wanted()
            .filter(|(path, saved)| is_same_file(path, saved))
            .filter_map(|(path, saved)| Some((saved.inode?, path.clone())))
            .collect();
        for (path, saved) in wanted() {
            self.make_way(path)
                .and_then(|()| self.files()?.records.heartbeat())
                .and_then(|()| put(saved, path, &mut linked))
                .map_err(failed("restore", path))?;
        }
        // One that cannot go is named to the user.
        kept.retain(|folder| {
            !(moved_scratch.move_back(folder, &self.scope)
                || self.clear(folder, &None, &moved_scratch).unwrap_or(false))
        });
        Ok(kept)
    }

    /// Removes what a rename could not replace. Returns false for a folder that stays.
    fn clear(&mut self, path: &Path, entry: &SnapshotEntry, moved_scratch: &MovedScratch<'_>) -> io::Result<bool> {
        let Some(now) = nofollow::status(path)? else { return Ok(true) };
        if matches!(
            (now.is_dir(), kind(entry)),
            (true, Some(FileKind::Folder)) | (false, Some(FileKind::File | FileKind::Link | FileKind::Pipe))
        ) {
            return Ok(true);
        }
        let is_work = |inner: &PathBuf| {
            self.scope.covers(inner) && !inner.ends_with(DRAFT) && !matches!(Fingerprint::at(inner), Ok(None))
        };
        let holds_work = now.is_dir() && entry.is_none() && nofollow::children(path)?.iter().any(is_work);
        match holds_work || moved_scratch.holds_anothers_scratch(path, &self.scope)? {
            true if entry.is_none() => return Ok(false),
            true => {
                return Err(io::Error::other(
                    "it holds a scratch folder, which cannot be saved, so move that away first",
                ));
            }
            false => {
                nofollow::walk(path, |inner, _| self.save(inner, Effect::Replace).map(|()| self.scope.covers(inner)))?
            }
        }
        nofollow::remove_tree(path).map(|()| true)
    }

    /// Makes any folder above that is missing. If a link or a file is in the way, this fails.
    fn make_way(&mut self, path: &Path) -> io::Result<()> {
        let missing: Vec<_> =
            path.ancestors().skip(1).take_while(|folder| matches!(nofollow::status(folder), Ok(None))).collect();
        for folder in missing.into_iter().rev() {
            self.save(folder, Effect::Make)?;
            EntryHandle::at(folder, |handle| {
                fs::create_dir(handle.path()).and_then(|()| set_owner(&handle.path(), None, handle))
            })?;
        }
        Ok(())
    }
}

fn is_same_file(path: &Path, saved: &Saved) -> bool {
    let is_it = |now: fs::Metadata| {
        now.is_file() && saved.fingerprint.kind == FileKind::File && saved.inode == Some(identity(&now))
    };
    nofollow::status(path).is_ok_and(|now| now.is_some_and(is_it))
}

/// Before anything is changed.
fn check_way(path: &Path, changes: &[(PathBuf, SnapshotEntry)]) -> io::Result<()> {
    for folder in path
        .ancestors()
        .skip(1)
        .take_while(|folder| changes.binary_search_by(|(path, _)| path.as_path().cmp(folder)).is_err())
    {
        match nofollow::status(folder)? {
            Some(status) if status.is_dir() => break,
            Some(_) => {
                return Err(io::Error::other(format!(
                    "{} is now a link or a file, so move that away first",
                    folder.display()
                )));
            }
            None => {}
        }
    }
    Ok(())
}

/// `linked` has a restored name of each file that has several.
fn put(saved: &Saved, path: &Path, linked: &mut HashMap<(u64, u64), PathBuf>) -> io::Result<()> {
    let fingerprint = &saved.fingerprint;
    let now = nofollow::status(path)?;
    let shared = saved.inode.filter(|_| fingerprint.kind == FileKind::File);
    let other_name = shared
        .map(|inode| linked.entry(inode).or_insert_with(|| path.to_owned()).clone())
        .filter(|other| other != path);
    match now {
        Some(now) if now.is_dir() => return nofollow::set_mode(path, fingerprint.mode),
        // Its other names must get the content back too.
        Some(_) if is_same_file(path, saved) => {
            return fill(saved, &nofollow::emptied(path)?).and_then(|()| nofollow::set_mode(path, fingerprint.mode));
        }
        _ => {}
    }
    let draft = path.with_file_name(DRAFT);
    EntryHandle::at(path, |handle| {
        nofollow::remove_tree(&draft)?;
        let at = handle.beside(DRAFT);
        match (fingerprint.kind, &other_name) {
            (_, Some(other)) => EntryHandle::at(other, |other| fs::hard_link(other.path(), &at))?,
            (FileKind::File, _) => fill(saved, &File::options().write(true).create_new(true).mode(0o600).open(&at)?)?,
            (FileKind::Folder, _) => fs::create_dir(&at)?,
            (FileKind::Link, _) => symlink(OsStr::from_bytes(&saved.version()?.bytes.unwrap_or_default()), &at)?,
            (FileKind::Pipe, _) => nix::unistd::mkfifo(&at, Mode::S_IRUSR)?,
        }
        set_owner(&at, saved.owner, handle)?;
        if fingerprint.kind != FileKind::Link {
            nofollow::set_mode(&draft, fingerprint.mode)?;
        }
        // Between two names of one file, a rename does nothing.
        fs::rename(&at, handle.path()).and_then(|()| nofollow::remove_tree(&draft))
    })
    .inspect_err(|_| drop(nofollow::remove_tree(&draft)))
}

/// It gets the present time, so that builds see the change. Only a file too large to hash is known by its old one.
fn fill(saved: &Saved, file: &File) -> io::Result<()> {
    saved.write_out(file)?;
    match saved.fingerprint.content {
        ContentId::Large { modified: (seconds, nanoseconds), .. } => {
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanoseconds as u32))
        }
        _ => Ok(()),
    }
}

/// What root makes would otherwise be root's.
pub fn set_owner(made: &Path, owner: Option<(u32, u32)>, handle: &EntryHandle) -> io::Result<()> {
    if !nix::unistd::geteuid().is_root() {
        return Ok(());
    }
    let (user, group) =
        owner.map_or_else(|| handle.beside(".").metadata().map(|folder| (folder.uid(), folder.gid())), Ok)?;
    lchown(made, Some(user), Some(group))
}
