//! Edits to guarded files, such as a CI workflow. A session may make them, but they are taken out of the workspace at
//! its end, and put back once a person has approved.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use profiles::Patterns;
use serde::{Deserialize, Serialize};

use crate::git::as_path;
use crate::git::index::Index;
use crate::git::reader::protocol::IndexEntry;
use crate::history::History;
use crate::journal::content::Content;
use crate::journal::kind;
use crate::nofollow::{read, within};
use crate::timeline::{Timeline, Touching, merge};
use crate::{
    Effect, Error, FileKind, FileVersion, Finished, Journal, JournalScope, SnapshotEntry, Workspace, failed, nofollow,
    stored,
};

const VERSION: u32 = 1;

/// The search for mentions is only a hint, so it is bounded.
const MAX_SEARCHED: u64 = 256 << 10;
const MAX_FILES_SEARCHED: usize = 20_000;

#[derive(Serialize, Deserialize)]
pub struct Edit {
    path: OsString,
    pub old: Option<FileVersion>,
    pub new: Option<FileVersion>,
}

#[derive(Default)]
pub struct Edits {
    /// Sorted.
    pub open: Vec<Edit>,
    /// The session has committed these, so there is nothing to take out.
    pub committed: Vec<PathBuf>,
    /// An unfinished merge or rebase holds these. To take them out would drop them from its commit, unnoticed.
    pub merging: Vec<PathBuf>,
    /// Whether `open` has been merged with later changes.
    pub is_rebased: bool,
}

impl Edit {
    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }
}

fn is_guarded(path: &Path, scope: &JournalScope, guarded: &Patterns) -> bool {
    scope.relative(path).is_some_and(|relative| guarded.reaches(relative, false)) && !scope.is_gits(path)
}

fn unless_folder(version: Option<FileVersion>) -> Option<FileVersion> {
    version.filter(|version| version.fingerprint.kind != FileKind::Folder)
}

impl Edits {
    /// After a crash, what has changed later than `until` is left alone.
    pub fn of_session(journal: &Journal, workspace: &Workspace, until: Option<i64>) -> Result<Self, Error> {
        if journal.touched().next().is_none() {
            return Ok(Self::default());
        }
        let profiles::Files { guarded, generated, .. } = &journal.header.files();
        // A repository that the session cloned is its own affair.
        let is_in_own_clone = |path: &Path| {
            path.ancestors()
                .take_while(|above| *above != workspace.root)
                .any(|above| journal.has_made(&above.join(".git")))
        };
        let mut paths: Vec<_> = journal
            .touched()
            .filter(|path| is_guarded(path, &journal.scope, guarded) && !is_in_own_clone(path))
            .collect();
        paths.retain(|path| !nofollow::is_later(path, until));
        paths.sort();
        if paths.is_empty() {
            return Ok(Self::default());
        }
        let timeline = Timeline::of_open(journal)?;
        let repository = workspace.repository.as_ref();
        let history = repository.and_then(History::now);
        let heads = [
            repository.and_then(|found| History::first_head(found, journal)),
            history.as_ref().and_then(History::head),
        ];
        let stashes = Vec::from_iter(repository.into_iter().flat_map(|found| History::first_stashes(found, journal)));
        let file_in = |commit, path: &Path| history.as_ref()?.file_in(commit, path);
        let committed =
            history.iter().flat_map(|history| history.changed_by(|object| journal.has_made(object), &paths)).collect();
        // Each file that the session has moved, with its new place.
        let moves: HashMap<_, _> =
            paths.iter().map(|path| (journal.first_path(path), *path)).filter(|(first, path)| first != path).collect();
        let anothers = |path: &Path| {
            let version = timeline.without_the_session(path, moves.get(path).map(|path| path.as_path()));
            version.map(unless_folder).map_err(failed("read", path))
        };

        let mut open = Vec::new();
        for path in paths {
            let [then, now] = heads.map(|commit| file_in(commit?, path));
            let (old, new) = (anothers(path)?, unless_folder(FileVersion::at(path).map_err(failed("read", path))?));
            let is_as = |other: &Option<FileVersion>| {
                new.as_ref().map(|new| &new.bytes) == other.as_ref().map(|other| &other.bytes)
            };
            let has_moved = then != now;
            let is_the_users = new.is_some() && stashes.iter().any(|stash| is_as(&file_in(*stash, path)));
            let is_built =
                now.is_none() && journal.scope.relative(path).is_some_and(|relative| generated.holds(relative));
            let has_new_mode = !has_moved && new.is_some() && is_as(&old);
            if old == new || is_built || (!has_new_mode && (is_as(&now) || is_the_users)) {
                continue;
            }
            // What the user had not committed stays, on top of the new commit.
            let first = journal.first_path(path);
            let uncommitted =
                if has_moved { heads[0].and_then(|commit| file_in(commit, first)).zip(anothers(first)?) } else { None };
            let on_top = uncommitted
                .zip(now.as_ref())
                .and_then(|((base, own), now)| merge(&base, &own, now, Touching::Conflicts));
            if !has_moved || on_top.is_none() || !is_as(&on_top) {
                open.push(Edit { path: path.into(), old: if has_moved { on_top.or(now) } else { old }, new });
            }
        }
        let merging = take_merging(&mut open, &journal.scope);
        Ok(Self { open, committed, merging, is_rebased: false })
    }

