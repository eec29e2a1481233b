//! The file `records` of a journal: all that a session did to the workspace, in order. It only grows.
//!
//! Each record has its length at both ends, so the latest can be read without the rest, and a checksum.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::content::{Content, Saved, SnapshotEntry, damaged};
use super::file_stamp::Time;
use super::state::State;
use crate::git::values::{GitChange, RawId};

const LENGTH: usize = size_of::<u32>();
/// Two lengths and the checksum.
const FRAME: usize = 3 * LENGTH;
const READ_AT_ONCE: u64 = 64 << 10;

/// These are stored. A new kind goes at the end.
#[derive(Clone, Serialize, Deserialize)]
pub enum Record {
    /// The records up to the next one are the changes that followed it.
    Checkpoint {
        number: u32,
        time: Time,
        message: Option<String>,
    },
    /// The line of a command that makes some of them.
    Command(String),
    /// The session is about to change this.
    Before {
        path: OsString,
        time: Time,
        entry: SnapshotEntry,
        author: Author,
    },
    /// How that change left it. Of several, the last counts.
    After {
        path: OsString,
        state: State,
    },
    /// A command that is about to run may destroy this. It counts only if a power failure has lost its `Before`.
    Doomed {
        path: OsString,
        saved: Saved,
    },
    /// To a ref, the stash or the index of this git folder. `head` is the commit that was checked out.
    Git {
        folder: OsString,
        time: Time,
        head: Option<RawId>,
        change: GitChange,
    },
    /// A pack of objects that earlier values of that folder need.
    Pack {
        folder: OsString,
        pack: Saved,
    },
    /// Git has made this object.
    Object(OsString),
    /// Git has taken or released this lock file.
    Lock {
        path: OsString,
        time: Time,
        is_held: bool,
    },
    /// Each `After` so far was written ahead, and says what Stockade itself was about to write.
    Planned,
    /// Checkpoints have been taken out.
    Thinned,
    End {
        time: Time,
    },
}

/// Whose work a version of a file is.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Author {
    /// It is from before the session first changed that path.
    Earlier,
    Session,
    /// Someone else has changed it since the session last did.
    Other,
}

impl Record {
    pub fn time(&self) -> Option<Time> {
        match self {
            Self::Checkpoint { time, .. } | Self::Before { time, .. } | Self::Git { time, .. } | Self::End { time } => {
                Some(*time)
            }
            _ => None,
        }
    }

    pub(super) fn saved_mut(&mut self) -> Option<&mut Saved> {
        match self {
            Self::Before { entry, .. } => entry.as_mut(),
            Self::After { state: State::Saved(saved), .. }
            | Self::Doomed { saved, .. }
            | Self::Pack { pack: saved, .. } => Some(saved),
            _ => None,
        }
    }

    pub(super) fn path_mut(&mut self) -> Option<&mut OsString> {
        match self {
            Self::Before { path, .. }
            | Self::After { path, .. }
            | Self::Doomed { path, .. }
            | Self::Lock { path, .. } => Some(path),
            Self::Git { folder, .. } | Self::Pack { folder, .. } | Self::Object(folder) => Some(folder),
            _ => None,
        }
    }

    /// `None` unless `frame` is one whole record.
    fn decode(frame: &[u8], content: &Arc<Content>) -> Option<Self> {
        let (body, trailer) = frame.get(LENGTH..)?.split_at_checked(frame.len().checked_sub(FRAME)?)?;
        let is_whole = length_at(frame) == Some(body.len()) && *trailer == trailer_of(body);
        let mut record: Self = postcard::from_bytes(is_whole.then_some(body)?).ok()?;
        if let Some(saved) = record.saved_mut() {
            saved.lies_in(content);
        }
        Some(record)
    }
}

fn length_at(bytes: &[u8]) -> Option<usize> {
    bytes.first_chunk().map(|length| u32::from_le_bytes(*length) as usize)
}

fn trailer_of(body: &[u8]) -> Vec<u8> {
    [crc32fast::hash(body), body.len() as u32].map(u32::to_le_bytes).concat()
}

