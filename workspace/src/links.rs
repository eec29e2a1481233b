//! Resolves a path, and tells which links it passed, since a sandbox may have made them.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

const MAX_LINKS: usize = 40;

pub struct Resolved {
    /// With no link in it. If it does not exist, where it would be made.
    pub real: PathBuf,
    pub exists: bool,
    /// Each link on the way, by its own real path.
    pub links: Vec<PathBuf>,
}

/// `path` is absolute.
pub fn resolve(path: &Path) -> io::Result<Resolved> {
    if let Some(exists) = is_real(path) {
        return Ok(Resolved { real: path.components().collect(), exists, links: Vec::new() });
    }
    let mut resolved = Resolved { real: PathBuf::from("/"), exists: true, links: Vec::new() };
    resolved.follow(path)?;
    Ok(resolved)
}

/// Whether a path with no link in it exists. Most have none, and this takes one call in place of one for each name.
fn is_real(path: &Path) -> Option<bool> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    match openat2(AT_FDCWD, path, how) {
        _ if path.components().any(|part| part == Component::ParentDir) => None,
        Ok(_) => Some(true),
        Err(Errno::ENOENT) => Some(false),
        Err(_) => None,
    }
}

impl Resolved {
    fn follow(&mut self, path: &Path) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(self.real.pop()),
                _ => {
                    self.real.push(component);
                    self.enter()?;
                }
            }
        }
        Ok(())
    }

    fn enter(&mut self) -> io::Result<()> {
        match fs::read_link(&self.real) {
            Ok(_) if self.links.len() >= MAX_LINKS => Err(Errno::ELOOP.into()),
            Ok(target) => {
                self.links.push(self.real.clone());
                self.real.pop();
                self.follow(&target)
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                self.exists = false;
                Ok(())
            }
            Err(error) => Err(error),
        }
    }
}
