//! What stands at a path at one moment, and whether two such moments show the same thing.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::content::{Saved, SnapshotEntry};
use super::file_stamp::FileStamp;
use super::fingerprint::{ContentId, FileKind, Fingerprint};
use crate::nofollow;

pub type Snapshot = HashMap<PathBuf, SnapshotEntry>;

#[derive(Clone, Serialize, Deserialize)]
pub enum State {
    Absent,
    Saved(Saved),
    /// Its content was not kept.
    Seen(Fingerprint, Option<FileStamp>),
    /// It may hold anyone's work.
    Unknown,
}

impl State {
    pub fn at(path: &Path) -> io::Result<Self> {
        let Some(status) = nofollow::status(path)? else { return Ok(Self::Absent) };
        let seen = |fingerprint| Self::Seen(fingerprint, Some(FileStamp::of(&status)));
        Ok(Fingerprint::of(path, &status)?.map_or(Self::Absent, seen))
    }

    /// Of a plain file, without reading it.
    pub(super) fn unread(status: &Metadata) -> Self {
        let fingerprint =
            Fingerprint { kind: FileKind::File, mode: status.mode() & 0o7777, content: ContentId::Unread };
        Self::Seen(fingerprint, Some(FileStamp::of(status)))
    }

    pub fn fingerprint(&self) -> Option<&Fingerprint> {
        match self {
            Self::Saved(Saved { fingerprint, .. }) | Self::Seen(fingerprint, _) => Some(fingerprint),
            Self::Absent | Self::Unknown => None,
        }
    }

    pub fn kind(&self) -> Option<FileKind> {
        self.fingerprint().map(|fingerprint| fingerprint.kind)
    }

    pub(crate) fn stamp(&self) -> Option<FileStamp> {
        match self {
            Self::Saved(Saved { stamp, .. }) | Self::Seen(_, stamp) => *stamp,
            Self::Absent | Self::Unknown => None,
        }
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    /// `None` if it could not be put back.
    pub fn entry(&self) -> Option<SnapshotEntry> {
        match self {
            Self::Absent => Some(None),
            Self::Saved(saved) => Some(Some(saved.clone())),
            Self::Seen(..) | Self::Unknown => None,
        }
    }

    /// By content, where both have a digest of it.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let is_hashed = |known: &Fingerprint| matches!(known.content, ContentId::None | ContentId::Digest(_));
        match (self.fingerprint().zip(other.fingerprint()), self.stamp().zip(other.stamp())) {
            (Some((one, two)), Some((first, second))) if !is_hashed(one) || !is_hashed(two) => first == second,
            (Some((one, two)), _) => one == two,
            (None, _) => self.is_absent() && other.is_absent(),
        }
    }
}

impl From<SnapshotEntry> for State {
    fn from(entry: SnapshotEntry) -> Self {
        entry.map_or(Self::Absent, Self::Saved)
    }
}

pub fn kind(entry: &SnapshotEntry) -> Option<FileKind> {
    entry.as_ref().map(|saved| saved.fingerprint.kind)
}
