//! Which of the files that a command removes or overwrites hold the user's only copy of something.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::git::{GitProbe, literal, words};
use super::{Loss, Preflight, lost};
use crate::{ContentOrigin, FileVersion, Fingerprint, nofollow};

/// With more files than this, the whole status is quicker than naming each.
const MAX_PATHSPECS: usize = 200;

/// Why git could not restore a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Unsaved {
    OutsideGit,
    Uncommitted,
    Ignored,
    Untracked,
    Overwritten,
    OnlyInDroppedCommit,
}

impl Unsaved {
    fn text(self) -> &'static str {
        match self {
            Self::OutsideGit => "not in git",
            Self::Uncommitted => "uncommitted changes",
            Self::Ignored => "ignored by git",
            Self::Untracked => "untracked",
            Self::Overwritten => "untracked, and would be overwritten",
            Self::OnlyInDroppedCommit => "your changes, which only a dropped commit holds",
        }
    }
}

impl Preflight<'_> {
    pub(super) fn removal(&self, paths: impl Iterator<Item = PathBuf>, recursive: bool) -> io::Result<Vec<Loss>> {
        let scope = self.journal().scope.clone();
        let mut losses = Vec::new();
        // By the work tree that holds them.
        let mut files: BTreeMap<Option<PathBuf>, Vec<PathBuf>> = BTreeMap::new();
        for path in paths {
            // Commands that empty a file follow a link to it, and so does a final slash.
            let follows = path.as_os_str().as_bytes().ends_with(b"/")
                || ["shred", "truncate"].contains(&self.command.program.as_str());
            let named = (self.real_path)(&path, follows)?;
            // To remove a folder above the workspace is to remove the workspace.
            let top = scope.roots.first().filter(|root| recursive && root.starts_with(&named)).unwrap_or(&named);
            nofollow::walk(top, |path, status| {
                if !scope.covers(path) || (self.is_covered)(path) {
                    return Ok(false);
                }
                let is_own = matches!(self.journal().origin_of(path, Some(status)), ContentOrigin::Own);
                self.doomed.borrow_mut().extend(status.is_file().then(|| (path.to_owned(), status.clone())));
                if path.ends_with(".git") && status.is_dir() {
                    let is_lost = recursive && !self.journal().has_made(path);
                    let branches = || {
                        format!(
                            "{:?}",
                            ["HEAD", "index", "logs/HEAD"].map(|name| Fingerprint::at(&path.join(name)).ok())
                        )
                    };
                    let what = format!("{}: a repository, with all its history", self.shown(path));
                    losses.extend(is_lost.then(|| Loss { is_repository: true, ..lost(what, branches()) }));
                    return Ok(false);
                }
                if !is_own && (status.is_file() || status.is_symlink()) && !path.ends_with(".git") {
                    let above = path.ancestors().skip(1).take_while(|folder| scope.relative(folder).is_some());
                    let work_tree =
                        above.into_iter().find(|folder| folder.join(".git").exists()).filter(|_| !scope.is_gits(path));
                    files.entry(work_tree.map(Path::to_owned)).or_default().push(path.to_owned());
                }
                Ok(recursive)
            })?;
        }
        for (work_tree, files) in files {
            match work_tree.and_then(|top| GitProbe::open(self, vec!["-C".into(), top.into()]).ok()?) {
                Some(git) => losses.extend(git.removed(files)?),
                None => losses.extend(
                    files
                        .iter()
                        .filter(|file| !self.is_generated(file, false))
                        .map(|file| self.lost_file(file, Unsaved::OutsideGit)),
                ),
            }
        }
        Ok(losses)
    }

    fn is_generated(&self, file: &Path, is_ignored: bool) -> bool {
        let mut start = [0; 4];
        let mut is_a_program = || {
            nofollow::reader(file).and_then(|file| file.read_exact_at(&mut start, 0)).is_ok() && start == *b"\x7fELF"
        };
        let relative = self.journal().scope.relative(file);
        (is_ignored && is_a_program())
            || relative
                .is_some_and(|file| self.generated.matches(file, false) || (is_ignored && self.generated.holds(file)))
    }

    fn lost_file(&self, file: &Path, why: Unsaved) -> Loss {
        let loss = lost(format!("{}: {}", self.shown(file), why.text()), format!("{:?}", Fingerprint::at(file).ok()));
        Loss { is_ignored: why == Unsaved::Ignored, ..loss }
    }
}

