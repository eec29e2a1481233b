//! Saved files. `entries` lists them, and `content` holds their bytes one after another. Both only grow.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use serde::{Deserialize, Serialize};

use super::fingerprint::{FileKind, FileVersion, Fingerprint, MAX_VERSION, link_target};
use crate::nofollow;

/// A file system that can share blocks does so only between whole ones.
const BLOCK: u64 = 4096;

/// `None` if nothing was there.
pub type SnapshotEntry = Option<Saved>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Saved {
    pub fingerprint: Fingerprint,
    /// With none, it takes its folder's.
    pub(super) owner: Option<(u32, u32)>,
    /// Its `identity`. For a folder, and for a file that has other names.
    pub(super) inode: Option<(u64, u64)>,
    pub(super) size: u64,
    /// The rest of it is holes.
    pub(super) extents: Vec<Extent>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Extent {
    in_file: u64,
    in_content: u64,
    length: u64,
}

pub struct Snapshot {
    pub(crate) entries: HashMap<PathBuf, SnapshotEntry>,
    /// Locked for as long as this is open.
    pub(super) list: File,
    list_length: u64,
    /// New paths in a folder of the session's own. If a crash loses these, a walk of that folder finds them.
    unwritten: Vec<u8>,
    last_alive: SystemTime,
    content: File,
    content_length: u64,
    /// A second name for a file must get the content that the first was saved with.
    by_inode: HashMap<(u64, u64), Saved>,
}

impl Snapshot {
    /// Fails with `WouldBlock` if another process has it open.
    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        let open = |name| {
            File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(folder.join(name))
        };
        let mut snapshot = Self::new(open("entries")?, open("content")?)?;
        let mut bytes = Vec::new();
        snapshot.list.try_lock()?;
        snapshot.list.read_to_end(&mut bytes)?;
        // A crash may have left half an entry at the end. Its change never began.
        let mut rest = &bytes[..];
        while let Ok(((path, entry), more)) = postcard::take_from_bytes::<(OsString, SnapshotEntry)>(rest) {
            snapshot.entries.insert(path.into(), entry);
            rest = more;
        }
        Ok(Self { list_length: (bytes.len() - rest.len()) as u64, ..snapshot })
    }

    pub(crate) fn temporary() -> io::Result<Self> {
        Self::new(tempfile::tempfile()?, tempfile::tempfile()?)
    }

    fn new(list: File, content: File) -> io::Result<Self> {
        Ok(Self {
            entries: HashMap::new(),
            list,
            list_length: 0,
            unwritten: Vec::new(),
            last_alive: SystemTime::now(),
            content_length: content.metadata()?.len(),
            content,
            by_inode: HashMap::new(),
        })
    }

    pub(super) fn is_unused(&self) -> bool {
        self.entries.is_empty() && self.content_length == 0 && self.list.metadata().is_ok_and(|list| list.len() == 0)
    }

    pub(super) fn add(&mut self, path: &Path, entry: SnapshotEntry) -> io::Result<()> {
        let can_wait =
            entry.is_none() && matches!(path.parent().and_then(|folder| self.entries.get(folder)), Some(None));
        let known = self.unwritten.len();
        postcard::to_io(&(path.as_os_str(), &entry), &mut self.unwritten).map_err(io::Error::other)?;
        match can_wait && known < BLOCK as usize {
            true => self.heartbeat(),
            false => self.flush(),
        }
        .inspect_err(|_| self.unwritten.truncate(known))?;
        self.entries.insert(path.to_owned(), entry);
        Ok(())
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.list
            .write_all_at(&self.unwritten, self.list_length)
            .inspect_err(|_| drop(self.list.set_len(self.list_length)))?;
        self.list_length += self.unwritten.len() as u64;
        self.unwritten.clear();
        Ok(())
    }

    /// After a crash, the list's time tells the session's changes from later ones.
    pub(super) fn heartbeat(&mut self) -> io::Result<()> {
        if self.last_alive.elapsed().is_ok_and(|since| since.as_secs() == 0) {
            return Ok(());
        }
        self.last_alive = SystemTime::now();
        self.list.set_modified(self.last_alive)
    }

    /// Copies what stands at `path`. Fails with `QuotaExceeded` if the content would then be larger than `cap`.
    pub(super) fn take(&mut self, path: &Path, cap: u64) -> io::Result<SnapshotEntry> {
        let Some(status) = nofollow::status(path)? else { return Ok(None) };
        let shared = (status.is_file() && status.nlink() > 1).then(|| identity(&status));
        if let Some(saved) = shared.and_then(|inode| self.by_inode.get(&inode)) {
            return Ok(Some(saved.clone()));
        }
        let Some(fingerprint) = Fingerprint::of(path, &status)? else { return Ok(None) };
        let start = self.content_length;
        let extents = match fingerprint.kind {
            FileKind::File => self.append_file(nofollow::reader(path)?, status.len(), cap),
            FileKind::Link => self.append(&link_target(path)?),
            FileKind::Folder | FileKind::Pipe => Ok(Vec::new()),
        };
        let extents = extents.inspect_err(|_| {
            self.content_length = start;
            drop(self.content.set_len(start));
        })?;
        let size = if status.is_dir() { 0 } else { status.len() };
        let inode = shared.or(status.is_dir().then(|| identity(&status)));
        let saved = Saved { fingerprint, owner: Some((status.uid(), status.gid())), inode, size, extents };
        self.by_inode.extend(shared.map(|inode| (inode, saved.clone())));
        Ok(Some(saved))
    }

    pub(crate) fn keep(&mut self, FileVersion { fingerprint, bytes }: &FileVersion) -> io::Result<Saved> {
        let bytes = bytes.as_deref().ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(Saved {
            fingerprint: fingerprint.clone(),
            owner: None,
            inode: None,
            size: bytes.len() as u64,
            extents: self.append(bytes)?,
        })
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<Vec<Extent>> {
        let extent = Extent { in_file: 0, in_content: self.content_length, length: bytes.len() as u64 };
        self.content.write_all_at(bytes, extent.in_content)?;
        self.content_length += extent.length;
        Ok(vec![extent])
    }

    fn append_file(&mut self, file: File, size: u64, cap: u64) -> io::Result<Vec<Extent>> {
        let mut extents = Vec::new();
        let mut at = 0;
        let mut end = self.content_length;
        while at < size {
            let in_file = match lseek(&file, at as i64, Whence::SeekData) {
                Err(Errno::ENXIO) => break,
                start => start? as u64,
            };
            at = lseek(&file, in_file as i64, Whence::SeekHole)? as u64;
            let in_content = if size > 16 * BLOCK { end.next_multiple_of(BLOCK) } else { end };
            extents.push(Extent { in_file, in_content, length: at - in_file });
            end = in_content + (at - in_file);
        }
        if end > cap {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        extents
            .iter()
            .try_for_each(|part| copy((&file, part.in_file), (&self.content, part.in_content), part.length))?;
        self.content_length = end;
        Ok(extents)
    }

    pub(crate) fn write_out(&self, saved: &Saved, file: &File) -> io::Result<()> {
        file.set_len(saved.size)?;
        saved
            .extents
            .iter()
            .try_for_each(|part| copy((&self.content, part.in_content), (file, part.in_file), part.length))
    }

    pub fn version(&self, saved: &Saved) -> io::Result<FileVersion> {
        let mut bytes = (saved.size <= MAX_VERSION).then(|| vec![0; saved.size as usize]);
        if let Some(bytes) = &mut bytes {
            for part in &saved.extents {
                let range = part.in_file as usize..(part.in_file + part.length) as usize;
                self.content.read_exact_at(bytes.get_mut(range).ok_or(io::ErrorKind::InvalidData)?, part.in_content)?;
            }
        }
        Ok(FileVersion { fingerprint: saved.fingerprint.clone(), bytes })
    }
}

/// An inode's number is soon used again, so its time of birth goes with it.
pub(super) fn identity(status: &std::fs::Metadata) -> (u64, u64) {
    let born = status.created().ok().and_then(|born| born.duration_since(SystemTime::UNIX_EPOCH).ok());
    (status.ino(), born.map_or(status.dev(), |born| born.as_nanos() as u64))
}

/// The kernel does this itself, and shares the blocks where it can.
fn copy((mut from, start): (&File, u64), (mut to, at): (&File, u64), length: u64) -> io::Result<()> {
    from.seek(SeekFrom::Start(start))?;
    to.seek(SeekFrom::Start(at))?;
    if io::copy(&mut from.take(length), &mut to)? == length {
        Ok(())
    } else {
        Err(io::Error::other("it shrank while it was copied"))
    }
}

pub fn kind(entry: &SnapshotEntry) -> Option<FileKind> {
    entry.as_ref().map(|saved| saved.fingerprint.kind)
}
