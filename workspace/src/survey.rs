//! One walk of the workspace, to find what must be masked or sealed.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use profiles::Files;

use crate::git::Repository;
use crate::tracked::keep_untracked;
use crate::{Error, Workspace, failed, resolve};

#[derive(Default)]
pub struct Survey {
    /// Real paths.
    pub secret: Vec<PathBuf>,
    /// As named: each may be absent, or pass through links.
    pub sealed: Vec<PathBuf>,
}

impl Survey {
    /// `memory` is a file outside the walls that lasts from one session in this workspace to the next.
    pub fn of(workspace: &Workspace, classes: &Files, home: &Path, memory: &Path) -> Result<Self, Error> {
        let mut walk = Walk { root: &workspace.root, classes, survey: Self::default(), repositories: Vec::new() };
        let mut pending = vec![PathBuf::new()];
        while let Some(folder) = pending.pop() {
            let path = workspace.root.join(&folder);
            match walk.visit(&folder, &mut pending) {
                Ok(()) => {}
                Err(error) if folder.as_os_str().is_empty() => {
                    return Err(failed("search the workspace", &path)(error));
                }
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                // A session could close a folder, and open it again once the next search has passed it by.
                Err(_) => walk.survey.secret.push(path),
            }
        }
        let Walk { mut survey, repositories, .. } = walk;
        survey.secret.sort();
        survey.secret.dedup();
        keep_untracked(&mut survey.secret, &repositories, memory)?;
        survey.sealed.extend(repositories.iter().flat_map(|repository| repository.control_paths(home)));
        survey.sealed.extend(classes.sealed.literal().map(|path| workspace.root.join(path)));
        Ok(survey)
    }

    /// For a writable folder other than the workspace, which is not searched.
    pub fn seal_repository_at(&mut self, folder: &Path, home: &Path) {
        self.sealed.extend(Repository::at(folder).iter().flat_map(|repository| repository.control_paths(home)));
    }
}

struct Walk<'a> {
    root: &'a Path,
    classes: &'a Files,
    survey: Survey,
    repositories: Vec<Repository>,
}

impl Walk<'_> {
    fn visit(&mut self, folder: &Path, pending: &mut Vec<PathBuf>) -> std::io::Result<()> {
        let full = self.root.join(folder);
        access(&full, AccessFlags::X_OK)?;
        let mut path = folder.to_owned();
        for entry in fs::read_dir(&full)? {
            let entry = entry?;
            let (name, kind) = (entry.file_name(), entry.file_type()?);
            if name == ".git" {
                match Repository::at(&full) {
                    Some(repository) => self.repositories.push(repository),
                    None => self.survey.sealed.push(entry.path()),
                }
                continue;
            }
            path.push(name);
            if self.classes.sealed.matches(&path, kind.is_dir()) {
                self.survey.sealed.push(entry.path());
            }
            if self.classes.secret.matches(&path, kind.is_dir())
                && !(kind.is_dir() && is_virtual_environment(&entry.path()))
            {
                self.add_secret(entry.path(), kind.is_symlink());
            } else if kind.is_dir() && !self.is_skipped(&path) {
                pending.push(path.clone());
            }
            path.pop();
        }
        Ok(())
    }

    /// A scratch folder is searched after all if a pattern names something in it.
    fn is_skipped(&self, folder: &Path) -> bool {
        let Files { scratch, secret, sealed, .. } = self.classes;
        scratch.matches(folder, true)
            && !secret.anchored().chain(sealed.anchored()).any(|named| named.starts_with(folder))
    }

    /// A link holds nothing itself. What it leads to is the secret.
    fn add_secret(&mut self, path: PathBuf, is_link: bool) {
        if !is_link {
            return self.survey.secret.push(path);
        }
        let Ok(target) = resolve(&path) else { return };
        if target.real.is_file() && target.real.starts_with(self.root) {
            self.survey.secret.push(target.real);
            self.survey.sealed.push(path);
        }
    }
}

/// `.env` is also a common name for one of Python's.
fn is_virtual_environment(folder: &Path) -> bool {
    folder.ends_with(".env") && folder.join("pyvenv.cfg").is_file()
}
