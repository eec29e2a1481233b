//! Tells that a file or folder is unchanged without reading it: any change moves its change time, which no process can
//! set back.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::statfs::{self, FsType, Statfs};
use serde::{Deserialize, Serialize};

/// Clocks tick coarsely, so what changed this recently could change again with no sign.
const SETTLED: Duration = Duration::from_millis(50);

/// Network and FUSE file systems may report stale times.
const EXACT_TIMES: [FsType; 7] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    FsType(0x5846_5342), // XFS
    FsType(0x2fc1_2fc1), // ZFS
];

/// Inode and change time. It counts only on a file system that `has_exact_times`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp(u64, i64, i64);

impl Stamp {
    /// `None` if the next change might leave it the same.
    pub fn of(status: &Metadata) -> Option<Self> {
        // With no nanoseconds, the file system counts in seconds.
        let nanoseconds = u32::try_from(status.ctime_nsec()).ok().filter(|&nanoseconds| nanoseconds != 0)?;
        let changed = UNIX_EPOCH.checked_add(Duration::new(status.ctime().try_into().ok()?, nanoseconds))?;
        let is_settled = SystemTime::now().duration_since(changed).is_ok_and(|age| age > SETTLED);
        is_settled.then(|| Self(status.ino(), status.ctime(), status.ctime_nsec()))
    }
}

pub fn has_exact_times(system: nix::Result<Statfs>) -> bool {
    system.is_ok_and(|system| EXACT_TIMES.contains(&system.filesystem_type()))
}
