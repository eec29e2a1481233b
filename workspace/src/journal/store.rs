//! The journals of one workspace: starting, finding, reading and removing them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use super::content::{Content, damaged};
use super::record::{Record, read_backward};
use super::{Finished, Journal, JournalHeader, Role, version1};
use crate::{Error, failed, nofollow};

/// Whatever their size. They go some at a time, so that few sessions have to say so.
const MAX_KEPT: usize = 250;
const KEPT_AFTER_TRIMMING: usize = 200;
/// A folder that is being made or removed has been left behind if it is this old.
const ABANDONED: Duration = Duration::from_secs(600);

pub struct Journals(pub PathBuf);

/// What made way, by session.
#[derive(Default)]
pub struct Trimmed {
    pub thinned: Vec<String>,
    pub removed: Vec<String>,
}

impl Journals {
    /// It may save `cap` bytes.
    pub fn begin(&self, id: &str, header: JournalHeader, cap: u64) -> Journal {
        Journal::new(self.0.join(id), id, header, cap)
    }

    /// Those whose session ended without finishing them. One that is damaged is set aside, and is an error this once.
    pub fn crashed(&self) -> Vec<Result<Journal, Error>> {
        let reopen = |id: &str| {
            let open = self.0.join(id).with_extension("open");
            match Journal::reopen(self.0.join(id), id) {
                // It is still running, or only just starting or ending.
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::NotFound) => None,
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    let is_running = File::open(open.join("records")).is_ok_and(|records| records.try_lock().is_err());
                    let aside = open.with_extension("damaged");
                    (!is_running && fs::rename(&open, &aside).is_ok())
                        .then(|| Err(failed("read the journal", &aside)(error)))
                }
                journal => Some(journal.map_err(failed("read the journal", &open))),
            }
        };
        self.names().iter().filter_map(|name| reopen(name.strip_suffix(".open")?)).collect()
    }

    /// The finished ones, oldest first.
    pub fn ids(&self) -> Vec<String> {
        self.names().into_iter().filter(|name| !name.contains('.')).collect()
    }

    pub fn header(&self, id: &str) -> Result<JournalHeader, Error> {
        let folder = self.folder_of(id);
        JournalHeader::read(&folder).map(|(header, _)| header).map_err(failed("read the journal", &folder))
    }

    /// Staged work exists nowhere else, so a header that cannot be read does not hide it.
    pub fn is_staged(&self, id: &str) -> bool {
        self.header(id).map_or_else(|_| self.0.join(id).join("start").exists(), |header| header.role == Role::Staged)
            && self.has(id)
    }

    pub fn open_stage(&self, id: &str) -> Result<Finished, Error> {
        self.read(id, None, |_| false).map(|(header, records)| Finished::of(id, header, records))
    }

    /// The records back to the first that `is_enough`. With the `length` of its records, it may be still open.
    pub(crate) fn read(
        &self,
        id: &str,
        length: Option<u64>,
        is_enough: impl FnMut(&Record) -> bool,
    ) -> Result<(JournalHeader, Vec<Record>), Error> {
        let folder = self.folder_of(id);
        let read = || {
            let (header, is_version_1) = JournalHeader::read(&folder)?;
            let content = Content::of(File::open(folder.join("content"))?)?;
            let records = match is_version_1 {
                true => version1::records(&folder, &content)?,
                false => {
                    let file = File::open(folder.join("records"))?;
                    read_backward(
                        &file,
                        length.map_or_else(|| file.metadata().map(|status| status.len()), Ok)?,
                        &content,
                        is_enough,
                    )?
                }
            };
            match length.is_some() || matches!(records.last(), Some(Record::End { .. })) {
                true => Ok((header, records)),
                false => Err(damaged("its list of changes")),
            }
        };
        read().map_err(failed("read the journal", &folder))
    }

    fn folder_of(&self, id: &str) -> PathBuf {
        let finished = self.0.join(id);
        [finished.with_extension("open"), finished.with_extension("damaged")]
            .into_iter()
            .find(|other| other.exists())
            .unwrap_or(finished)
    }

    fn size(&self, name: &str) -> u64 {
        let files = fs::read_dir(self.0.join(name)).into_iter().flatten().flatten();
        files.filter_map(|file| file.metadata().ok()).map(|file| nofollow::space_of(&file)).sum()
    }

    pub fn age(&self, id: &str) -> Option<Duration> {
        self.last_written(id)?.elapsed().ok()
    }

    pub(crate) fn last_written(&self, id: &str) -> Option<SystemTime> {
        ["marks", "records"].iter().find_map(|name| self.0.join(id).join(name).metadata().ok())?.modified().ok()
    }

    pub fn remove(&self, name: &str) -> Result<(), Error> {
        let folder = self.0.join(name);
        remove(&folder).map_err(failed("remove the journal", &folder))
    }

    pub fn has(&self, id: &str) -> bool {
        self.0.join(id).exists()
    }

    /// Also one that is unfinished or damaged.
    pub fn has_any_of(&self, id: &str) -> bool {
        self.folder_of(id).exists()
    }

    pub fn has_unfinished(&self) -> bool {
        self.names().iter().any(|name| name.ends_with(".open") && self.0.join(name).join("header").exists())
    }

    /// The folders that no command reads any more: damaged ones, and those that a kill left half made or half removed.
    pub fn leftovers(&self) -> Vec<String> {
        let is_left = |name: &String| {
            let folder = self.0.join(name);
            let is_old = || {
                folder
                    .metadata()
                    .and_then(|status| status.modified())
                    .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED))
            };
            match name.split_once('.').map(|(_, ending)| ending) {
                None => false,
                Some("removed" | "damaged") => true,
                Some("open") => !folder.join("header").exists() && is_old(),
                Some(_) => is_old(),
            }
        };
        self.names().into_iter().filter(is_left).collect()
    }

    /// Makes the oldest give way until the rest fit: first their checkpoints, and then they themselves. The latest stays
    /// whole, and so does staged work, which exists nowhere else.
    pub fn trim(&self, cap: u64) -> Trimmed {
        let mut ids = self.ids();
        let mut total: u64 = ids.iter().map(|id| self.size(id)).sum();
        let mut excess = if ids.len() > MAX_KEPT { ids.len() - KEPT_AFTER_TRIMMING } else { 0 };
        let mut trimmed = Trimmed::default();
        ids.pop();
        for id in &ids {
            let before = (total > cap).then(|| self.size(id));
            // One that cannot be thinned is removed below.
            if let Some(before) = before.filter(|_| self.thin(id).unwrap_or(false)) {
                total = (total + self.size(id)).saturating_sub(before);
                trimmed.thinned.push(id.clone());
            }
        }
        for id in ids {
            if (total > cap || excess > 0) && !self.is_staged(&id) {
                total = total.saturating_sub(self.size(&id));
                excess = excess.saturating_sub(1);
                trimmed.thinned.retain(|thinned| *thinned != id);
                // Another session may be doing the same.
                trimmed.removed.extend(self.remove(&id).is_ok().then_some(id));
            }
        }
        trimmed
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).into_iter().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
        names.sort();
        names
    }
}

/// It is renamed first, so that half of one is never taken for a whole.
pub(super) fn remove(folder: &Path) -> io::Result<()> {
    let doomed = folder.with_extension("removed");
    fs::rename(folder, &doomed).and_then(|()| nofollow::remove_tree(&doomed))
}
