//! Checks a destructive command before it runs: what would go that git cannot restore, and that the session did not
//! make?
//!
//! Only git knows what its own arguments mean, so it is asked through a probe: a process inside the walls that cannot
//! write to the workspace.

mod commits;
mod files;
mod git;
mod packages;

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use policy::{Command, Hazard};
use profiles::Patterns;

use self::git::GitProbe;
use crate::Journal;

/// Runs a program where the command would run, with these arguments and this input. Gives its exit code and output.
pub type ProbeRunner<'a> = &'a dyn Fn(&OsStr, &[OsString], &[u8]) -> io::Result<(i32, Vec<u8>)>;

pub struct Preflight<'a> {
    pub command: &'a Command,
    /// The file that it would run.
    pub program: &'a Path,
    pub directory: &'a Path,
    pub probe: ProbeRunner<'a>,
    /// Where a path leads for the command, with a link at its very end followed or not.
    pub real_path: &'a dyn Fn(&Path, bool) -> io::Result<PathBuf>,
    pub journal: &'a Mutex<Journal>,
    pub generated: &'a Patterns,
    /// Whether the walls keep a path from harm anyway.
    pub is_covered: &'a dyn Fn(&Path) -> bool,
    /// Gets each file that the command may destroy, whoever made it.
    pub doomed: &'a RefCell<Vec<(PathBuf, Metadata)>>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub enum LossKind {
    LostWork,
    PublishedCommits,
    Downgrade,
    GuardedCommits,
}

#[derive(PartialEq, PartialOrd, Eq, Ord)]
pub struct Loss {
    pub kind: LossKind,
    pub what: String,
    /// It changes when the content does.
    pub digest: String,
    /// Whether it is a file that git ignores, which no stash or commit would keep.
    pub is_ignored: bool,
    /// Whether it is a git folder, which holds the stash too.
    pub is_repository: bool,
}

impl Loss {
    fn new(kind: LossKind, what: String, digest: String) -> Self {
        Self { kind, what, digest, is_ignored: false, is_repository: false }
    }
}

impl Preflight<'_> {
    /// Sorted. Where it cannot be told, that is itself a loss.
    pub fn losses(&self) -> Vec<Loss> {
        let unknown = |cause| vec![lost(format!("unknown, since the look failed: {cause}"), String::new())];
        let mut losses: Vec<_> =
            self.command.hazards.iter().flat_map(|hazard| self.at(hazard).unwrap_or_else(unknown)).collect();
        losses.sort();
        losses.dedup();
        losses
    }

    fn at(&self, hazard: &Hazard) -> io::Result<Vec<Loss>> {
        let absolute = |path: &OsStr| self.directory.join(path);
        match hazard {
            Hazard::Files { paths, recursive } if self.command.program != "git" => {
                self.removal(paths.iter().map(|path| absolute(path)), *recursive)
            }
            Hazard::Found(arguments) => {
                let (_, found) = (self.probe)(self.own_program("find"), arguments, b"")?;
                self.removal(git::fields(&found).map(|path| absolute(OsStr::from_bytes(path))), false)
            }
            Hazard::Pin(pin) => Ok(self.downgrade(pin).into_iter().collect()),
            Hazard::Downgrade => {
                Ok(vec![Loss::new(LossKind::Downgrade, "packages of the system".into(), String::new())])
            }
            // Elsewhere the command fails by itself, or harms only what is private to the session.
            _ => match GitProbe::open(self, self.command.git_flags.clone())? {
                Some(git) if !self.journal().scope.is_scratch(&git.repository.work_tree) => git.losses(hazard),
                _ => Ok(Vec::new()),
            },
        }
    }

    /// The very file that the command would run, unless that goes by another name.
    fn own_program<'n>(&'n self, name: &'n str) -> &'n OsStr {
        if self.program.ends_with(name) { self.program.as_os_str() } else { name.as_ref() }
    }

    fn journal(&self) -> MutexGuard<'_, Journal> {
        crate::lock(self.journal)
    }

    fn shown(&self, path: &Path) -> String {
        self.journal().scope.relative(path).unwrap_or(path).display().to_string()
    }
}

fn lost(what: String, digest: String) -> Loss {
    Loss::new(LossKind::LostWork, what, digest)
}
