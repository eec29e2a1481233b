//! What a file's status tells without its content: which file it is, and whether it has changed.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// In microseconds. Clocks tick coarsely, so a file that changed this recently could change again with the same stamp.
const TICK: i64 = 10_000;

/// Microseconds since 1970.
pub type Time = i64;

/// Any change to a file moves its change time, which no process can set back.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FileStamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl FileStamp {
    pub fn of(status: &Metadata) -> Self {
        Self { inode: status.ino(), size: status.len(), changed: (status.ctime(), status.ctime_nsec()) }
    }

    /// In microseconds since 1970.
    pub(crate) fn time(self) -> i64 {
        self.changed.0.saturating_mul(1_000_000).saturating_add(self.changed.1 / 1000)
    }

    /// Whether the next change is sure to give another. With no nanoseconds, the file system counts in seconds.
    pub fn is_reliable(self) -> bool {
        time_of(SystemTime::now()).saturating_sub(self.time()) > if self.changed.1 == 0 { 2_000_000 } else { TICK }
    }
}

pub fn time_of(moment: SystemTime) -> Time {
    moment.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as Time)
}

/// An inode's number is soon used again, so its time of birth goes with it.
pub fn identity(status: &Metadata) -> (u64, u64) {
    let born = status.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
    (status.ino(), born.map_or(status.dev(), |born| born.as_nanos() as u64))
}
