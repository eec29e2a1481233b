//! The file `header` of a journal: what it covers, and all that is needed to finish it when its session has crashed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use profiles::Patterns;
use serde::{Deserialize, Serialize};

use super::JournalScope;
use super::content::damaged;
use crate::stored;

/// Of the whole journal's format.
const VERSION: u8 = 2;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct JournalHeader {
    pub roots: Vec<OsString>,
    /// The profile's `scratch`, `secret`, `sealed`, `guarded` and `generated`.
    pub classes: [Vec<String>; 5],
    /// The sealed paths that were there at the start, and unless it is staged the masks and tracked settings.
    pub known_seals: Vec<OsString>,
    pub absent_seals: Vec<OsString>,
    /// How to load the session's profile again.
    pub origin: String,
    pub role: Role,
    /// The session whose changes it takes back.
    pub undoes: Option<String>,
    /// Of a staged session's workspace, by which that is known under another name.
    pub identity: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Run,
    /// It holds one change for each path, which leads from what the session wants to what it found.
    Staged,
    Apply,
    /// It wrote only what the user had, or has approved.
    Restore,
    /// As `Restore`, but some of it is a session's own work, which must be swept again.
    Revive,
}

impl Role {
    /// Whether its journal holds all that it was about to write, so that it can be resumed.
    pub fn is_planned(self) -> bool {
        matches!(self, Self::Restore | Self::Revive)
    }

    pub fn is_swept(self) -> bool {
        matches!(self, Self::Run | Self::Apply | Self::Revive)
    }
}

impl JournalHeader {
    pub fn scope(&self) -> JournalScope {
        JournalScope::new(self.roots.iter().map(PathBuf::from).collect(), Patterns::from_texts(&self.classes[0]))
    }

    pub fn files(&self) -> profiles::Files {
        let [scratch, secret, sealed, guarded, generated] =
            self.classes.each_ref().map(|texts| Patterns::from_texts(texts));
        profiles::Files { scratch, secret, sealed, guarded, generated, ..Default::default() }
    }

    pub(super) fn encode(&self) -> io::Result<Vec<u8>> {
        let mut bytes = stored::encode(VERSION.into(), self)?;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        Ok(bytes)
    }

    pub(super) fn save(&self, folder: &Path) -> io::Result<()> {
        stored::save(&folder.join("header"), &self.encode()?)
    }

    /// With whether the journal is of version 1.
    pub(super) fn read(folder: &Path) -> io::Result<(Self, bool)> {
        let bytes = fs::read(folder.join("header"))?;
        match bytes.split_last_chunk() {
            Some((body, sum)) if crc32fast::hash(body).to_le_bytes() == *sum => {
                Ok((stored::decode(VERSION.into(), body)?, false))
            }
            _ => {
                let (roots, classes, known_seals, absent_seals, origin, role) =
                    stored::decode(1, &bytes).map_err(|_| damaged("its header"))?;
                Ok((Self { roots, classes, known_seals, absent_seals, origin, role, ..Self::default() }, true))
            }
        }
    }
}
