//! The file `content` of a journal: the bytes of every saved version. It only grows.
//!
//! A version is cut into chunks at places that its bytes choose, so an edit changes only the chunks around it. Each
//! chunk is stored once, compressed. Nothing is handed out that does not match its version's digest.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, Mutex};

use aws_lc_rs::digest::{Context, SHA256, digest};
use fastcdc::v2020::FastCDC;
use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};
use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use serde::{Deserialize, Serialize};

use super::file_stamp::{FileStamp, identity};
use super::fingerprint::{ContentId, FileKind, FileVersion, Fingerprint, MAX_HASHED, MAX_VERSION, link_target};
use crate::{lock, nofollow};

const BLOCK: u64 = 4 << 20;
/// Up to this size a file gets small chunks, as it is likely to be edited line by line.
const SMALL_FILE: u64 = 1 << 20;
const MAX_CHUNK: usize = 128 << 10;
/// The lengths of a chunk as it is stored, and as it is. If they are equal, it is not compressed.
const CHUNK_HEADER: usize = 8;
/// After a chunk that does not shrink, this many are not tried.
const SKIPPED_CHUNKS: u32 = 15;
/// A file is refused unread if it would not fit even at this rate.
const BEST_COMPRESSION: u64 = 8;

/// `None` if nothing was there.
pub type SnapshotEntry = Option<Saved>;

