//! Which paths a journal covers: the workspace and its git folder, less the contents of scratch folders.
//!
//! A folder is scratch if the profile names it, such as `node_modules/`, and git ignores it and tracks nothing in it.
//! Where there is no repository, its name is enough.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use profiles::Patterns;

use crate::git::ignore::is_ignored;
use crate::git::index::Index;
use crate::git::{GitRepository, as_path};
use crate::{Workspace, lock};

#[derive(Clone)]
pub struct JournalScope {
    /// The workspace, and then its git folder if that lies elsewhere.
    pub roots: Vec<PathBuf>,
    /// The workspace's, as the session's grants have admitted it.
    repository: Arc<OnceLock<GitRepository>>,
    scratch: Patterns,
    user_excludes: Arc<OnceLock<Vec<u8>>>,
    /// By the folder's path from the top of the workspace.
    is_scratch: Arc<Mutex<HashMap<PathBuf, bool>>>,
    /// By work tree. Each is read when it is first needed, and is `None` if the git reader failed.
    indexes: Arc<Mutex<HashMap<PathBuf, Option<Index>>>>,
}

impl JournalScope {
    pub(super) fn new(roots: Vec<PathBuf>, scratch: Patterns) -> Self {
        Self {
            roots,
            repository: Arc::default(),
            scratch,
            user_excludes: Arc::default(),
            is_scratch: Arc::default(),
            indexes: Arc::default(),
        }
    }

    /// Without this, a git folder that lies elsewhere is read only if it names the workspace in turn.
    pub fn admit(&self, workspace: &Workspace) {
        if let Some(repository) = &workspace.repository {
            self.repository.get_or_init(|| repository.clone());
        }
    }

    pub(crate) fn repository_at(&self, work_tree: &Path) -> Option<GitRepository> {
        self.repository.get().filter(|top| top.work_tree == work_tree).cloned().or_else(|| GitRepository::at(work_tree))
    }

    pub(crate) fn root(&self) -> &Path {
        self.roots.first().map_or(Path::new(""), PathBuf::as_path)
    }

