//! Reads a journal of version 1, which has each path only as it first was and as it was left.
//!
//! Its `entries` list the first versions, whose bytes lie in `content` as they are. `marks` was written at the end.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use serde::Deserialize;

use super::content::{Body, Content, Extent, Saved, damaged};
use super::file_stamp::time_of;
use super::fingerprint::Fingerprint;
use super::record::{Author, Record};
use super::state::State;

#[derive(Deserialize)]
struct FirstVersion {
    fingerprint: Fingerprint,
    owner: Option<(u32, u32)>,
    inode: Option<(u64, u64)>,
    size: u64,
    extents: Vec<Extent>,
}

/// The same as records, under one checkpoint. Those of a journal with no `marks` have no end.
pub fn records(folder: &Path, content: &Arc<Content>) -> io::Result<Vec<Record>> {
    let header = folder.join("header").metadata()?;
    let time = time_of(header.modified()?);
    let bytes = fs::read(folder.join("entries"))?;
    let (mut entries, mut rest) = (HashMap::new(), &bytes[..]);
    while let Ok(((path, first), more)) = postcard::take_from_bytes::<(OsString, Option<FirstVersion>)>(rest) {
        let saved = |FirstVersion { fingerprint, owner, inode, size, extents }| {
            let (body, content) = (Body::Extents(extents), Some(Arc::clone(content)));
            Saved { fingerprint, stamp: None, owner, inode, size, body, content }
        };
        entries.insert(path, first.map(saved));
        rest = more;
    }
    let mut records = vec![Record::Checkpoint { number: 1, time, message: None }];
    let before = |(path, entry): (&OsString, &Option<Saved>)| Record::Before {
        path: path.clone(),
        time,
        entry: entry.clone(),
        author: Author::Earlier,
    };
    records.extend(entries.iter().map(before));

    let marks = match fs::read(folder.join("marks")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(records),
        marks => marks?,
    };
    let marks = postcard::take_from_bytes::<Vec<(OsString, Option<Fingerprint>)>>(&marks)
        .ok()
        .filter(|(_, rest)| rest.is_empty());
    let (marks, _) = marks.ok_or_else(|| damaged("its list of changes"))?;
    for (path, fingerprint) in marks {
        if !entries.contains_key(&path) {
            return Err(damaged("its list of changes"));
        }
        records.push(Record::After { path, state: fingerprint.map_or(State::Absent, |left| State::Seen(left, None)) });
    }
    let ended = folder.join("marks").metadata()?;
    records.push(Record::End { time: ended.mtime() * 1_000_000 + ended.mtime_nsec() / 1000 });
    Ok(records)
}