/// A file, folder, link or pipe, as it once was.
#[derive(Clone, Serialize, Deserialize)]
pub struct Saved {
    pub fingerprint: Fingerprint,
    pub(crate) stamp: Option<FileStamp>,
    /// With none, it takes its folder's.
    pub(super) owner: Option<(u32, u32)>,
    /// Its `identity`. For a folder, and for a file that has other names.
    pub(super) inode: Option<(u64, u64)>,
    pub size: u64,
    pub(super) body: Body,
    #[serde(skip)]
    pub(super) content: Option<Arc<Content>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Body {
    /// For each, the size of the hole before it, and where it lies. The digest leaves the holes out.
    Chunks { places: Vec<(u64, u64)>, digest: [u8; 32] },
    /// Of a journal of version 1.
    Extents(Vec<Extent>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Extent {
    in_file: u64,
    in_content: u64,
    length: u64,
}

pub struct Content {
    file: File,
    writer: Mutex<ChunkWriter>,
}

#[derive(Default)]
struct ChunkWriter {
    length: u64,
    /// By the start of each one's digest.
    places: HashMap<[u8; 16], u64>,
    compressor: Option<Compress>,
    untried: u32,
}

pub fn damaged(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{what} is damaged"))
}

impl Content {
    pub(super) fn of(file: File) -> io::Result<Arc<Self>> {
        let writer = ChunkWriter { length: file.metadata()?.len(), ..ChunkWriter::default() };
        Ok(Arc::new(Self { file, writer: writer.into() }))
    }

    pub(crate) fn temporary() -> io::Result<Arc<Self>> {
        Self::of(tempfile::tempfile()?)
    }

    pub(super) fn is_empty(&self) -> bool {
        lock(&self.writer).length == 0
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    /// Saves what stands at `path`. Fails with `QuotaExceeded` if the content would then be larger than `cap`.
    pub(super) fn take(self: &Arc<Self>, path: &Path, status: &Metadata, cap: u64) -> io::Result<SnapshotEntry> {
        if status.is_file() {
            return self.take_file(path, &nofollow::reader(path)?, status, cap).map(Some);
        }
        let Some(fingerprint) = Fingerprint::of(path, status)? else { return Ok(None) };
        let bytes = if status.is_symlink() { link_target(path)? } else { Vec::new() };
        Ok(Some(self.keep(&FileVersion { fingerprint, bytes: Some(bytes) })?.with_status(status)))
    }

    pub(super) fn take_file(
        self: &Arc<Self>,
        path: &Path,
        file: &File,
        status: &Metadata,
        cap: u64,
    ) -> io::Result<Saved> {
        let size = status.len();
        let is_sparse = size > SMALL_FILE && status.blocks() * 512 < size;
        let parts = if is_sparse { parts_with_data(file, size)? } else { Vec::from_iter(Some(0..size)) };
        let data: u64 = parts.iter().map(|part| part.end - part.start).sum();
        if data > cap.saturating_mul(BEST_COMPRESSION) {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let body = self.store(size, cap, |take| {
            let mut buffer = vec![0; size.min(BLOCK) as usize];
            parts.iter().flat_map(|part| part.clone().step_by(BLOCK as usize).map(|at| (at, part.end))).try_for_each(
                |(at, end)| {
                    let block = &mut buffer[..(end - at).min(BLOCK) as usize];
                    file.read_exact_at(block, at).map_err(|error| match error.kind() {
                        io::ErrorKind::UnexpectedEof => io::Error::other("it shrank while it was copied"),
                        _ => error,
                    })?;
                    take(at, block)
                },
            )
        })?;
        let fingerprint = match &body {
            Body::Chunks { digest, .. } if !is_sparse && size <= MAX_HASHED && !path.ends_with("index") => {
                Fingerprint { kind: FileKind::File, mode: status.mode() & 0o7777, content: ContentId::Digest(*digest) }
            }
            _ => Fingerprint::of(path, status)?.ok_or(io::ErrorKind::NotFound)?,
        };
        Ok(self.saved(fingerprint, size, body).with_status(status))
    }

    pub(crate) fn keep(self: &Arc<Self>, FileVersion { fingerprint, bytes }: &FileVersion) -> io::Result<Saved> {
        let bytes = bytes.as_deref().ok_or(io::ErrorKind::FileTooLarge)?;
        let body = self.store(bytes.len() as u64, u64::MAX, |take| take(0, bytes))?;
        Ok(self.saved(fingerprint.clone(), bytes.len() as u64, body))
    }

    /// From another journal.
    pub(super) fn copy(self: &Arc<Self>, saved: &Saved) -> io::Result<Saved> {
        let body = self.store(saved.size, u64::MAX, |take| saved.read(take))?;
        Ok(Saved { body, content: Some(Arc::clone(self)), ..saved.clone() })
    }

    fn saved(self: &Arc<Self>, fingerprint: Fingerprint, size: u64, body: Body) -> Saved {
        Saved { fingerprint, stamp: None, owner: None, inode: None, size, body, content: Some(Arc::clone(self)) }
    }

    /// `feed` gives each block with its place in the file, in order. If this fails, nothing is kept.
    fn store(
        &self,
        size: u64,
        cap: u64,
        feed: impl FnOnce(&mut dyn FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<()>,
    ) -> io::Result<Body> {
        let (least, usual, most) =
            if size <= SMALL_FILE { (1 << 10, 2 << 10, 8 << 10) } else { (8 << 10, 32 << 10, MAX_CHUNK) };
        let writer = &mut *lock(&self.writer);
        let start = writer.length;
        writer.untried = 0;
        let (mut places, mut whole, mut end) = (Vec::new(), Context::new(&SHA256), 0);
        let stored = feed(&mut |at, block| {
            whole.update(block);
            let mut hole = at.saturating_sub(std::mem::replace(&mut end, at + block.len() as u64));
            let mut new = Vec::new();
            for chunk in FastCDC::new(block, least, usual, most) {
                places
                    .push((std::mem::take(&mut hole), writer.place(&block[chunk.offset..][..chunk.length], &mut new)));
            }
            if !new.is_empty() && writer.length + new.len() as u64 > cap {
                return Err(io::ErrorKind::QuotaExceeded.into());
            }
            self.file.write_all_at(&new, writer.length)?;
            writer.length += new.len() as u64;
            Ok(())
        });
        stored.inspect_err(|_| {
            writer.length = start;
            writer.places.retain(|_, place| *place < start);
            let _ = self.file.set_len(start);
        })?;
        Ok(Body::Chunks { places, digest: whole.finish().as_ref().try_into().map_err(io::Error::other)? })
    }

    /// Returns `None` if it is damaged.
    fn chunk(&self, place: u64, inflater: &mut Decompress) -> Option<Vec<u8>> {
        let mut header = [0; CHUNK_HEADER];
        self.file.read_exact_at(&mut header, place).ok()?;
        let &[stored, length] = header.as_chunks().0 else { return None };
        let [stored, length] = [stored, length].map(|number| u32::from_le_bytes(number) as usize);
        let mut bytes = vec![0; (stored <= length && length <= MAX_CHUNK).then_some(stored)?];
        self.file.read_exact_at(&mut bytes, place + CHUNK_HEADER as u64).ok()?;
        if stored == length {
            return Some(bytes);
        }
        let mut plain = Vec::with_capacity(length);
        inflater.reset(false);
        inflater.decompress_vec(&bytes, &mut plain, FlushDecompress::Finish).ok().map(|_| plain)
    }
}

impl ChunkWriter {
    /// Where the chunk lies, or will once `new` is written.
    fn place(&mut self, chunk: &[u8], new: &mut Vec<u8>) -> u64 {
        let key = digest(&SHA256, chunk).as_ref().first_chunk().copied().unwrap_or_default();
        if let Some(place) = self.places.get(&key) {
            return *place;
        }
        let place = self.length + new.len() as u64;
        let packed = self.compressed(chunk);
        let stored = packed.as_deref().unwrap_or(chunk);
        new.extend([stored.len(), chunk.len()].map(|length| (length as u32).to_le_bytes()).concat());
        new.extend(stored);
        self.places.insert(key, place);
        place
    }

    /// `None` unless that saves a tenth.
    fn compressed(&mut self, chunk: &[u8]) -> Option<Vec<u8>> {
        if self.untried > 0 || chunk.len() < 128 {
            self.untried = self.untried.saturating_sub(1);
            return None;
        }
        let compressor = self.compressor.get_or_insert_with(|| Compress::new(Compression::new(2), false));
        compressor.reset();
        let mut packed = Vec::with_capacity(chunk.len() * 9 / 10);
        let fits = compressor
            .compress_vec(chunk, &mut packed, FlushCompress::Finish)
            .is_ok_and(|status| status == Status::StreamEnd);
        self.untried = if fits { 0 } else { SKIPPED_CHUNKS };
        fits.then_some(packed)
    }
}

fn parts_with_data(file: &File, size: u64) -> io::Result<Vec<Range<u64>>> {
    let mut parts = Vec::new();
    let mut end = 0;
    while end < size {
        let start = match lseek(file, end as i64, Whence::SeekData) {
            Err(Errno::ENXIO) => break,
            start => start?,
        };
        end = (lseek(file, start, Whence::SeekHole)? as u64).min(size);
        parts.push((start as u64).min(end)..end);
    }
    Ok(parts)
}

impl Saved {
    pub(super) fn lies_in(&mut self, content: &Arc<Content>) {
        self.content = Some(Arc::clone(content));
    }

    fn with_status(self, status: &Metadata) -> Self {
        let inode = (status.is_dir() || (status.is_file() && status.nlink() > 1)).then(|| identity(status));
        Self { stamp: Some(FileStamp::of(status)), owner: Some((status.uid(), status.gid())), inode, ..self }
    }

    pub(crate) fn owned_as(self, other: &SnapshotEntry) -> Self {
        Self { owner: other.as_ref().and_then(|other| other.owner), ..self }
    }

    /// Reads all of it, and fails if it is not as it was saved.
    pub fn verify(&self) -> io::Result<()> {
        self.read(&mut |_, _| Ok(()))
    }

    /// If this fails, `file` may hold a part.
    pub fn write_out(&self, file: &File) -> io::Result<()> {
        file.set_len(self.size)?;
        self.read(&mut |at, bytes| file.write_all_at(bytes, at))
    }

    pub fn version(&self) -> io::Result<FileVersion> {
        let mut bytes = (self.size <= MAX_VERSION).then(|| vec![0; self.size as usize]);
        if let Some(bytes) = &mut bytes {
            self.read(&mut |at, piece| {
                let place = bytes.get_mut(at as usize..at as usize + piece.len());
                place.map(|place| place.copy_from_slice(piece)).ok_or_else(|| damaged("its saved content"))
            })?;
        }
        Ok(FileVersion { fingerprint: self.fingerprint.clone(), bytes })
    }

    /// Gives each piece with its place in the file. Only at the end does it know whether they were right.
    fn read(&self, take: &mut dyn FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<()> {
        let broken = || damaged("its saved content");
        let content = self.content.as_ref().ok_or_else(broken)?;
        let is_right = match &self.body {
            Body::Chunks { places, digest } => {
                let (mut whole, mut at, mut inflater) = (Context::new(&SHA256), 0, None);
                for (hole, place) in places {
                    let chunk = content
                        .chunk(*place, inflater.get_or_insert_with(|| Decompress::new(false)))
                        .ok_or_else(broken)?;
                    whole.update(&chunk);
                    take(at + hole, &chunk)?;
                    at += hole + chunk.len() as u64;
                }
                whole.finish().as_ref() == digest
            }
            Body::Extents(extents) => self.read_extents(content, extents, take)?,
        };
        is_right.then_some(()).ok_or_else(broken)
    }

    /// Version 1 has no digest of a file over 256 MiB, and knows git's index by what it stages.
    fn read_extents(
        &self,
        content: &Content,
        extents: &[Extent],
        take: &mut dyn FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut whole = matches!(self.fingerprint.content, ContentId::Digest(_)).then(Vec::new);
        for Extent { in_file, in_content, length } in extents {
            for offset in (0..*length).step_by(BLOCK as usize) {
                let (mut block, at) = (vec![0; (length - offset).min(BLOCK) as usize], in_file.saturating_add(offset));
                let is_there =
                    at < self.size && content.file.read_exact_at(&mut block, in_content.saturating_add(offset)).is_ok();
                if !is_there || (whole.is_some() && self.size > MAX_HASHED) {
                    return Ok(false);
                }
                take(at, &block)?;
                if let Some(whole) = &mut whole {
                    whole.resize(at as usize, 0);
                    whole.extend(block);
                }
            }
        }
        Ok(whole.is_none_or(|mut whole| {
            whole.resize(self.size.min(MAX_HASHED) as usize, 0);
            self.fingerprint.has_content(&whole)
        }))
    }
}