pub struct RecordWriter {
    /// Locked for as long as this is open.
    pub(super) file: File,
    pub(super) length: u64,
    unwritten: Vec<u8>,
    last_alive: Instant,
}

impl RecordWriter {
    /// It writes from `length` on. Fails with `WouldBlock` if another process has the file.
    pub(super) fn new(file: File, length: u64) -> io::Result<Self> {
        file.try_lock()?;
        Ok(Self { file, length, unwritten: Vec::new(), last_alive: Instant::now() })
    }

    pub(super) fn is_unused(&self) -> bool {
        self.length == 0 && self.unwritten.is_empty()
    }

    /// It is written with the next flush.
    pub(super) fn push(&mut self, record: &Record) -> io::Result<()> {
        let body = postcard::to_stdvec(record).map_err(io::Error::other)?;
        self.unwritten.extend(u32::try_from(body.len()).map_err(io::Error::other)?.to_le_bytes());
        self.unwritten.extend(&body);
        self.unwritten.extend(trailer_of(&body));
        Ok(())
    }

    /// If this fails, the record is dropped.
    pub(super) fn write(&mut self, record: &Record) -> io::Result<()> {
        let known = self.unwritten.len();
        self.push(record).and_then(|()| self.flush()).inspect_err(|_| self.unwritten.truncate(known))
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.file.write_all_at(&self.unwritten, self.length).inspect_err(|_| drop(self.file.set_len(self.length)))?;
        self.length += self.unwritten.len() as u64;
        self.unwritten.clear();
        Ok(())
    }

    /// After a crash, the file's time tells the session's changes from later ones.
    pub(super) fn heartbeat(&mut self) -> io::Result<()> {
        if self.last_alive.elapsed().as_secs() == 0 {
            return Ok(());
        }
        self.last_alive = Instant::now();
        self.file.set_modified(SystemTime::now())
    }
}

/// Of a session that crashed, which may have left half a record at the end. Returns the length of the whole ones too.
pub fn read_forward(bytes: &[u8], content: &Arc<Content>) -> io::Result<(Vec<Record>, u64)> {
    let mut records = Vec::new();
    let mut rest = bytes;
    while let Some((frame, more)) = length_at(rest).and_then(|length| rest.split_at_checked(length + FRAME))
        && let Some(record) = Record::decode(frame, content)
    {
        records.push(record);
        rest = more;
    }
    let last = rest.last_chunk::<LENGTH>().and_then(|length| rest.len().checked_sub(length_at(length)? + FRAME));
    match last.and_then(|start| Record::decode(&rest[start..], content)) {
        Some(_) => Err(damaged("its list of changes")),
        None => Ok((records, (bytes.len() - rest.len()) as u64)),
    }
}

/// The records that end at byte `end`, oldest first. They go back to the first that `is_enough`, or else to the start.
pub fn read_backward(
    file: &File,
    end: u64,
    content: &Arc<Content>,
    mut is_enough: impl FnMut(&Record) -> bool,
) -> io::Result<Vec<Record>> {
    let broken = || damaged("its list of changes");
    let mut records = Vec::new();
    // These are the bytes from `start` to the last record that was read.
    let (mut bytes, mut start) = (Vec::new(), end);
    while !bytes.is_empty() || start > 0 {
        let needed = bytes.last_chunk::<LENGTH>().and_then(|length| length_at(length)).unwrap_or(0) + FRAME;
        let Some(at) = bytes.len().checked_sub(needed) else {
            let missing = (needed - bytes.len()) as u64;
            let count =
                Some(missing.max(READ_AT_ONCE).min(start)).filter(|count| *count >= missing).ok_or_else(broken)?;
            let mut earlier = vec![0; count as usize];
            start -= count;
            file.read_exact_at(&mut earlier, start)?;
            bytes.splice(..0, earlier);
            continue;
        };
        records.push(Record::decode(&bytes[at..], content).ok_or_else(broken)?);
        bytes.truncate(at);
        if records.last().is_some_and(&mut is_enough) {
            break;
        }
    }
    records.reverse();
    Ok(records)
}
