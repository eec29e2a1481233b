//! What earlier runs learnt from git's files, so that a start in an unchanged repository needs no git reader.
//!
//! It is one file in the workspace's state folder, out of every sandbox's reach, and holds no secret. If it is missing
//! or damaged, the files are only parsed again.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use aws_lc_rs::digest::{SHA256, digest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{lock, stored};

const VERSION: u32 = 1;
const MAX_ENTRIES: usize = 1024;
const MAX_VALUE: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Topic {
    Config,
    IndexEntries,
    IndexDigest,
    CleanReflogs,
}

/// For each topic and path, the digest of what the value was worked out from, and the value.
type Entries = BTreeMap<(Topic, OsString), (Vec<u8>, Vec<u8>)>;

struct Cache {
    file: Option<PathBuf>,
    /// Read when it is first needed.
    entries: Option<Entries>,
}

static CACHE: Mutex<Cache> = Mutex::new(Cache { file: None, entries: None });

/// `state_path` is the workspace's state folder. Nothing is saved until something else has made it.
pub fn cache_git_data_in(state_path: &Path) {
    *lock(&CACHE) = Cache { file: Some(state_path.join("git.bin")), entries: None };
}

impl Cache {
    fn entries(&mut self) -> &mut Entries {
        let load = || stored::decode(VERSION, &fs::read(self.file.as_ref()?).ok()?).ok();
        self.entries.get_or_insert_with(|| load().unwrap_or_default())
    }
}

/// The value that was `put` with the same `inputs`.
pub fn get<T: DeserializeOwned>(topic: Topic, path: &Path, inputs: &[u8]) -> Option<T> {
    let mut cache = lock(&CACHE);
    let (known, value) = cache.entries().get(&(topic, path.into()))?;
    (known == digest(&SHA256, inputs).as_ref()).then(|| postcard::from_bytes(value).ok())?
}

pub fn put(topic: Topic, path: &Path, inputs: &[u8], value: &impl Serialize) {
    let Some(value) = postcard::to_stdvec(value).ok().filter(|value| value.len() <= MAX_VALUE) else { return };
    let mut cache = lock(&CACHE);
    let Some(file) = cache.file.clone() else { return };
    let entries = cache.entries();
    if entries.len() >= MAX_ENTRIES {
        entries.clear();
    }
    entries.insert((topic, path.into()), (digest(&SHA256, inputs).as_ref().to_vec(), value));
    let _ = stored::encode(VERSION, entries).map(|bytes| stored::save(&file, &bytes));
}