impl GitProbe<'_> {
    /// The index survives a removal, so what it holds can be restored.
    fn removed(&self, mut files: Vec<PathBuf>) -> io::Result<Vec<Loss>> {
        let pathspecs: Vec<_> = files.iter().filter(|_| files.len() <= MAX_PATHSPECS).map(literal).collect();
        let index = self.index()?;
        let status = self.status(&pathspecs, false)?;
        let dirty: HashSet<_> =
            status.iter().filter(|dirty| dirty.differs_from_index).map(|dirty| &dirty.path).collect();
        files.retain(|file| match index.get(file) {
            Some((_, true)) => {
                dirty.contains(file) || !matches!(self.preflight.journal().origin(file), ContentOrigin::Untouched)
            }
            Some((blob, false)) => self.blob_at(file).as_ref() != Some(blob),
            None => true,
        });
        let untracked: Vec<_> = files.iter().filter(|file| !index.contains_key(*file)).collect();
        let listed: Vec<u8> = untracked.iter().flat_map(|file| [file.as_os_str().as_bytes(), b"\0"].concat()).collect();
        let ignored =
            if listed.is_empty() { HashSet::new() } else { self.paths("check-ignore -z --stdin", &[], &listed)? };
        let mut at_risk = Vec::new();
        for file in files {
            match (index.get(&file), ignored.contains(&file)) {
                (Some((blob, _)), _) if self.first_blob(&file).as_ref() == Some(blob) => {}
                (Some(_), _) => at_risk.push((file, Unsaved::Uncommitted)),
                (None, is_ignored) if self.preflight.is_generated(&file, is_ignored) => {}
                (None, is_ignored) => {
                    at_risk.push((file, if is_ignored { Unsaved::Ignored } else { Unsaved::Untracked }))
                }
            }
        }
        self.unrestorable(at_risk, &HashSet::new(), &words("--all"))
    }

    pub fn overwritten(
        &self,
        pathspecs: &[OsString],
        worktree: bool,
        staged: bool,
        source: Option<&OsStr>,
    ) -> io::Result<Vec<Loss>> {
        let source = source.filter(|name| worktree && *name != "HEAD").and_then(|name| self.resolve(name));
        let status = self.status(pathspecs, source.is_some())?;
        let in_source = match source.filter(|_| status.iter().any(|dirty| dirty.is_untracked)) {
            Some(commit) => self.paths("ls-tree -r -z --name-only --full-tree", &[commit], b"")?,
            None => HashSet::new(),
        };
        let doomed: HashSet<_> = status.iter().filter(|_| staged).filter_map(|dirty| dirty.staged.clone()).collect();
        let mut losses = if worktree { self.within_submodules(pathspecs)? } else { Vec::new() };
        let mut at_risk = Vec::new();
        for dirty in status.into_iter().filter(|dirty| !(self.preflight.is_covered)(&dirty.path)) {
            // A version that was staged and then edited is in the index alone.
            let is_only_staged = |blob: &&String| {
                staged && dirty.differs_from_index && blob.bytes().any(|digit| digit != b'0') && !self.is_own(blob)
            };
            losses.extend(
                dirty
                    .staged
                    .iter()
                    .find(is_only_staged)
                    .map(|blob| lost(format!("{}: a staged version", self.preflight.shown(&dirty.path)), blob.clone())),
            );
            match dirty.is_untracked {
                true if in_source.contains(&dirty.path) => at_risk.push((dirty.path, Unsaved::Overwritten)),
                false if worktree && (staged || dirty.differs_from_index) => {
                    at_risk.push((dirty.path, Unsaved::Uncommitted))
                }
                _ => {}
            }
        }
        Ok(losses.into_iter().chain(self.unrestorable(at_risk, &doomed, &words("--all"))?).collect())
    }

    /// Those whose content from before the session is in no commit of `tips`. The blobs in `doomed` do not count.
    pub fn unrestorable(
        &self,
        mut files: Vec<(PathBuf, Unsaved)>,
        doomed: &HashSet<String>,
        tips: &[OsString],
    ) -> io::Result<Vec<Loss>> {
        let present = files.iter().filter_map(|(file, _)| Some((file.clone(), nofollow::status(file).ok()??)));
        self.preflight.doomed.borrow_mut().extend(present.filter(|(_, status)| status.is_file()));
        files.retain(|(file, _)| match self.preflight.journal().origin(file) {
            ContentOrigin::Untouched => {
                nofollow::status(file).is_ok_and(|status| status.is_some_and(|status| !status.is_dir()))
            }
            origin => !matches!(origin, ContentOrigin::Own),
        });
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let blobs = Vec::from_iter(files.iter().map(|(file, _)| self.first_blob(file)));
        let recent = self.recent(tips)?;
        // The session may have changed a file that was clean, and whose commit is long past.
        let is_changed = |file: &Path| matches!(self.preflight.journal().origin(file), ContentOrigin::Changed(_));
        let mut older =
            if files.iter().any(|(file, _)| is_changed(file)) { self.held_blobs()? } else { HashSet::new() };
        older.retain(|blob| !doomed.contains(blob));
        let is_kept = |file: &PathBuf, blob: String| {
            (older.contains(&blob) && is_changed(file)) || recent.contains(&(file.clone(), blob))
        };
        let gone = files
            .into_iter()
            .zip(blobs)
            .filter(|((file, _), blob)| !blob.clone().is_some_and(|blob| is_kept(file, blob)));
        Ok(gone.map(|((file, why), _)| self.preflight.lost_file(&file, why)).collect())
    }

    pub fn is_own(&self, object: &str) -> bool {
        self.preflight.journal().has_made(&self.repository.loose(object))
    }

    /// Of its content before the session changed it. `None` for a file that is too large.
    fn first_blob(&self, file: &Path) -> Option<String> {
        let origin = self.preflight.journal().origin(file);
        match origin {
            ContentOrigin::Changed(saved) => self.blob_of(saved.version().ok()?),
            _ => self.blob_at(file),
        }
    }

    pub fn blob_at(&self, file: &Path) -> Option<String> {
        self.blob_of(FileVersion::at(file).ok().filter(|_| !(self.preflight.is_covered)(file))??)
    }

    fn blob_of(&self, version: FileVersion) -> Option<String> {
        Some(gix_object::compute_hash(self.hash, gix_object::Kind::Blob, &version.bytes?).ok()?.to_string())
    }
}
