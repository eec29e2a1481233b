//! A repository's refs and commits: as they are, as they were before a session, or as a staged session would leave
//! them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use gix_hash::ObjectId;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::git::reader::GitReader;
use crate::git::reader::protocol::{HashKind, ReaderQuery, TreeEntry};
use crate::git::values::{RawId, RefTarget, ReflogEntry};
use crate::git::{GitRepository, as_path};
use crate::nofollow::within;
use crate::{FileKind, FileVersion, Journal, Snapshot, SnapshotEntry, nofollow};

/// Past this many, a commit counts as not reached.
const MAX_COMMITS: usize = 100_000;

pub struct History<'a> {
    repository: &'a GitRepository,
    hash: HashKind,
    reader: RefCell<GitReader>,
    has_failed: Cell<bool>,
    /// What differs from the disk.
    other: Option<&'a Snapshot>,
    _staged_objects: Option<TempDir>,
}

impl<'a> History<'a> {
    pub fn now(repository: &'a GitRepository) -> Option<Self> {
        Self::open(repository, None, None)
    }

    /// The commit that was checked out before the session moved anything.
    pub fn first_head(repository: &GitRepository, journal: &Journal) -> Option<ObjectId> {
        match journal.git.first_heads.get(&repository.own) {
            Some(head) => head.as_ref()?.checked(),
            None => History::open(repository, Some(&journal.first), None)?.head(),
        }
    }

    pub fn first_stashes(repository: &GitRepository, journal: &Journal) -> Vec<ObjectId> {
        match journal.git.first_stashes.get(&repository.own) {
            Some(stashes) => stashes.iter().filter_map(|stash| stash.id.checked()).collect(),
            None => History::open(repository, Some(&journal.first), None).iter().flat_map(History::stashes).collect(),
        }
    }

    fn open(repository: &'a GitRepository, other: Option<&'a Snapshot>, staged: Option<TempDir>) -> Option<Self> {
        let mut folders = vec![repository.unless_foreign()?.common.join("objects")];
        folders.extend(repository.granted_alternates.iter().cloned());
        folders.extend(staged.iter().filter_map(|folder| folder.path().canonicalize().ok()));
        Some(Self {
            repository,
            hash: repository.hash_kind(),
            reader: RefCell::new(GitReader::new(folders)),
            has_failed: Cell::new(false),
            other,
            _staged_objects: staged,
        })
    }

    pub fn staged(repository: &'a GitRepository, stage: &'a Snapshot) -> Option<Self> {
        let folder = tempfile::tempdir().ok()?;
        let real = repository.common.join("objects");
        for (path, saved) in
            stage.iter().filter_map(|(path, entry)| Some((path.strip_prefix(&real).ok()?, entry.as_ref()?)))
        {
            if saved.fingerprint.kind == FileKind::File {
                fs::create_dir_all(folder.path().join(path.parent()?)).ok()?;
                saved.write_out(&File::create_new(folder.path().join(path)).ok()?).ok()?;
            }
        }
        Self::open(repository, Some(stage), Some(folder))
    }

    /// Whether the git reader has failed. From then on every ref and object counts as missing.
    pub fn has_failed(&self) -> bool {
        self.has_failed.get()
    }

    fn ask<T: DeserializeOwned + Default>(&self, query: &ReaderQuery, content: &[u8]) -> T {
        let reply = (!self.has_failed()).then(|| self.reader.borrow_mut().ask(query, content).ok()).flatten();
        self.has_failed.set(reply.is_none());
        reply.unwrap_or_default()
    }

    fn ask_about<T: DeserializeOwned + Default>(&self, query: &ReaderQuery, file: &Path) -> T {
        self.read(file).map(|content| self.ask(query, &content)).unwrap_or_default()
    }

    pub fn head(&self) -> Option<ObjectId> {
        let head: Option<_> = self.ask_about(&ReaderQuery::LooseRef(self.hash), &self.repository.own.join("HEAD"));
        match head? {
            RefTarget::Object(id) => id.checked(),
            RefTarget::Symbolic(name) => {
                let file = within(&self.repository.common, as_path(&name)).filter(|_| name.starts_with(b"refs/"))?;
                self.loose_ref(&file).or_else(|| self.packed().remove(as_path(&name)))
            }
        }
    }

    /// Two commits, whose difference a merge, cherry-pick, revert or rebase that has stopped half-way brings in.
    pub fn incoming(&self) -> Option<[ObjectId; 2]> {
        let own = &self.repository.own;
        let named = |name: &str| self.loose_ref(&own.join(name));
        if let Some(theirs) = named("MERGE_HEAD") {
            return Some([self.head()?, theirs]);
        }
        // Git can leave REBASE_HEAD behind, and at an `edit` that commit is already made.
        let is_rebasing = ["rebase-apply", "rebase-merge"].iter().any(|name| own.join(name).exists());
        let rebased = || is_rebasing.then(|| named("REBASE_HEAD"))?.filter(|commit| Some(*commit) != self.head());
        let picked = named("CHERRY_PICK_HEAD").or_else(|| named("REVERT_HEAD")).or_else(rebased)?;
        Some([*self.parents(picked).first()?, picked])
    }

    pub fn differs_between(&self, [one, other]: [ObjectId; 2], path: &Path) -> bool {
        self.entry(one, path) != self.entry(other, path) && !self.has_failed()
    }

