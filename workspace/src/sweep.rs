//! The sweep: at a session's end, quarantines new files that the host would run unasked, such as a git hook.
//!
//! A mount can seal only what exists at the start, and the watch can be raced, so such a file may have appeared.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use profiles::Files;

use crate::git::copy::harmless_part;
use crate::git::{GitRepository, is_closed};
use crate::history::History;
use crate::nofollow::{self, EntryHandle, is_later, is_there, read};
use crate::{
    Error, FileVersion, Journal, JournalHeader, JournalScope, Resolved, Workspace, WorkspaceScan, failed, resolve,
};

const QUARANTINE_SUFFIX: &str = ".quarantined-";
const READ_AND_SEARCH: u32 = 0o500;

#[derive(Default)]
pub struct Swept {
    /// The new name of each thing that was taken away.
    pub renamed: Vec<PathBuf>,
    /// What has changed since a crashed session's last sign of life, and so may be the user's.
    pub left: BTreeSet<PathBuf>,
    /// Settings that appeared with a commit, and that stay.
    pub committed: Vec<PathBuf>,
    pub failures: Vec<Error>,
}

struct Sweep<'a> {
    journal: &'a mut Journal,
    classes: Files,
    scope: JournalScope,
    known: HashSet<&'a Path>,
    until: Option<i64>,
    swept: Swept,
}

/// Folders that are open for the moment, each with its own mode.
struct Opened(Vec<(PathBuf, u32)>);

impl Drop for Opened {
    fn drop(&mut self) {
        for (folder, mode) in self.0.iter().rev() {
            // One that was renamed meanwhile stays open.
            let _ = nofollow::set_mode(folder, *mode);
        }
    }
}

/// After a crash, what has changed later than `until` is only named.
pub fn sweep(
    journal: &mut Journal,
    workspace: &Workspace,
    home: &Path,
    state_path: &Path,
    until: Option<i64>,
) -> Swept {
    let header = journal.header.clone();
    let known = header.known_seals.iter().map(Path::new).collect();
    let scope = journal.scope.clone();
    let mut sweep = Sweep { journal, classes: header.files(), scope, known, until, swept: Swept::default() };
    sweep.absent_seals(&header);
    // With no journal, nothing could write to the workspace.
    if !sweep.journal.is_empty()
        && let Err(error) = sweep.search(&|classes| WorkspaceScan::best_effort(workspace, classes, home, state_path))
    {
        sweep.swept.failures.push(error);
    }
    sweep.swept
}

