//! Finds the workspace: the enclosing git work tree, or else the current folder.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use profiles::Patterns;

use crate::git::GitRepository;
use crate::git::config::user_files;

#[derive(Clone)]
pub struct Workspace {
    pub root: PathBuf,
    pub(crate) repository: Option<GitRepository>,
}

impl Workspace {
    /// Both paths are real. A repository of dotfiles at the home, or above it, does not count.
    pub fn enclosing(directory: &Path, home: &Path) -> Self {
        let owner = |path: &Path| path.symlink_metadata().ok().map(|status| status.uid());
        // Anyone can make /tmp/.git.
        let is_ours = |folder: &&Path| owner(&folder.join(".git")).is_some_and(|uid| Some(uid) == owner(folder));
        let candidates = directory.ancestors().take_while(|folder| !home.starts_with(folder));
        let repository = candidates.filter(is_ours).filter_map(GitRepository::at).find(GitRepository::has_head);
        Self { root: repository.as_ref().map_or(directory, |found| &found.work_tree).to_owned(), repository }
    }

    /// Lets the host read those of the repository's git folders that the session can read too, and no others.
    pub fn admit(&mut self, is_granted: impl Fn(&Path) -> bool, secret: &Patterns) {
        let Some(repository) = &mut self.repository else { return };
        let is_readable = |folder: &Path| match folder.strip_prefix(&self.root) {
            Ok(inside) => !secret.reaches(inside, true),
            Err(_) => is_granted(folder),
        };
        if repository.is_foreign || repository.common.starts_with(&self.root) {
            repository.is_foreign = !is_readable(&repository.common);
        }
        let alternates = repository.unless_foreign().map(GitRepository::alternates).unwrap_or_default();
        repository.granted_alternates = alternates.into_iter().filter(|folder| is_readable(folder)).collect();
    }

    pub fn branch(&self) -> Option<String> {
        self.repository.as_ref()?.branch()
    }

    pub fn remote_urls(&self) -> Vec<String> {
        self.repository.iter().flat_map(GitRepository::remote_urls).collect()
    }

    /// Each place that a push to one of its remotes could go, with and without the user's `insteadOf`.
    /// `is_diverted` tells a file that a sandbox could have aimed elsewhere, which is not read.
    pub fn push_urls(&self, home: &Path, is_diverted: impl Fn(&Path) -> bool) -> Vec<String> {
        let files = || Vec::from_iter(user_files(home).into_iter().filter(|file| !is_diverted(file)));
        self.repository.iter().flat_map(|repository| repository.push_urls(&files())).collect()
    }

    /// What all work trees of its repository share, and by which the user knows that.
    pub fn main_work_tree(&self) -> &Path {
        let linked = self.repository.as_ref().filter(|found| found.own != found.common && found.names_its_work_tree());
        linked.map_or(&self.root, |found| {
            found.common.parent().filter(|_| found.common.ends_with(".git")).unwrap_or(&found.common)
        })
    }

    /// The other work trees of its repository, the main one first. Each and the repository name one another.
    pub fn siblings(&self) -> Vec<PathBuf> {
        let is_plain = self.repository.as_ref().is_some_and(|found| found.common == self.root.join(".git"));
        let is_member = is_plain || self.main_work_tree() != self.root;
        let linked = self.repository.iter().filter(|_| is_member).flat_map(GitRepository::linked_entries);
        let all = [self.main_work_tree().to_owned()]
            .into_iter()
            .chain(linked.filter_map(|entry| Some(entry.parent()?.to_owned())));
        all.filter(|other| *other != self.root).collect()
    }

    /// The `.git` file of each other work tree of its repository.
    pub fn other_work_trees(&self) -> Vec<PathBuf> {
        self.repository
            .iter()
            .flat_map(GitRepository::linked_entries)
            .filter(|entry| !entry.starts_with(&self.root))
            .collect()
    }

    /// Where its repository says that its linked worktrees are. A session could have said so, so open none of them.
    pub fn listed_work_trees(&self) -> Vec<PathBuf> {
        self.repository.iter().flat_map(GitRepository::listed_work_trees).collect()
    }

    /// Folders elsewhere that its repository says that it needs, each with whether git writes there.
    /// A session could have said so, which is why they are not granted.
    pub fn borrowed_git_folders(&self) -> Vec<(PathBuf, bool)> {
        let Some(repository) = &self.repository else { return Vec::new() };
        let own = self.outside_git_folder().is_none().then(|| (repository.common.clone(), true));
        let folders = own.into_iter().chain(repository.alternates().into_iter().map(|folder| (folder, false)));
        folders.filter(|(folder, _)| !folder.starts_with(&self.root)).collect()
    }

    /// The git folder of a linked worktree or a submodule, if it lies elsewhere and names this workspace in turn.
    pub fn outside_git_folder(&self) -> Option<&Path> {
        let repository = self.repository.as_ref()?;
        (!repository.common.starts_with(&self.root) && repository.names_its_work_tree()).then_some(&repository.common)
    }
}
