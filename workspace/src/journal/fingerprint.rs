//! Fingerprints: a path's kind, mode and content digest, to tell whether it has changed.

use std::fmt;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::git::index::{staged_digest, staged_digest_of};
use crate::nofollow::{self, EntryHandle};

/// A larger file is known by its size and time.
pub const MAX_HASHED: u64 = 256 << 20;

/// A larger one is neither shown nor kept in a proposal.
pub const MAX_VERSION: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileKind {
    File,
    Folder,
    Link,
    Pipe,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint {
    pub kind: FileKind,
    pub mode: u32,
    pub(crate) content: ContentId,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum ContentId {
    None,
    Digest([u8; 32]),
    Large {
        size: u64,
        modified: (i64, i64),
    },
    /// It is known only by its stamp.
    Unread,
}

/// A file or link with its content, if that is not too large.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FileVersion {
    pub fingerprint: Fingerprint,
    pub bytes: Option<Vec<u8>>,
}

/// Stored proposals hold digests of this text, so it must stay as it is.
impl fmt::Debug for Fingerprint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, mode, content } = self;
        write!(formatter, "Mark {{ kind: {kind:?}, mode: {mode}, content: {content:?} }}")
    }
}

impl Fingerprint {
    /// A socket or a device counts as nothing.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        nofollow::status(path)?.map_or(Ok(None), |status| Self::of(path, &status))
    }

    pub(super) fn has_content(&self, bytes: &[u8]) -> bool {
        digest(bytes).is_ok_and(|content| content == self.content)
            || (bytes.starts_with(b"DIRC")
                && staged_digest_of(bytes).is_some_and(|staged| ContentId::Digest(staged) == self.content))
    }

    pub(crate) fn of(path: &Path, status: &Metadata) -> io::Result<Option<Self>> {
        let (kind, content) = match status.file_type() {
            kind if kind.is_dir() => (FileKind::Folder, ContentId::None),
            kind if kind.is_fifo() => (FileKind::Pipe, ContentId::None),
            kind if kind.is_symlink() => (FileKind::Link, digest(&link_target(path)?[..])?),
            kind if !kind.is_file() => return Ok(None),
            _ if status.len() > MAX_HASHED => (
                FileKind::File,
                ContentId::Large { size: status.len(), modified: (status.mtime(), status.mtime_nsec()) },
            ),
            _ if let Some(staged) = staged_digest(path) => (FileKind::File, ContentId::Digest(staged)),
            _ => (FileKind::File, digest(nofollow::reader(path)?.take(status.len()))?),
        };
        Ok(Some(Self { kind, mode: status.mode() & 0o7777, content }))
    }
}

impl FileVersion {
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        let Some(fingerprint) = Fingerprint::at(path)? else { return Ok(None) };
        let bytes = match fingerprint.kind {
            FileKind::File => small(nofollow::reader(path)?)?,
            FileKind::Link => Some(link_target(path)?),
            FileKind::Folder | FileKind::Pipe => Some(Vec::new()),
        };
        Ok(Some(Self { fingerprint, bytes }))
    }

    pub(crate) fn new(kind: FileKind, mode: u32, bytes: Vec<u8>) -> io::Result<Self> {
        Ok(Self { fingerprint: Fingerprint { kind, mode, content: digest(&bytes[..])? }, bytes: Some(bytes) })
    }
}

fn small(file: File) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let size = file.take(MAX_VERSION + 1).read_to_end(&mut bytes)?;
    Ok(Some(bytes).filter(|_| size as u64 <= MAX_VERSION))
}

pub(crate) fn link_target(path: &Path) -> io::Result<Vec<u8>> {
    Ok(EntryHandle::at(path, |handle| handle.path().read_link())?.into_os_string().into_vec())
}

fn digest(mut source: impl Read) -> io::Result<ContentId> {
    let (mut context, mut buffer) = (Context::new(&SHA256), [0; 16 << 10]);
    loop {
        match source.read(&mut buffer)? {
            0 => return Ok(ContentId::Digest(context.finish().as_ref().try_into().map_err(io::Error::other)?)),
            count => context.update(&buffer[..count]),
        }
    }
}
