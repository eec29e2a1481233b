//! Tells what a change to one of git's files means as values, just before git makes it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use gix_object::bstr::ByteSlice;

use super::host::{HostGit, RefValues, commit_of_head};
use super::index::{MAX_INDEX, parse};
use super::reader::protocol::{HashKind, ReaderQuery};
use super::values::{GitChange, HEAD, IndexChange, RawId, RefTarget, ReflogEntry, STASH, is_ref_name};
use super::{GitRepository, as_path};
use crate::nofollow::{self, within};

const MAX_FILE: u64 = 256 << 20;
pub const TABLE_LIST: &str = "reftable/tables.list";

type Refs = BTreeMap<Vec<u8>, RefTarget>;

/// One git folder. It remembers what it has parsed for as long as that file stays the same.
pub struct ValueReader {
    pub git: HostGit,
    hash: HashKind,
    packed: Option<((u64, u64, i64, i64), Refs)>,
    /// By the folder of a stack of reftables, with the list that it had.
    tables: HashMap<PathBuf, (Vec<u8>, RefValues)>,
}

/// A file that is not there is empty.
fn content(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    if nofollow::is_there(path) { nofollow::read(path, limit) } else { Ok(Vec::new()) }
}

impl ValueReader {
    pub fn of(repository: GitRepository) -> io::Result<Self> {
        Ok(Self { hash: repository.hash_kind(), git: HostGit::of(repository)?, packed: None, tables: HashMap::new() })
    }

    pub fn head(&mut self) -> Option<RawId> {
        let GitRepository { own, common, .. } = self.git.repository.clone();
        let has_tables = own.join(TABLE_LIST).exists();
        commit_of_head(|name| match has_tables {
            true => {
                let folder = if name == HEAD { &own } else { &common };
                self.tables_in(folder, &folder.join(TABLE_LIST)).ok()?.refs.get(name).cloned()
            }
            false => is_ref_name(name).then(|| self.value(name).ok()?)?,
        })
    }

    fn value(&mut self, name: &[u8]) -> io::Result<Option<RefTarget>> {
        let path = self.git.repository.ref_path(name);
        match nofollow::status(&path)?.is_some_and(|status| !status.is_dir()) {
            true => self.loose(&path).map(Some),
            false => Ok(self.packed()?.get(name).cloned()),
        }
    }

