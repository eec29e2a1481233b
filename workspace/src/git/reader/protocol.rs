//! All that is said between the supervisor and a git reader.
//!
//! The supervisor sends a [`ReaderSetup`], and the reader reports whether it is confined. Then each [`ReaderQuery`] is
//! followed by the content of the file that it is about, and gets one reply. A frame is a length and that many bytes.

use std::ffi::OsString;
use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::git::setting::Setting;
use crate::git::values::RawId;

/// The object folders that the reader may read. It can open nothing else.
pub type ReaderSetup = Vec<OsString>;

/// Each names its reply.
#[derive(Serialize, Deserialize)]
pub enum ReaderQuery {
    /// [`ParsedConfig`]
    Config,
    /// `Option<Vec<u8>>`: the config with these changes, and otherwise as it was written.
    EditConfig(Vec<ConfigEdit>),
    /// `Option<Vec<IndexEntry>>`: those at or beneath these names, or with `None` all.
    IndexEntries(HashKind, Option<Vec<Vec<u8>>>),
    /// `Option<[u8; 32]>`: a digest of what is staged, which leaves out the times of the files.
    IndexDigest,
    /// `Option<Vec<IndexChange>>`. The content is two indexes, and the earlier has this length.
    IndexChanges(HashKind, u64),
    /// `Option<RefTarget>`
    LooseRef(HashKind),
    /// `Vec<(Vec<u8>, RawId)>`: each ref by its name.
    PackedRefs(HashKind),
    /// `Vec<ReflogEntry>`: where the ref has been, oldest first.
    Reflog,
    /// `Vec<RawId>`
    Parents(RawId),
    /// `Option<TreeEntry>`
    TreeEntry { commit: RawId, path: OsString },
    /// `Option<Vec<u8>>`
    Blob(RawId),
}

#[derive(Serialize, Deserialize)]
pub enum ParsedConfig {
    Settings(Vec<Setting>),
    /// With the parser's own words.
    Invalid(String),
}

/// Gives a key these values in place of all that it has.
#[derive(Serialize, Deserialize)]
pub struct ConfigEdit {
    pub key: crate::git::inert::Key,
    pub values: Vec<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
pub struct IndexEntry {
    pub name: Vec<u8>,
    pub id: RawId,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct TreeEntry {
    pub id: RawId,
    pub mode: u16,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum HashKind {
    Sha1,
    Sha256,
}

impl From<HashKind> for gix_hash::Kind {
    fn from(kind: HashKind) -> Self {
        match kind {
            HashKind::Sha1 => Self::Sha1,
            HashKind::Sha256 => Self::Sha256,
        }
    }
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(message).map_err(io::Error::other)
}

pub fn decode<T: DeserializeOwned>(frame: &[u8]) -> io::Result<T> {
    postcard::from_bytes(frame).map_err(io::Error::other)
}

pub fn write_frame(mut socket: impl Write, frame: &[u8]) -> io::Result<()> {
    socket.write_all(&u32::try_from(frame.len()).map_err(io::Error::other)?.to_le_bytes())?;
    socket.write_all(frame)
}

pub fn read_frame(mut socket: impl Read, limit: u32) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let length = Some(u32::from_le_bytes(length)).filter(|length| *length <= limit);
    let mut frame = vec![0; length.ok_or(io::ErrorKind::FileTooLarge)? as usize];
    socket.read_exact(&mut frame).map(|()| frame)
}
