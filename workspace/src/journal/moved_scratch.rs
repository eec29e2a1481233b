//! Scratch folders during a restore. What they hold is not saved, so one that was moved is moved back.

use std::collections::HashMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::file_stamp::Time;
use super::file_stamp::identity;
use super::{FileStamp, JournalScope};
use crate::nofollow::{self, EntryHandle};

pub type EndTime = Option<Time>;

pub struct MovedScratch<'a> {
    /// Where each folder was.
    pub by_inode: HashMap<(u64, u64), &'a PathBuf>,
    /// What is older may go.
    pub ended: EndTime,
}

impl MovedScratch<'_> {
    /// Whether `top` is, or holds, a scratch folder with something in it that the session did not make there.
    pub fn holds_anothers_scratch(&self, top: &Path, scope: &JournalScope) -> io::Result<bool> {
        let mut found = false;
        nofollow::walk(top, |path, status| {
            found |= match scope.covers(path) || scope.is_gits(path) {
                true => status.is_dir() && scope.is_scratch(path) && self.original_path(path, status).is_some(),
                false => !status.is_dir() && self.ended.is_none_or(|ended| FileStamp::of(status).time() > ended),
            };
            Ok(!found)
        })?;
        Ok(found)
    }

    /// Its old place must by now be an empty folder.
    pub fn move_back(&self, folder: &Path, scope: &JournalScope) -> bool {
        let original_path = nofollow::status(folder)
            .ok()
            .flatten()
            .filter(|_| scope.is_scratch(folder))
            .and_then(|status| self.original_path(folder, &status));
        original_path.is_some_and(|original_path| {
            EntryHandle::at(folder, |from| EntryHandle::at(original_path, |to| fs::rename(from.path(), to.path())))
                .is_ok()
        })
    }

    fn original_path(&self, folder: &Path, status: &Metadata) -> Option<&PathBuf> {
        self.by_inode.get(&identity(status)).copied().filter(|original_path| *original_path != folder)
    }
}