    fn loose(&self, file: &Path) -> io::Result<RefTarget> {
        let target: Option<_> = parse(&ReaderQuery::LooseRef(self.hash), &nofollow::read(file, MAX_FILE)?)?;
        target.ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    fn packed_in(&self, file: &Path) -> io::Result<Refs> {
        let refs: Vec<(Vec<u8>, RawId)> = parse(&ReaderQuery::PackedRefs(self.hash), &content(file, MAX_FILE)?)?;
        Ok(refs.into_iter().map(|(name, id)| (name, RefTarget::Object(id))).collect())
    }

    fn packed(&mut self) -> io::Result<&Refs> {
        let file = self.git.repository.common.join("packed-refs");
        let stamp =
            nofollow::status(&file)?.map(|status| (status.ino(), status.len(), status.ctime(), status.ctime_nsec()));
        let stamp = stamp.unwrap_or_default();
        let refs = match self.packed.take().filter(|(known, _)| *known == stamp) {
            Some((_, refs)) => refs,
            None => self.packed_in(&file)?,
        };
        Ok(&self.packed.insert((stamp, refs)).1)
    }

    /// The loose ref is about to become as `draft`, or with none to go.
    pub fn of_loose(&mut self, name: &[u8], draft: Option<&Path>) -> io::Result<Vec<GitChange>> {
        let new = match draft {
            Some(draft) => Some(self.loose(draft)?),
            None => self.packed()?.get(name).cloned(),
        };
        let old = self.value(name)?;
        Ok(Vec::from_iter((old != new && name != STASH).then(|| GitChange::Ref { name: name.to_vec(), old, new })))
    }

    /// A loose ref hides the packed one.
    pub fn of_packed(&mut self, draft: &Path) -> io::Result<Vec<GitChange>> {
        let (new, repository) = (self.packed_in(draft)?, self.git.repository.clone());
        Ok(differences(self.packed()?, &new, |name| !repository.ref_path(name).is_file()))
    }

    pub fn of_index(&self, draft: &Path) -> io::Result<Vec<GitChange>> {
        let mut both = content(&self.git.repository.own.join("index"), MAX_INDEX)?;
        let query = ReaderQuery::IndexChanges(self.hash, both.len() as u64);
        both.extend(nofollow::read(draft, MAX_INDEX)?);
        let changes = parse::<Option<Vec<IndexChange>>>(&query, &both)?.ok_or(io::ErrorKind::InvalidData)?;
        Ok(Vec::from_iter((!changes.is_empty()).then_some(GitChange::Index(changes))))
    }

    pub fn stashes(&self) -> io::Result<Vec<ReflogEntry>> {
        Ok(parse(&ReaderQuery::Reflog, &content(&self.git.repository.common.join("logs/refs/stash"), MAX_FILE)?)?)
    }

    /// The list of the reftables in `folder` is about to become as `draft`.
    pub fn of_tables(&mut self, folder: &Path, draft: &Path) -> io::Result<Vec<GitChange>> {
        let old = self.tables_in(folder, &folder.join(TABLE_LIST))?.clone();
        // Another work tree's HEAD is not this one's.
        let is_own = folder == self.git.repository.own;
        let new = self.tables_in(folder, draft)?;
        let mut changes = differences(&old.refs, &new.refs, |name| is_own || name != HEAD);
        changes.extend(
            (old.stashes != new.stashes).then(|| GitChange::Stash { old: old.stashes, new: new.stashes.clone() }),
        );
        Ok(changes)
    }

    fn tables_in(&mut self, folder: &Path, list: &Path) -> io::Result<&RefValues> {
        let list = nofollow::read(list, MAX_FILE)?;
        let values = match self.tables.remove(folder).filter(|(known, _)| *known == list) {
            Some((_, values)) => values,
            None => self.read_tables(folder, &list)?,
        };
        Ok(&self.tables.entry(folder.to_owned()).or_insert((list, values)).1)
    }

    /// Only git reads reftables. So it is shown a git folder that has just these.
    fn read_tables(&self, folder: &Path, list: &[u8]) -> io::Result<RefValues> {
        let shadow = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir()?;
        let top = shadow.path().canonicalize()?;
        let format = if matches!(self.hash, HashKind::Sha256) { "sha256" } else { "sha1" };
        let config = format!(
            "[core]\nrepositoryformatversion = 1\n[extensions]\nrefstorage = reftable\nobjectformat = {format}\n"
        );
        ["refs", "reftable"].iter().try_for_each(|name| fs::create_dir(top.join(name)))?;
        for (name, text) in
            [("HEAD", &b"ref: refs/heads/.invalid\n"[..]), ("config", config.as_bytes()), (TABLE_LIST, list)]
        {
            fs::write(top.join(name), text)?;
        }
        for name in list.lines().map(as_path) {
            let place = within(&top.join("reftable"), name)
                .filter(|_| name.iter().count() == 1)
                .ok_or(io::ErrorKind::InvalidData)?;
            symlink(folder.join("reftable").join(name), place)?;
        }
        self.git.in_shadow(&top).values()
    }
}

fn differences(old: &Refs, new: &Refs, counts: impl Fn(&[u8]) -> bool) -> Vec<GitChange> {
    let names = BTreeSet::from_iter(old.keys().chain(new.keys()));
    let changed = names
        .into_iter()
        .filter(|name| old.get(*name) != new.get(*name) && *name != STASH && is_ref_name(name) && counts(name));
    changed
        .map(|name| GitChange::Ref { name: name.clone(), old: old.get(name).cloned(), new: new.get(name).cloned() })
        .collect()
}
