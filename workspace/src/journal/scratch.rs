//! Which folders are scratch: those that the profile names, unless git tracks something in them.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use profiles::Patterns;

use crate::git::{Repository, as_path};

#[derive(Clone)]
pub struct Scratch {
    root: PathBuf,
    patterns: Patterns,
    known: Arc<Mutex<Known>>,
}

/// An index is read when it is first needed, and not at the start.
#[derive(Default)]
struct Known {
    /// The workspace's, as the session's grants have admitted it.
    top: Option<Repository>,
    is_scratch: HashMap<PathBuf, bool>,
    indexes: HashMap<PathBuf, Option<gix_index::State>>,
}

impl Scratch {
    pub fn new(root: PathBuf, patterns: Patterns) -> Self {
        Self { root, patterns, known: Arc::default() }
    }

    pub fn set_top(&self, top: Option<Repository>) {
        self.known.lock().unwrap_or_else(PoisonError::into_inner).top = top;
    }

    pub fn repository_at(&self, work_tree: &Path) -> Option<Repository> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner).repository_at(work_tree)
    }

    /// `path` is from the top of the workspace, as for `exempt`.
    pub fn holds(&self, path: &Path) -> bool {
        self.patterns.holders(path).any(|folder| {
            let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
            known.is_scratch.get(folder).copied().unwrap_or_else(|| {
                let is_scratch = known.tracks_within(&self.root, folder).is_none();
                *known.is_scratch.entry(folder.to_owned()).or_insert(is_scratch)
            })
        })
    }

    /// Whether the top repository has a folder with the name of this one, and this one is new.
    pub fn tracks_a_namesake(&self, folder: &Path) -> bool {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let has_it = |index: &gix_index::State| {
            index.entries().iter().any(|entry| {
                self.patterns.holders(as_path(entry.path(index))).any(|own| own.file_name() == folder.file_name())
            })
        };
        !folder.exists() && known.index(&self.root, Path::new("")).is_some_and(has_it)
    }

    /// Whatever the index says, no folder above `path` is scratch.
    pub fn exempt(&self, path: &Path) {
        let folders = self.patterns.holders(path).map(|folder| (folder.to_owned(), false));
        self.known.lock().unwrap_or_else(PoisonError::into_inner).is_scratch.extend(folders);
    }
}

impl Known {
    fn index(&mut self, root: &Path, top: &Path) -> Option<&gix_index::State> {
        if !self.indexes.contains_key(top) {
            let index = self.repository_at(&root.join(top)).and_then(|repository| repository.index());
            self.indexes.insert(top.to_owned(), index);
        }
        self.indexes.get(top)?.as_ref()
    }

    fn repository_at(&self, work_tree: &Path) -> Option<Repository> {
        self.top.clone().filter(|top| top.work_tree == work_tree).or_else(|| Repository::at(work_tree))
    }

    fn tracks_within(&mut self, root: &Path, folder: &Path) -> Option<()> {
        let top = folder.ancestors().skip(1).find(|above| root.join(above).join(".git").exists())?;
        let index = self.index(root, top)?;
        let start = [folder.strip_prefix(top).ok()?.as_os_str().as_bytes(), b"/"].concat();
        index.prefixed_entries(start.as_slice().into()).map(drop)
    }
}