    /// Takes them out of a staged session's `changes`.
    pub fn of_stage(
        stage: &Finished,
        workspace: &Workspace,
        changes: &mut Vec<(PathBuf, SnapshotEntry)>,
        guarded: &Patterns,
    ) -> Result<Self, Error> {
        let mut edits = Self::default();
        for (path, entry) in changes.extract_if(.., |(path, entry)| {
            is_guarded(path, &stage.scope, guarded) && kind(entry) != Some(FileKind::Folder)
        }) {
            let new = entry.map(|saved| saved.version()).transpose().map_err(failed("read", &path))?;
            let old = unless_folder(FileVersion::at(&path).map_err(failed("read", &path))?);
            edits.open.extend((old != new).then(|| Edit { path: path.into(), old, new }));
        }
        let touched: Vec<_> = stage.wanted.keys().filter(|path| is_guarded(path, &stage.scope, guarded)).collect();
        let history = workspace
            .repository
            .as_ref()
            .filter(|_| !touched.is_empty())
            .and_then(|found| History::staged(found, &stage.wanted));
        let is_new = |object: &Path| changes.binary_search_by(|(path, _)| path.as_path().cmp(object)).is_ok();
        edits.committed.extend(history.iter().flat_map(|history| history.changed_by(is_new, &touched)));
        Ok(edits)
    }

    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        if self.open.iter().flat_map(|edit| [&edit.old, &edit.new]).flatten().any(|version| version.bytes.is_none()) {
            return Err(io::Error::other("one of the files is larger than 8 MiB"));
        }
        stored::encode(VERSION, &self.open)
    }

    pub fn from_bytes(bytes: &[u8]) -> io::Result<Self> {
        Ok(Self { open: stored::decode(VERSION, bytes)?, ..Self::default() })
    }

    /// The same edits, on top of what others have done to the files since. Fails with a file where the two overlap.
    pub fn rebased(mut self) -> Result<Self, PathBuf> {
        for edit in &mut self.open {
            let now = unless_folder(FileVersion::at(edit.path()).map_err(|_| edit.path())?);
            let is_now = |known: &Option<FileVersion>| {
                known.as_ref().map(|known| &known.fingerprint) == now.as_ref().map(|now| &now.fingerprint)
            };
            if !is_now(&edit.old) && !is_now(&edit.new) {
                let merged = || merge(edit.old.as_ref()?, now.as_ref()?, edit.new.as_ref()?, Touching::Conflicts);
                edit.new = Some(merged().ok_or(edit.path())?);
                (edit.old, self.is_rebased) = (now, true);
            }
        }
        Ok(self)
    }

    /// Makes each file as `side` gives it.
    pub fn put(&self, side: fn(&Edit) -> &Option<FileVersion>, journal: &mut Journal) -> Result<(), Error> {
        let source = Content::temporary().map_err(failed("make a file in", &std::env::temp_dir()))?;
        let keep = |edit: &Edit| {
            let entry = side(edit).as_ref().map(|version| source.keep(version)).transpose();
            Ok((edit.path().to_owned(), entry.map_err(failed("restore", edit.path()))?))
        };
        let changes = self.open.iter().map(keep).collect::<Result<Vec<_>, Error>>()?;
        journal.restore(&changes, None)?;
        for (path, _) in changes.iter().filter(|(_, entry)| entry.is_none()) {
            // The folders that were made for it go too, if they are now empty.
            for folder in path.ancestors().skip(1) {
                if !journal.has_made(folder)
                    || journal.save(folder, Effect::Replace).and_then(|()| nofollow::remove(folder, true)).is_err()
                {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Those whose new content `git add` has put in the index, where it stays.
    pub fn added(&self, workspace: &Workspace) -> Vec<&Path> {
        let index = index_of(workspace);
        let is_added = |edit: &Edit| {
            let entry = index.entry(edit.path().strip_prefix(&workspace.root).ok()?.as_os_str().as_bytes())?;
            Some(entry.has_content(edit.new.as_ref()?.bytes.as_ref()?))
        };
        self.open.iter().filter(|edit| is_added(edit) == Some(true)).map(Edit::path).collect()
    }

    /// The other tracked files that hold the name of one of these, and that are as the index has them.
    pub fn mentions(&self, workspace: &Workspace) -> Vec<PathBuf> {
        let names: Vec<_> =
            self.open.iter().filter_map(|edit| edit.path().file_name()).map(OsStrExt::as_bytes).collect();
        // A session writes the index and chooses the names, so it could have a masked file searched.
        // It cannot know such a file's hash.
        let mention = |entry: &IndexEntry| {
            let path = within(&workspace.root, as_path(&entry.name))?;
            let text = read(&path, MAX_SEARCHED).ok()?;
            let counts = names.iter().any(|name| gix_object::bstr::ByteSlice::contains_str(&text[..], name))
                && self.open.iter().all(|edit| edit.path() != path)
                && entry.has_content(&text);
            counts.then_some(path)
        };
        index_of(workspace).entries().iter().take(MAX_FILES_SEARCHED).filter_map(mention).collect()
    }
}

/// Takes out of `open` the files that git has left in conflict, and those that an unfinished merge brings a change to.
/// That gives a session nothing that a commit would not: both are reported, and their push needs review.
fn take_merging(open: &mut Vec<Edit>, scope: &JournalScope) -> Vec<PathBuf> {
    let top_of = |edit: &Edit| scope.work_tree_above(edit.path()).map(Path::to_owned);
    let mut merging = Vec::new();
    for top in BTreeSet::from_iter(open.iter().filter_map(top_of)) {
        let Some(repository) = scope.repository_at(&top) else { continue };
        let (index, history) = (repository.index(None).unwrap_or_default(), History::now(&repository));
        let incoming = history.as_ref().and_then(|history| Some((history, history.incoming()?)));
        let is_held = |edit: &mut Edit| {
            edit.path().strip_prefix(&top).is_ok_and(|name| index.is_in_conflict(name.as_os_str().as_bytes()))
                || incoming.is_some_and(|(history, commits)| history.differs_between(commits, edit.path()))
        };
        merging.extend(open.extract_if(.., is_held).map(|edit| PathBuf::from(edit.path)));
    }
    merging
}

/// For hints only, so one that cannot be read counts as empty.
fn index_of(workspace: &Workspace) -> Index {
    workspace.repository.as_ref().and_then(|repository| repository.index(None).ok()).unwrap_or_default()
}
