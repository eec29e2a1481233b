//! The journals of one workspace: starting, finding and removing them.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Finished, Journal, JournalHeader, JournalScope, Role, Snapshot, VERSION};
use crate::{Error, failed, nofollow, stored};

/// Whatever their size.
const MAX_KEPT: usize = 200;

pub struct Journals(pub PathBuf);

impl Journals {
    /// It may save `cap` bytes.
    pub fn begin(&self, id: &str, header: JournalHeader, cap: u64) -> Journal {
        Journal {
            id: id.into(),
            scope: header.scope(),
            header,
            folder: self.0.join(id),
            cap,
            snapshot: None,
            moved: HashMap::new(),
            hard_links: Default::default(),
            restored: Default::default(),
        }
    }

    /// Those whose session ended without finishing them.
    pub fn crashed(&self) -> Result<Vec<Journal>, Error> {
        let mut crashed = Vec::new();
        for id in self.names().iter().filter_map(|name| name.strip_suffix(".open")) {
            let folder = self.0.join(id).with_extension("open");
            match header(&folder).and_then(|header| Ok((header, Snapshot::open(&folder)?))) {
                // Its session has ended since, and let go of the lock.
                Ok(_) if !folder.exists() => {}
                Ok((header, snapshot)) => crashed.push(Journal {
                    scope: scope_of(&header, &snapshot),
                    snapshot: Some(snapshot),
                    ..self.begin(id, header, u64::MAX)
                }),
                // It is still running, or only just starting or ending.
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::NotFound) => {}
                Err(error) => return Err(failed("read the journal", &folder)(error)),
            }
        }
        Ok(crashed)
    }

    /// The finished ones, oldest first.
    pub fn ids(&self) -> Vec<String> {
        self.names().into_iter().filter(|name| !name.contains('.')).collect()
    }

    pub fn is_staged(&self, id: &str) -> bool {
        header(&self.0.join(id)).is_ok_and(|header| header.role == Role::Staged)
    }

    pub fn open(&self, id: &str) -> Result<Finished, Error> {
        let folder = self.0.join(id);
        let open = || {
            let header = header(&folder)?;
            let snapshot = Snapshot::open(&folder)?;
            let fingerprints: Vec<(std::ffi::OsString, _)> =
                postcard::from_bytes(&fs::read(folder.join("marks"))?).map_err(io::Error::other)?;
            let fingerprints = fingerprints.into_iter().map(|(path, fingerprint)| (path.into(), fingerprint)).collect();
            let ended = folder
                .join("marks")
                .metadata()
                .map(|fingerprints| (fingerprints.mtime(), fingerprints.mtime_nsec()))?;
            io::Result::Ok(Finished {
                id: id.into(),
                scope: scope_of(&header, &snapshot),
                header,
                snapshot,
                fingerprints,
                ended,
            })
        };
        open().map_err(failed("read the journal", &folder))
    }

    pub fn size(&self, id: &str) -> u64 {
        ["entries", "content", "marks"]
            .iter()
            .filter_map(|name| self.0.join(id).join(name).metadata().ok())
            .map(|file| file.blocks() * 512)
            .sum()
    }

    pub fn age(&self, id: &str) -> Option<std::time::Duration> {
        self.0.join(id).join("marks").metadata().ok()?.modified().ok()?.elapsed().ok()
    }

    pub fn remove(&self, id: &str) -> Result<(), Error> {
        let folder = self.0.join(id);
        remove(&folder).map_err(failed("remove the journal", &folder))
    }

    pub fn has(&self, id: &str) -> bool {
        self.0.join(id).exists()
    }

    /// Removes the oldest until the rest fit. The latest stays, and so does staged work, which exists nowhere else.
    pub fn trim(&self, cap: u64) {
        let mut total = 0;
        for (count, id) in self.ids().iter().rev().enumerate() {
            total += self.size(id);
            if count > 0 && (total > cap || count >= MAX_KEPT) && !self.is_staged(id) {
                // Another session may be doing the same.
                let _ = self.remove(id);
            }
        }
    }

    fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = fs::read_dir(&self.0)
            .into_iter()
            .flatten()
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .collect();
        names.sort();
        names
    }
}

/// It is renamed first, so that half of one is never taken for a whole.
pub(super) fn remove(folder: &Path) -> io::Result<()> {
    let doomed = folder.with_extension("removed");
    fs::rename(folder, &doomed).and_then(|()| nofollow::remove_tree(&doomed))
}

fn scope_of(header: &JournalHeader, snapshot: &Snapshot) -> JournalScope {
    let scope = header.scope();
    snapshot.entries.keys().for_each(|path| scope.keep_covered(path));
    scope
}

fn header(folder: &Path) -> io::Result<JournalHeader> {
    stored::decode(VERSION, &fs::read(folder.join("header"))?)
}