    /// From the top of the workspace.
    pub fn relative<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        beneath(path, self.roots.first()?)
    }

    /// A scratch folder is covered, and what it holds is not. Nor are git's passing files.
    pub fn covers(&self, path: &Path) -> bool {
        let is_passing = || path.ends_with("FETCH_HEAD") || path.extension().is_some_and(|kind| kind == "lock");
        match self.relative(path) {
            Some(relative) => match outermost_git(relative) {
                Some(git) => !self.is_in_scratch(git) && !is_passing(),
                None => !self.is_in_scratch(relative),
            },
            None => self.is_gits(path) && !is_passing(),
        }
    }

    pub fn is_scratch(&self, folder: &Path) -> bool {
        !self.covers(&folder.join("any"))
    }

    /// What was once saved at `path` stays covered there.
    pub(crate) fn keep_covered(&self, path: &Path) {
        if let Some(relative) = self.relative(path) {
            lock(&self.is_scratch).extend(self.scratch.holders(relative).map(|folder| (folder.to_owned(), false)));
        }
    }

    fn is_in_scratch(&self, relative: &Path) -> bool {
        self.scratch.holders(relative).any(|folder| {
            let mut known = lock(&self.is_scratch);
            known.get(folder).copied().unwrap_or_else(|| {
                *known.entry(folder.to_owned()).or_insert(self.is_of_no_use_to_git(&self.root().join(folder)))
            })
        })
    }

    /// What git ignores may have changed.
    pub(super) fn forget_scratch(&self) {
        lock(&self.is_scratch).retain(|_, is_scratch| !*is_scratch);
    }

    /// The innermost work tree within the workspace that holds `path`.
    pub(crate) fn work_tree_above<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let mut above = path.ancestors().skip(1).take_while(|above| above.starts_with(self.root()));
        above.find(|above| above.join(".git").exists())
    }

    fn is_of_no_use_to_git(&self, folder: &Path) -> bool {
        let Some(top) = self.work_tree_above(folder) else { return true };
        let name = beneath(folder, top).unwrap_or(folder).as_os_str().as_bytes();
        let own_list =
            self.repository_at(top).filter(|found| !found.is_foreign).map(|found| found.common.join("info/exclude"));
        is_ignored(folder, top, own_list, self.user_excludes.get().map_or(&[], Vec::as_slice))
            && !self.index_shows(top, |index| index.beneath(name).next().is_some())
    }

    /// What the user's own git settings ignore in every repository.
    pub fn admit_excludes(&self, excludes: Vec<u8>) {
        self.user_excludes.get_or_init(|| excludes);
    }

    /// The repository that has this git folder. What all work trees share is the workspace's own.
    pub(crate) fn repository_of(&self, folder: &Path) -> GitRepository {
        let top = self.repository.get().filter(|top| top.own == folder);
        top.cloned().unwrap_or_else(|| GitRepository::of_git_folder(folder))
    }

    /// The folder under which changes to what all work trees of `common` share are recorded.
    pub(super) fn sharer_of<'p>(&'p self, common: &'p Path) -> &'p Path {
        self.repository.get().filter(|top| top.common == common).map_or(common, |top| &top.own)
    }

    /// The innermost folder above `path` that has a HEAD of its own.
    pub(crate) fn git_folder_of<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let above = || path.ancestors().skip(1);
        let outer =
            above().find(|folder| folder.ends_with(".git") || self.roots.iter().skip(1).any(|root| root == folder))?;
        let rest = beneath(path, outer).filter(|_| self.is_gits(outer))?;
        let is_inner = |folder: &&Path| {
            folder.join("HEAD").is_file() && (folder.join("objects").is_dir() || folder.join("commondir").is_file())
        };
        let may_be_inner = rest.starts_with("modules") || rest.starts_with("worktrees");
        Some(above().take_while(|folder| may_be_inner && *folder != outer).find(is_inner).unwrap_or(outer))
    }

    /// Whether the top repository has a folder with the name of this one, and this one is new.
    pub(super) fn tracks_a_namesake(&self, folder: &Path) -> bool {
        let is_in_one =
            |name: &[u8]| self.scratch.holders(as_path(name)).any(|own| own.file_name() == folder.file_name());
        !folder.exists()
            && self.index_shows(self.root(), |index| index.entries().iter().any(|entry| is_in_one(&entry.name)))
    }

    /// Whether it lies in the workspace's own work tree, and git tracks nothing at it or beneath it.
    pub fn is_untracked(&self, path: &Path) -> bool {
        let is_of_another = self.is_gits(path) || self.work_tree_above(path).is_some_and(|top| top != self.root());
        let name = self.relative(path).filter(|_| !is_of_another).map(|name| name.as_os_str().as_bytes());
        name.is_some_and(|name| {
            !self.index_shows(self.root(), |index| index.entry(name).is_some() || index.beneath(name).next().is_some())
        })
    }

    /// True if the git reader failed, so that more is saved and not less.
    fn index_shows(&self, work_tree: &Path, test: impl FnOnce(&Index) -> bool) -> bool {
        let read = || self.repository_at(work_tree).map_or(Ok(Index::default()), |found| found.index(None)).ok();
        lock(&self.indexes).entry(work_tree.to_owned()).or_insert_with(read).as_ref().is_none_or(test)
    }

    pub fn is_gits(&self, path: &Path) -> bool {
        match self.relative(path) {
            Some(relative) => outermost_git(relative).is_some(),
            None => self.roots.iter().any(|root| beneath(path, root).is_some()),
        }
    }

    /// The folder of git's objects that holds `path`.
    pub(crate) fn objects_of<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        if !self.is_gits(path) {
            return None;
        }
        let is_objects = |above: &&Path| {
            above.ends_with("objects") && self.is_gits(above) && !above.iter().any(|name| name == "refs")
        };
        path.ancestors().skip(1).find(is_objects)
    }
}

/// `Path::strip_prefix` for real paths, at a fraction of its cost. The session waits for several at each change.
pub fn beneath<'p>(path: &'p Path, top: &Path) -> Option<&'p Path> {
    let rest = path.as_os_str().as_bytes().strip_prefix(top.as_os_str().as_bytes())?;
    rest.strip_prefix(b"/").or(rest.is_empty().then_some(rest)).map(as_path)
}

fn outermost_git(relative: &Path) -> Option<&Path> {
    let bytes = relative.as_os_str().as_bytes();
    let mut end = 0;
    bytes.split(|&byte| byte == b'/').find_map(|name| {
        end += name.len() + 1;
        (name == b".git").then(|| as_path(&bytes[..end - 1]))
    })
}
