//! Finds the other names of a file. That takes a walk of the workspace, so it waits until such a file changes.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::JournalScope;
use super::snapshot::identity;
use crate::nofollow;

#[derive(Default)]
pub struct HardLinks(Option<HashMap<(u64, u64), Vec<PathBuf>>>);

impl HardLinks {
    /// Each is given once.
    pub fn take_names(&mut self, inode: (u64, u64), scope: &JournalScope) -> Vec<PathBuf> {
        self.0.get_or_insert_with(|| search(scope)).remove(&inode).unwrap_or_default()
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