impl Sweep<'_> {
    fn absent_seals(&mut self, header: &JournalHeader) {
        let is_still_absent = |path: &Path| resolve(path).is_ok_and(|way| !way.exists && way.links.is_empty());
        for absent in header.absent_seals.iter().map(Path::new).filter(|path| !is_still_absent(path)) {
            // Whatever stands there, or a link on the way.
            let is_planted = |path: &&Path| {
                nofollow::status(path)
                    .is_ok_and(|status| status.is_some_and(|status| *path == absent || status.is_symlink()))
            };
            match absent.ancestors().find(is_planted) {
                // `git sparse-checkout` makes one.
                Some(path) if path.ends_with("config.worktree") && !path.is_symlink() && path.is_file() => {
                    self.sanitize_config(path)
                }
                Some(path) => drop(self.quarantine_new(path)),
                None => {}
            }
        }
    }

    fn search(&mut self, scan: &dyn Fn(&Files) -> Result<WorkspaceScan, Error>) -> Result<(), Error> {
        let mut found = scan(&self.classes)?;
        let renamed_before = self.swept.renamed.len();
        let opened = self.open_closed_folders(&found);
        if !opened.0.is_empty() {
            found = scan(&self.classes)?;
        }
        self.settings_added_unseen(&found);
        // A config can name hooks, so the configs go first.
        for path in self.new_among(&found.git_configs) {
            self.sanitize_config(&path);
        }
        if self.swept.renamed.len() > renamed_before {
            found = scan(&self.classes)?;
        }
        for path in found.sealed.iter().chain(&found.module_trees) {
            self.links_on_the_way(path);
        }
        for path in self.new_among(&found.sealed) {
            for planted in self.planted_at(&path) {
                self.quarantine_new(&planted);
            }
        }
        self.swept.failures.append(&mut found.failures);
        Ok(())
    }

    /// A shell or git can still use what lies in a folder that cannot be listed.
    fn open_closed_folders(&self, found: &WorkspaceScan) -> Opened {
        let mut opened = Opened(Vec::new());
        let closed = Vec::from_iter(found.sealed.iter().chain(&found.secret).filter(|path| is_closed(path)).cloned());
        for top in self.new_among(&closed) {
            // A folder that is not even the user's to open is not the session's.
            let _ = nofollow::walk(&top, |path, status| {
                let is_searched = status.is_dir() && !self.known.contains(path) && self.scope.covers(path);
                if is_searched && status.mode() & READ_AND_SEARCH != READ_AND_SEARCH {
                    nofollow::set_mode(path, status.mode() | READ_AND_SEARCH)?;
                    opened.0.push((path.to_owned(), status.mode()));
                }
                Ok(is_searched)
            });
        }
        opened
    }

    /// Settings that git tracks are guarded, and the review of those rests on the watch. One that is committed is
    /// most likely from the user's own pull or checkout.
    fn settings_added_unseen(&mut self, found: &WorkspaceScan) {
        for path in self.new_among(&found.tracked_settings) {
            match self.journal.before(&path) {
                Some(_) => {}
                None if self.is_committed(&path) == Some(true) => self.swept.committed.push(path),
                None => drop(self.quarantine_new(&path)),
            }
        }
    }

    fn is_committed(&self, file: &Path) -> Option<bool> {
        let repository = self.scope.repository_at(file.ancestors().find(|folder| is_there(&folder.join(".git")))?)?;
        let history = History::now(&repository)?;
        Some(history.file_in(history.head()?, file)?.bytes == FileVersion::at(file).ok()??.bytes)
    }

    /// Leaves only the harmless keys of a config in force.
    fn sanitize_config(&mut self, config: &Path) {
        if !config.symlink_metadata().is_ok_and(|status| status.is_dir())
            && let Some(harmless) = harmless_part(config, self.scope.root())
            && let Some(quarantined) = self.quarantine_new(config)
        {
            self.swept.failures.extend(replace(config, &quarantined, &harmless).map_err(failed("write", config)).err());
        }
    }

    /// A link can give a sealed name to any file. What lies out of the workspace, as in the private home, is not swept.
    fn links_on_the_way(&mut self, sealed: &Path) {
        let is_diverted =
            |way: &Resolved| !way.links.is_empty() && (self.is_named(sealed, true) || !self.is_inside(&way.real));
        let Some(way) = resolve(sealed).ok().filter(is_diverted) else { return };
        for link in self.new_among(&way.links) {
            self.quarantine_new(&link);
        }
    }

    fn planted_at(&self, path: &Path) -> Vec<PathBuf> {
        let is_planted = match path.file_name().and_then(OsStr::to_str) {
            // Such as an `.idea` that git tracked at the start, and no longer does.
            _ if self.known.iter().any(|known| known.starts_with(path)) && self.is_named(path, true) => {
                let children = self.new_among(&nofollow::children(path).unwrap_or_default());
                return children.iter().flat_map(|child| self.planted_at(child)).collect();
            }
            _ if self.is_named(path, path.is_dir()) => true,
            Some("hooks") => {
                let hooks = nofollow::children(path).unwrap_or(vec![path.to_owned()]);
                return hooks.into_iter().filter(|hook| is_hook(hook)).collect();
            }
            Some("commondir") => !is_a_worktrees(path),
            Some(".git") => path.parent().and_then(GitRepository::named_by).is_some_and(|to| !self.is_inside(&to)),
            _ => false,
        };
        Vec::from_iter(is_planted.then(|| path.to_owned()))
    }

    /// Those that are in the workspace, and were not there at the start. Each is given by its real folder.
    fn new_among(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        let is_known = |path: &Path| path.ancestors().any(|above| self.known.contains(above));
        let located = |path: &PathBuf| match path.parent().map(resolve) {
            Some(Ok(folder)) => Some(folder.real.join(path.file_name()?)),
            _ => Some(path.clone()),
        };
        let real = paths.iter().filter(|path| !self.known.contains(path.as_path())).filter_map(located);
        real.filter(|path| self.is_inside(path) && !is_known(path) && is_there(path)).collect()
    }

    fn is_inside(&self, path: &Path) -> bool {
        self.scope.roots.iter().any(|root| path.starts_with(root))
    }

    fn is_named(&self, path: &Path, is_folder: bool) -> bool {
        self.scope.relative(path).is_some_and(|relative| self.classes.sealed.reaches(relative, is_folder))
    }

    /// Returns its new name.
    fn quarantine_new(&mut self, path: &Path) -> Option<PathBuf> {
        if !is_there(path) {
            return None;
        }
        if !self.journal.restored.contains(path) && is_later(path, self.until) {
            self.swept.left.insert(path.to_owned());
            return None;
        }
        let quarantined = quarantine(path, self.journal).map_err(|error| self.swept.failures.push(error)).ok()?;
        self.swept.renamed.push(quarantined.clone());
        Some(quarantined)
    }
}

pub(crate) fn is_hook(path: &Path) -> bool {
    path.file_name()
        .map(OsStr::to_string_lossy)
        .is_some_and(|name| !name.ends_with(".sample") && !name.contains(QUARANTINE_SUFFIX))
}

fn is_a_worktrees(commondir: &Path) -> bool {
    commondir.ancestors().nth(2).is_some_and(|list| list.ends_with("worktrees"))
        && !commondir.ends_with(".git/commondir")
        && read(commondir, 16).is_ok_and(|way| way == b"../..\n")
}

/// Renames it so that nothing obeys it.
pub fn quarantine(path: &Path, journal: &mut Journal) -> Result<PathBuf, Error> {
    let mut name = path.file_name().unwrap_or_default().to_owned();
    name.push(format!("{QUARANTINE_SUFFIX}{}", journal.id));
    let quarantined = path.with_file_name(&name);
    // It must go even if that cannot be undone.
    let _ = journal.save_move(path, &quarantined, |_| false);
    journal.restored.extend([path.to_owned(), quarantined.clone()]);
    let renamed = EntryHandle::at(path, |handle| fs::rename(handle.path(), handle.beside(&name)));
    renamed.map(|()| quarantined).map_err(failed("quarantine what the session made at", path))
}

fn replace(path: &Path, old: &Path, content: &[u8]) -> io::Result<()> {
    let owner = nofollow::status(old)?;
    let mut file = EntryHandle::at(path, |handle| File::create_new(handle.path()))?;
    fchown(&file, owner.as_ref().map(MetadataExt::uid), owner.as_ref().map(MetadataExt::gid))?;
    file.write_all(content)
}
