//! Asks the git reader about an index, which lists the files that git tracks.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;

use nix::sys::statfs::fstatfs;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cache::{self, Topic};
use super::reader::protocol::{HashKind, IndexEntry, ReaderQuery};
use super::reader::{GitReader, ReaderError};
use crate::lock;
use crate::nofollow::open_plain;
use crate::stamp::{Stamp, has_exact_times};

pub const MAX_INDEX: u64 = 1 << 30;

static READER: Mutex<GitReader> = Mutex::new(GitReader::new(Vec::new()));

/// Entries sorted by name. An index that is missing or damaged has none.
#[derive(Default)]
pub struct Index(Vec<IndexEntry>);

impl Index {
    /// The entries at or beneath `names`, or with `None` all.
    pub fn read(path: &Path, hash: HashKind, names: Option<Vec<Vec<u8>>>) -> Result<Self, ReaderError> {
        let topic = names.is_some().then_some(Topic::IndexEntries);
        let mut entries: Vec<IndexEntry> =
            ask(path, &ReaderQuery::IndexEntries(hash, names), topic)?.unwrap_or_default();
        entries.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(Self(entries))
    }

    pub fn entries(&self) -> &[IndexEntry] {
        &self.0
    }

    pub fn entry(&self, name: &[u8]) -> Option<&IndexEntry> {
        self.starting_at(name).first().filter(|entry| entry.name == name)
    }

    /// Such a file has an entry for each side.
    pub fn is_in_conflict(&self, name: &[u8]) -> bool {
        self.starting_at(name).get(1).is_some_and(|entry| entry.name == name)
    }

    pub fn beneath(&self, folder: &[u8]) -> impl Iterator<Item = &IndexEntry> + use<'_> {
        let start = [folder, b"/"].concat();
        self.starting_at(&start).iter().take_while(move |entry| entry.name.starts_with(&start))
    }

    fn starting_at(&self, name: &[u8]) -> &[IndexEntry] {
        &self.0[self.0.partition_point(|entry| entry.name.as_slice() < name)..]
    }
}

impl IndexEntry {
    pub fn has_content(&self, bytes: &[u8]) -> bool {
        let hash = |kind| gix_object::compute_hash(kind, gix_object::Kind::Blob, bytes).ok();
        self.id.checked().is_some_and(|id| hash(id.kind()) == Some(id))
    }
}

/// If `path` is an index, a digest of what it stages. `git status` rewrites the file, and leaves this the same.
pub fn staged_digest(path: &Path) -> Option<[u8; 32]> {
    let folder = path.parent().filter(|_| path.ends_with("index"))?;
    let is_gits = folder.ends_with(".git") || folder.join("HEAD").is_file();
    is_gits.then(|| ask(path, &ReaderQuery::IndexDigest, Some(Topic::IndexDigest)).ok()?)?
}

pub fn staged_digest_of(content: &[u8]) -> Option<[u8; 32]> {
    parse(&ReaderQuery::IndexDigest, content).ok()?
}

/// For a query that needs no objects.
pub fn parse<T: DeserializeOwned>(query: &ReaderQuery, content: &[u8]) -> Result<T, ReaderError> {
    lock(&READER).ask(query, content)
}

/// The reply is cached under `topic` for as long as the file and the query stay the same.
fn ask<T: Serialize + DeserializeOwned>(
    path: &Path,
    query: &ReaderQuery,
    topic: Option<Topic>,
) -> Result<Option<T>, ReaderError> {
    let Ok((file, status)) = open_plain(path) else { return Ok(None) };
    let stamp = Stamp::of(&status).filter(|_| has_exact_times(fstatfs(&file)));
    let key = topic.zip(stamp.and_then(|stamp| postcard::to_stdvec(&(status.dev(), stamp, query)).ok()));
    if let Some(reply) = key.as_ref().and_then(|(topic, inputs)| cache::get(*topic, path, inputs)) {
        return Ok(reply);
    }
    let mut content = Vec::with_capacity(status.len().min(MAX_INDEX) as usize);
    if status.len() > MAX_INDEX || file.take(MAX_INDEX).read_to_end(&mut content).is_err() {
        return Ok(None);
    }
    let reply = lock(&READER).ask(query, &content)?;
    if let Some((topic, inputs)) = key {
        cache::put(topic, path, &inputs, &reply);
    }
    Ok(reply)
}
