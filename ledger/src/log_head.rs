//! A small file beside a log that is still open. It is what tells a crash from a log that was cut short:
//! a crash leaves it behind, with the last record's digest, and only this installation's key can make one.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::key::SigningKey;

const VERSION: &str = "1";

pub(crate) struct LogHead {
    file: File,
    /// Where the line that changes starts.
    offset: u64,
}

fn path_beside(log: &Path) -> PathBuf {
    log.with_extension("open")
}

/// Ed25519 gives the same signature each time.
fn first_line(session: &str, key: &SigningKey) -> String {
    format!("{VERSION} {}\n", key.sign(format!("open {session}").as_bytes()))
}

impl LogHead {
    pub fn create(log: &Path, session: &str, key: &SigningKey) -> io::Result<Self> {
        let file = File::options().write(true).create_new(true).mode(0o600).open(path_beside(log))?;
        let line = first_line(session, key);
        file.write_all_at(line.as_bytes(), 0).map(|()| Self { file, offset: line.len() as u64 })
    }

    pub fn update(&self, records: u64, head: &str) -> io::Result<()> {
        self.file.write_all_at(format!("{records} {head}\n").as_bytes(), self.offset)
    }

    pub fn remove(log: &Path) {
        // One that stays beside a signed end says nothing.
        let _ = fs::remove_file(path_beside(log));
    }

    /// How many records the log had at least, and the digest of the last of them.
    pub fn read(log: &Path, session: &str, key: &SigningKey) -> Option<(u64, String)> {
        let text = fs::read_to_string(path_beside(log)).ok()?;
        let (records, head) = text.strip_prefix(&first_line(session, key))?.split_once(' ').unwrap_or(("0", ""));
        Some((records.parse().ok()?, head.trim_end().to_owned()))
    }
}
