//! Finds the other names of a file. That takes a walk of the workspace, so it waits until such a file changes.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::JournalScope;
use super::file_stamp::identity;
use crate::nofollow;

#[derive(Default)]
pub struct HardLinks(Option<HashMap<(u64, u64), Vec<PathBuf>>>);

impl HardLinks {
    /// `path` is one of them.
    pub fn names(&mut self, inode: (u64, u64), path: &Path, scope: &JournalScope) -> Vec<PathBuf> {
        let names = self.0.get_or_insert_with(|| search(scope)).entry(inode).or_default();
        names.retain(|name| {
            name != path && nofollow::status(name).is_ok_and(|now| now.is_some_and(|now| identity(&now) == inode))
        });
        names.push(path.to_owned());
        names.sort();
        names.dedup();
        names.clone()
    }

    /// The file at `path` is about to get another name.
    pub fn expect(&mut self, inode: (u64, u64), names: [&Path; 2]) {
        if let Some(known) = &mut self.0 {
            known.entry(inode).or_default().extend(names.map(Path::to_owned));
        }
    }
}

fn search(scope: &JournalScope) -> HashMap<(u64, u64), Vec<PathBuf>> {
    let mut names: HashMap<_, Vec<_>> = HashMap::new();
    // A folder that cannot be read only ends the search early.
    let _ = nofollow::walk(scope.root(), |path, status| {
        if status.is_file() && status.nlink() > 1 {
            names.entry(identity(status)).or_default().push(path.to_owned());
        }
        Ok(status.is_dir() && !scope.is_gits(path) && !scope.is_scratch(path))
    });
    names
}
