//! A repository's refs and commits: as they are, as they were before a session, or as a staged session would leave them.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_hash::ObjectId;
use gix_object::tree::EntryMode;
use gix_object::{CommitRef, TreeRef};
use tempfile::TempDir;

use crate::git::objects::Objects;
use crate::git::{Repository, as_path};
use crate::{Entry, Kind, Snapshot, Version, place};

/// Past this many, a commit counts as not reached.
const MAX_COMMITS: usize = 100_000;

pub struct History<'a> {
    repository: &'a Repository,
    objects: Objects,
    /// What differs from the disk.
    other: Option<&'a Snapshot>,
    _staged_objects: Option<TempDir>,
}

impl<'a> History<'a> {
    pub fn now(repository: &'a Repository) -> Option<Self> {
        Self::before(repository, None)
    }

    pub fn before(repository: &'a Repository, other: Option<&'a Snapshot>) -> Option<Self> {
        Self::open(repository, other, None)
    }

    fn open(repository: &'a Repository, other: Option<&'a Snapshot>, staged: Option<TempDir>) -> Option<Self> {
        let mut folders = vec![repository.unless_foreign()?.common.join("objects")];
        folders.extend(repository.granted_alternates.iter().cloned());
        folders.extend(staged.iter().filter_map(|folder| folder.path().canonicalize().ok()));
        Some(Self {
            repository,
            objects: Objects::new(folders, repository.hash_kind()),
            other,
            _staged_objects: staged,
        })
    }

    pub fn staged(repository: &'a Repository, stage: &'a Snapshot) -> Option<Self> {
        let (folder, real) = (tempfile::tempdir().ok()?, repository.common.join("objects"));
        for (path, saved) in
            stage.entries.iter().filter_map(|(path, entry)| Some((path.strip_prefix(&real).ok()?, entry.as_ref()?)))
        {
            if saved.mark.kind == Kind::File {
                fs::create_dir_all(folder.path().join(path.parent()?)).ok()?;
                stage.write_out(saved, &File::create_new(folder.path().join(path)).ok()?).ok()?;
            }
        }
        Self::open(repository, Some(stage), Some(folder))
    }

    pub fn head(&self) -> Option<ObjectId> {
        let head = self.read(&self.repository.own.join("HEAD"))?;
        match head.trim_ascii_end().strip_prefix(b"ref: ") {
            Some(name) if !name.starts_with(b"refs/") || gix_validate::reference::name(name.into()).is_err() => None,
            Some(name) => id(&self.read(&self.repository.common.join(as_path(name))).unwrap_or_default())
                .or_else(|| self.packed().remove(as_path(name))),
            None => id(&head),
        }
    }

    /// Each ref, HEAD and each stash, by name.
    pub fn tips(&self) -> BTreeMap<PathBuf, ObjectId> {
        let (common, mut tips) = (&self.repository.common, self.packed());
        let mut loose: Vec<_> = self
            .other
            .iter()
            .flat_map(|other| other.entries.keys())
            .filter(|path| path.starts_with(common.join("refs")))
            .cloned()
            .collect();
        let _ = place::walk(&common.join("refs"), |path, _| {
            loose.push(path.to_owned());
            Ok(true)
        });
        tips.extend(
            loose.iter().filter_map(|path| Some((path.strip_prefix(common).ok()?.to_owned(), id(&self.read(path)?)?))),
        );
        tips.extend(self.head().map(|head| ("HEAD".into(), head)));
        tips.extend(
            self.stashes().into_iter().enumerate().map(|(at, stash)| (format!("stash@{{{at}}}").into(), stash)),
        );
        tips
    }

    pub fn stashes(&self) -> Vec<ObjectId> {
        let log = self.read(&self.repository.common.join("logs/refs/stash")).unwrap_or_default();
        log.rsplit(|&byte| byte == b'\n').filter_map(|line| id(line.split(|&byte| byte == b' ').nth(1)?)).collect()
    }

    /// The commits that work is put away in.
    pub fn keepers(&self) -> impl Iterator<Item = ObjectId> {
        self.head().into_iter().chain(self.stashed())
    }

    /// A stash has further commits, for the index and the untracked files.
    fn stashed(&self) -> impl Iterator<Item = ObjectId> {
        self.stashes().into_iter().flat_map(|stash| self.parents(stash).into_iter().skip(1).chain([stash]))
    }

    fn parents(&self, commit: ObjectId) -> Vec<ObjectId> {
        self.read_commit(commit, |commit| commit.parents().collect()).unwrap_or_default()
    }

    fn read_commit<T>(&self, id: ObjectId, part: impl FnOnce(CommitRef<'_>) -> T) -> Option<T> {
        CommitRef::from_bytes(&self.objects.find(id, gix_object::Kind::Commit)?, self.objects.hash).ok().map(part)
    }

    /// Each commit that the tips reach by way of those that it `enters`, with its parents.
    pub fn walk(&self, mut enters: impl FnMut(ObjectId) -> bool) -> HashMap<ObjectId, Vec<ObjectId>> {
        let (mut pending, mut found) = (VecDeque::from_iter(self.tips().into_values()), HashMap::new());
        while let Some(commit) = pending.pop_front().filter(|_| found.len() < MAX_COMMITS) {
            if !found.contains_key(&commit) && enters(commit) {
                let parents = self.parents(commit);
                pending.extend(&parents);
                found.insert(commit, parents);
            }
        }
        found
    }

    /// Those of `paths` that one of the new commits changes. A stash is none, and a merge changes only what no parent has.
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

    pub fn file_in(&self, commit: ObjectId, path: &Path) -> Option<Version> {
        let (id, mode) = self.entry(commit, path)?;
        let (kind, mode) = if mode.is_link() {
            (Kind::Link, 0o777)
        } else {
            (Kind::File, if mode.is_executable() { 0o755 } else { 0o644 })
        };
        Version::new(kind, mode, self.objects.find(id, gix_object::Kind::Blob)?).ok()
    }

    fn entry(&self, commit: ObjectId, path: &Path) -> Option<(ObjectId, EntryMode)> {
        let (mut id, mut mode) = (self.read_commit(commit, |commit| commit.tree())?, None);
        for name in path.strip_prefix(&self.repository.work_tree).ok()? {
            let bytes = self.objects.find(id, gix_object::Kind::Tree)?;
            let tree = TreeRef::from_bytes(&bytes, self.objects.hash).ok()?;
            let entry = tree.entries.iter().find(|entry| entry.filename == name.as_bytes())?;
            (id, mode) = (entry.oid.to_owned(), Some(entry.mode));
        }
        Some((id, mode?))
    }

    fn packed(&self) -> BTreeMap<PathBuf, ObjectId> {
        let list = self.read(&self.repository.common.join("packed-refs")).unwrap_or_default();
        let entry = |line: &[u8]| {
            let (hex, name) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
            Some((as_path(&name[1..]).to_owned(), id(hex)?))
        };
        list.split(|&byte| byte == b'\n').filter_map(entry).collect()
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        let kept = |(other, entry): (&Snapshot, &Entry)| other.version(entry.as_ref()?).ok();
        self.other
            .and_then(|other| Some((other, other.entries.get(path)?)))
            .map_or_else(|| Version::at(path).ok()?, kept)?
            .bytes
    }
}

fn id(text: &[u8]) -> Option<ObjectId> {
    ObjectId::from_hex(text.trim_ascii_end()).ok()
}
