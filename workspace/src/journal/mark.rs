//! What stands at a path, in a form that can be compared.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::git::index::staged_digest;
use crate::place::{self, Place};

/// A larger file is known by its size and time.
const MAX_HASHED: u64 = 256 << 20;

/// A larger one is neither shown nor kept in a proposal.
pub const MAX_VERSION: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    File,
    Folder,
    Link,
    Pipe,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mark {
    pub kind: Kind,
    pub mode: u32,
    pub(crate) content: Content,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Content {
    None,
    Digest([u8; 32]),
    Large { size: u64, modified: (i64, i64) },
}

/// A file or link with its content, if that is not too large.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub mark: Mark,
    pub bytes: Option<Vec<u8>>,
}

impl Mark {
    /// A socket or a device counts as nothing.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        place::status(path)?.map_or(Ok(None), |status| Self::of(path, &status))
    }

    pub(crate) fn of(path: &Path, status: &Metadata) -> io::Result<Option<Self>> {
        let (kind, content) = match status.file_type() {
            kind if kind.is_dir() => (Kind::Folder, Content::None),
            kind if kind.is_fifo() => (Kind::Pipe, Content::None),
            kind if kind.is_symlink() => (Kind::Link, digest(&link_target(path)?[..])?),
            kind if !kind.is_file() => return Ok(None),
            _ if status.len() > MAX_HASHED => {
                (Kind::File, Content::Large { size: status.len(), modified: (status.mtime(), status.mtime_nsec()) })
            }
            _ if let Some(staged) = staged_digest(path) => (Kind::File, Content::Digest(staged)),
            _ => (Kind::File, digest(place::reader(path)?.take(status.len()))?),
        };
        Ok(Some(Self { kind, mode: status.mode() & 0o7777, content }))
    }
}

impl Version {
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        let Some(mark) = Mark::at(path)? else { return Ok(None) };
        let bytes = match mark.kind {
            Kind::File => small(place::reader(path)?)?,
            Kind::Link => Some(link_target(path)?),
            Kind::Folder | Kind::Pipe => Some(Vec::new()),
        };
        Ok(Some(Self { mark, bytes }))
    }

    pub(crate) fn new(kind: Kind, mode: u32, bytes: Vec<u8>) -> io::Result<Self> {
        Ok(Self { mark: Mark { kind, mode, content: digest(&bytes[..])? }, bytes: Some(bytes) })
    }
}

fn small(file: File) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let size = file.take(MAX_VERSION + 1).read_to_end(&mut bytes)?;
    Ok(Some(bytes).filter(|_| size as u64 <= MAX_VERSION))
}

pub(crate) fn link_target(path: &Path) -> io::Result<Vec<u8>> {
    Ok(Place::at(path, |place| place.path().read_link())?.into_os_string().into_vec())
}

fn digest(mut source: impl Read) -> io::Result<Content> {
    let (mut context, mut buffer) = (Context::new(&SHA256), [0; 16 << 10]);
    loop {
        match source.read(&mut buffer)? {
            0 => return Ok(Content::Digest(context.finish().as_ref().try_into().map_err(io::Error::other)?)),
            count => context.update(&buffer[..count]),
        }
    }
}
