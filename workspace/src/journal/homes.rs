//! Scratch folders during a restore. What they hold is not saved, so one that was moved is moved back.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Scope;
use super::snapshot::identity;
use crate::place::{self, Place};

pub type Moment = Option<(i64, i64)>;

pub struct Homes<'a> {
    /// Where each folder was.
    pub by_inode: HashMap<(u64, u64), &'a PathBuf>,
    /// What is older may go.
    pub ended: Moment,
}

impl Homes<'_> {
    /// Whether `top` is, or holds, a scratch folder with something in it that the session did not make there.
    pub fn holds_anothers_scratch(&self, top: &Path, scope: &Scope) -> io::Result<bool> {
        let mut found = false;
        place::walk(top, |path, status| {
            found |= match scope.covers(path) || scope.is_gits(path) {
                true => status.is_dir() && scope.is_scratch(path) && self.home(path, status).is_some(),
                false => {
                    !status.is_dir() && self.ended.is_none_or(|ended| (status.ctime(), status.ctime_nsec()) > ended)
                }
            };
            Ok(!found)
        })?;
        Ok(found)
    }

    /// Its old place must by now be an empty folder.
    pub fn move_back(&self, folder: &Path, scope: &Scope) -> bool {
        let home = place::status(folder)
            .ok()
            .flatten()
            .filter(|_| scope.is_scratch(folder))
            .and_then(|status| self.home(folder, &status));
        home.is_some_and(|home| {
            Place::at(folder, |from| Place::at(home, |to| fs::rename(from.path(), to.path()))).is_ok()
        })
    }

    fn home(&self, folder: &Path, status: &Metadata) -> Option<&PathBuf> {
        self.by_inode.get(&identity(status)).copied().filter(|home| *home != folder)
    }
}
