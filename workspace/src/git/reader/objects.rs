//! Finds git's objects, loose or packed. This runs in the git reader.
//!
//! Git's own stores follow links and `info/alternates`, which could lead to any repository of the user's.
//! This one reads only plain files, and only in the folders that it is given.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use flate2::read::ZlibDecoder;
use gix_hash::ObjectId;
use gix_object::Kind;
use gix_pack::Bundle;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use crate::nofollow::{open, reopened};

/// A larger one counts as missing.
const MAX_OBJECT_SIZE: usize = 64 << 20;

pub struct ObjectStore {
    folders: Vec<OwnedFd>,
    packs: OnceCell<Vec<Bundle>>,
}

impl ObjectStore {
    /// Leaves out a folder that is missing, or behind a link.
    pub fn open(folders: &[OsString]) -> Self {
        let folders = folders.iter().filter_map(|path| open(path.as_ref(), OFlag::O_PATH | OFlag::O_DIRECTORY).ok());
        Self { folders: folders.collect(), packs: OnceCell::new() }
    }

    pub fn folders(&self) -> Vec<BorrowedFd<'_>> {
        self.folders.iter().map(AsFd::as_fd).collect()
    }

    /// Its content, if it is there and of that kind.
    pub fn find(&self, id: ObjectId, kind: Kind) -> Option<Vec<u8>> {
        let loose = self.folders.iter().find_map(|folder| loose(folder, id));
        let (found, content) = loose.or_else(|| self.packed(id))?;
        (found == kind).then_some(content)
    }

    fn packed(&self, id: ObjectId) -> Option<(Kind, Vec<u8>)> {
        let open = || self.folders.iter().filter_map(|folder| packs(folder, id.kind())).flatten().collect();
        self.packs.get_or_init(open).iter().filter(|pack| pack.index.object_hash() == id.kind()).find_map(|pack| {
            let mut buffer = Vec::new();
            let (object, _) =
                pack.find(&id, &mut buffer, &mut Default::default(), &mut gix_pack::cache::Never).ok()??;
            Some((object.kind, object.data.to_vec()))
        })
    }
}

fn packs(objects: &OwnedFd, hash: gix_hash::Kind) -> Option<Vec<Bundle>> {
    let folder = subfolder(objects, "pack")?;
    let open = |name: &Path| {
        let pack = plain_file(&folder, &name.with_extension("pack"))?;
        let index = plain_file(&folder, name)?;
        let pack = gix_pack::data::File::at(reopened(&pack), hash).ok()?;
        Some(Bundle {
            pack: pack.with_alloc_limit_bytes(Some(4 * MAX_OBJECT_SIZE)),
            index: gix_pack::index::File::at(reopened(&index), hash).ok()?,
        })
    };
    let names = fs::read_dir(reopened(&folder)).ok()?.flatten().map(|entry| entry.file_name());
    let indexes = names.filter(|name| Path::new(name).extension().is_some_and(|kind| kind == "idx"));
    Some(indexes.filter_map(|name| open(name.as_ref())).collect())
}

fn loose(objects: &OwnedFd, id: ObjectId) -> Option<(Kind, Vec<u8>)> {
    let hex = id.to_string();
    let file = plain_file(&subfolder(objects, &hex[..2])?, hex[2..].as_ref())?;
    let mut bytes = Vec::new();
    ZlibDecoder::new(file).take(MAX_OBJECT_SIZE as u64).read_to_end(&mut bytes).ok()?;
    let (kind, size, start) = gix_object::decode::loose_header(&bytes).ok()?;
    let content = bytes.split_off(start);
    (content.len() as u64 == size).then_some((kind, content))
}

/// One name at a time, since the reader has no `openat2`.
fn subfolder(folder: &OwnedFd, name: &str) -> Option<OwnedFd> {
    openat(folder, name, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW, Mode::empty()).ok()
}

fn plain_file(folder: &OwnedFd, name: &Path) -> Option<File> {
    let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let file = File::from(openat(folder, name, flags, Mode::empty()).ok()?);
    file.metadata().ok()?.is_file().then_some(file)
}
