//! Writes a finished journal anew: with fewer checkpoints, or for a workspace that has been renamed.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::record::{Author, Record};
use super::{JournalFiles, JournalHeader, Journals, Role};
use crate::{Error, failed, nofollow};

impl Journals {
    /// Keeps the first checkpoint, those with a message, and those at which the session met someone else's work.
    /// Returns whether it had any other.
    pub(super) fn thin(&self, id: &str) -> Result<bool, Error> {
        let (header, records) = self.read(id, None, |_| false)?;
        let mut intervals = Vec::from_iter(records.chunk_by(|_, next| !matches!(next, Record::Checkpoint { .. })));
        let is_kept = |interval: &[Record]| {
            interval.iter().any(|record| {
                matches!(
                    record,
                    Record::Checkpoint { message: Some(_), .. } | Record::Before { author: Author::Other, .. }
                )
            })
        };
        if header.role != Role::Run || intervals.iter().skip(1).all(|interval| is_kept(interval)) {
            return Ok(false);
        }
        let mut thinned = vec![Record::Thinned];
        for (joined, mut records) in
            intervals.chunk_by_mut(|_, next| !is_kept(next)).map(|joined| (joined.len(), joined.concat()))
        {
            if joined > 1 {
                join(&mut records);
            }
            thinned.extend(records);
        }
        let folder = self.0.join(id);
        let swap = |draft: PathBuf| {
            renameat_with(CWD, &draft, CWD, &folder, RenameFlags::EXCHANGE)?;
            nofollow::remove_tree(&draft)
        };
        write(&folder, &header, thinned).and_then(swap).map(|()| true).map_err(failed("thin the journal", &folder))
    }

    /// Moves staged changes here from the journals of the folder that is now `root`. `header` is theirs from now on.
    pub fn adopt(&self, from: &Self, id: &str, root: &Path, origin: String) -> Result<(), Error> {
        let (mut header, mut records) = from.read(id, None, |_| false)?;
        let earlier = PathBuf::from(header.roots.first().cloned().unwrap_or_default());
        let JournalHeader { roots, known_seals, absent_seals, .. } = &mut header;
        for path in roots
            .iter_mut()
            .chain(known_seals)
            .chain(absent_seals)
            .chain(records.iter_mut().filter_map(Record::path_mut))
        {
            if let Ok(rest) = Path::new(path).strip_prefix(&earlier) {
                *path = PathBuf::from_iter(root.iter().chain(rest)).into();
            }
        }
        let folder = self.0.join(id);
        let moved =
            write(&folder, &JournalHeader { origin, ..header }, records).and_then(|draft| fs::rename(draft, &folder));
        moved.map_err(failed("move the staged changes to", &folder)).and_then(|()| from.remove(id))
    }
}

/// Makes one interval of several: each path keeps its first `Before` and its last `After`.
fn join(records: &mut Vec<Record>) {
    let mut last_after: HashMap<OsString, usize> = HashMap::new();
    let mut first_before: HashMap<OsString, usize> = HashMap::new();
    for (at, record) in records.iter().enumerate() {
        match record {
            Record::Before { path, .. } => drop(first_before.entry(path.clone()).or_insert(at)),
            Record::After { path, .. } => drop(last_after.insert(path.clone(), at)),
            _ => {}
        }
    }
    let mut places = 0..;
    records.retain(|record| match (record, places.next()) {
        (Record::Checkpoint { .. }, at) => at == Some(0),
        (Record::Before { path, .. }, at) => first_before.get(path).copied() == at,
        (Record::After { path, .. }, at) => last_after.get(path).copied() == at,
        (Record::Doomed { .. } | Record::Lock { .. }, _) => false,
        _ => true,
    });
}

/// Returns the draft, which lies beside `folder` and is on the disk.
fn write(folder: &Path, header: &JournalHeader, records: Vec<Record>) -> io::Result<PathBuf> {
    let draft = folder.with_extension(format!("draft-{}", std::process::id()));
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&draft)?;
    let fill = || {
        let mut files = JournalFiles::open(&draft)?;
        for mut record in records {
            if let Some(saved) = record.saved_mut() {
                *saved = files.content.copy(saved)?;
            }
            files.records.push(&record)?;
        }
        files.sync()?;
        // Its age is that of its session.
        if let Ok(ended) = folder.join("records").metadata().and_then(|status| status.modified()) {
            files.records.file.set_modified(ended)?;
        }
        header.save(&draft)?;
        fs::File::open(draft.join("header"))?.sync_data()
    };
    fill().inspect_err(|_| drop(nofollow::remove_tree(&draft))).map(|()| draft.clone())
}