    fn loose_ref(&self, file: &Path) -> Option<ObjectId> {
        match self.ask_about(&ReaderQuery::LooseRef(self.hash), file) {
            Some(RefTarget::Object(id)) => id.checked(),
            Some(RefTarget::Symbolic(_)) | None => None,
        }
    }

    /// Each ref, HEAD and each stash, by name.
    pub fn tips(&self) -> BTreeMap<PathBuf, ObjectId> {
        let common = &self.repository.common;
        let mut tips = self.packed();
        let mut loose: Vec<_> = self
            .other
            .iter()
            .flat_map(|other| other.keys())
            .filter(|path| path.starts_with(common.join("refs")))
            .cloned()
            .collect();
        let _ = nofollow::walk(&common.join("refs"), |path, _| {
            loose.push(path.to_owned());
            Ok(true)
        });
        tips.extend(
            loose.iter().filter_map(|path| Some((path.strip_prefix(common).ok()?.to_owned(), self.loose_ref(path)?))),
        );
        tips.extend(self.head().map(|head| ("HEAD".into(), head)));
        tips.extend(
            self.stashes().into_iter().enumerate().map(|(at, stash)| (format!("stash@{{{at}}}").into(), stash)),
        );
        tips
    }

    pub fn stashes(&self) -> Vec<ObjectId> {
        let log: Vec<ReflogEntry> =
            self.ask_about(&ReaderQuery::Reflog, &self.repository.common.join("logs/refs/stash"));
        log.iter().rev().filter_map(|stash| stash.id.checked()).collect()
    }

    /// The commits that work is put away in.
    pub fn head_and_stashes(&self) -> impl Iterator<Item = ObjectId> {
        self.head().into_iter().chain(self.stashed())
    }

    /// A stash has further commits, for the index and the untracked files.
    fn stashed(&self) -> impl Iterator<Item = ObjectId> {
        self.stashes().into_iter().flat_map(|stash| self.parents(stash).into_iter().skip(1).chain([stash]))
    }

    fn parents(&self, commit: ObjectId) -> Vec<ObjectId> {
        self.ask::<Vec<RawId>>(&ReaderQuery::Parents(commit.into()), b"").iter().filter_map(RawId::checked).collect()
    }

    /// Each commit that the tips reach by way of those that it `enters`, with its parents.
    pub fn walk(&self, mut enters: impl FnMut(ObjectId) -> bool) -> HashMap<ObjectId, Vec<ObjectId>> {
        let mut pending = VecDeque::from_iter(self.tips().into_values());
        let mut found = HashMap::new();
        while let Some(commit) = pending.pop_front().filter(|_| found.len() < MAX_COMMITS) {
            if !found.contains_key(&commit) && enters(commit) {
                let parents = self.parents(commit);
                pending.extend(&parents);
                found.insert(commit, parents);
            }
        }
        found
    }

    /// Those of `paths` that one of the new commits changes. A stash is none, and a merge changes only what no parent
    /// has.
    pub fn changed_by(&self, is_new: impl Fn(&Path) -> bool, paths: &[&PathBuf]) -> Vec<PathBuf> {
        let mut commits = self.walk(|commit| is_new(&self.repository.loose(&commit.to_string())));
        let stashed: HashSet<_> = self.stashed().collect();
        commits.retain(|commit, _| !stashed.contains(commit));
        let changes = |path: &Path, commit: ObjectId, parents: &[ObjectId]| {
            let own = self.entry(commit, path);
            if parents.is_empty() {
                own.is_some()
            } else {
                parents.iter().all(|parent| self.entry(*parent, path) != own)
            }
        };
        paths
            .iter()
            .copied()
            .filter(|path| commits.iter().any(|(commit, parents)| changes(path, *commit, parents)))
            .cloned()
            .collect()
    }

    pub fn file_in(&self, commit: ObjectId, path: &Path) -> Option<FileVersion> {
        let TreeEntry { id, mode } = self.entry(commit, path)?;
        let (kind, mode) = match mode {
            _ if mode & 0o170_000 == 0o120_000 => (FileKind::Link, 0o777),
            _ if mode & 0o100 != 0 => (FileKind::File, 0o755),
            _ => (FileKind::File, 0o644),
        };
        FileVersion::new(kind, mode, self.ask::<Option<_>>(&ReaderQuery::Blob(id), b"")?).ok()
    }

    fn entry(&self, commit: ObjectId, path: &Path) -> Option<TreeEntry> {
        let path = path.strip_prefix(&self.repository.work_tree).ok()?.into();
        self.ask(&ReaderQuery::TreeEntry { commit: commit.into(), path }, b"")
    }

    fn packed(&self) -> BTreeMap<PathBuf, ObjectId> {
        let refs: Vec<(Vec<u8>, RawId)> =
            self.ask_about(&ReaderQuery::PackedRefs(self.hash), &self.repository.common.join("packed-refs"));
        refs.iter().filter_map(|(name, id)| Some((as_path(name).to_owned(), id.checked()?))).collect()
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        let kept = |entry: &SnapshotEntry| entry.as_ref()?.version().ok();
        self.other.and_then(|other| other.get(path)).map_or_else(|| FileVersion::at(path).ok()?, kept)?.bytes
    }
}
