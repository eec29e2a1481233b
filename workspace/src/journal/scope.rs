//! Which paths a journal covers.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::scratch::Scratch;
use crate::Workspace;
use crate::git::{Repository, as_path};

#[derive(Clone)]
pub struct Scope {
    /// The workspace, and then its git folder if that lies elsewhere.
    pub roots: Vec<PathBuf>,
    pub(super) scratch: Scratch,
}

impl Scope {
    /// Without this, a git folder that lies elsewhere is read only if it names the workspace in turn.
    pub fn admit(&self, workspace: &Workspace) {
        self.scratch.set_top(workspace.repository.clone());
    }

    pub(crate) fn repository_at(&self, work_tree: &Path) -> Option<Repository> {
        self.scratch.repository_at(work_tree)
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
                Some(git) => !self.scratch.holds(git) && !is_passing(),
                None => !self.scratch.holds(relative),
            },
            None => self.is_gits(path) && !is_passing(),
        }
    }

    pub fn is_scratch(&self, folder: &Path) -> bool {
        !self.covers(&folder.join("any"))
    }

    /// What was once saved at `path` stays covered there.
    pub(super) fn keep_covered(&self, path: &Path) {
        self.relative(path).iter().for_each(|relative| self.scratch.exempt(relative));
    }

    pub fn is_gits(&self, path: &Path) -> bool {
        match self.relative(path) {
            Some(relative) => outermost_git(relative).is_some(),
            None => self.roots.iter().any(|root| beneath(path, root).is_some()),
        }
    }

    /// The folder of git's objects that holds `path`.
    pub(super) fn objects_of<'p>(&self, path: &'p Path) -> Option<&'p Path> {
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
    let (bytes, mut end) = (relative.as_os_str().as_bytes(), 0);
    bytes.split(|&byte| byte == b'/').find_map(|name| {
        end += name.len() + 1;
        (name == b".git").then(|| as_path(&bytes[..end - 1]))
    })
}
