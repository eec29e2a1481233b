//! The folder of a journal that saved nothing is kept for the next session. Two renames cost far less than making and
//! removing a folder and three files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use nix::sys::stat::futimens;
use nix::sys::time::TimeSpec;

use super::JournalFiles;
use crate::nofollow;

/// Beside the folder of journals.
fn spare_for(journal: &Path) -> PathBuf {
    journal.parent().unwrap_or(journal).with_file_name("spare-journal")
}

/// Fails if there is a spare one already.
pub fn keep(open: &Path) -> io::Result<()> {
    fs::rename(open, spare_for(open))
}

/// Makes the spare one, if there is one, into the journal `open`.
pub fn reuse(open: &Path, header: &[u8]) -> Option<JournalFiles> {
    // Only one session's rename succeeds, and under this name nobody takes it for a crashed session's.
    let claimed = open.with_extension("new");
    fs::rename(spare_for(open), &claimed).ok()?;
    let prepare = || {
        let files =
            Some(JournalFiles::open(&claimed)?).filter(JournalFiles::is_unused).ok_or(io::ErrorKind::InvalidData)?;
        // After a crash, this time is the session's last sign of life.
        futimens(&files.records.file, &TimeSpec::UTIME_OMIT, &TimeSpec::UTIME_NOW)?;
        // In place, since to free a block is slow.
        let mut file = File::options().write(true).open(claimed.join("header"))?;
        file.write_all(header)?;
        file.set_len(header.len() as u64)?;
        fs::rename(&claimed, open).map(|()| files)
    };
    prepare().inspect_err(|_| drop(nofollow::remove_tree(&claimed))).ok()
}
