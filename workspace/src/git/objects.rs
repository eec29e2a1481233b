//! Reads git's objects from folders that a sandbox can write.
//!
//! Git's own stores follow links and `info/alternates`, which could lead to any repository of the user's.
//! This one reads only plain files, and only in the folders that it is given.

use std::cell::OnceCell;
use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::ZlibDecoder;
use gix_hash::ObjectId;
use gix_object::Kind;
use gix_pack::Bundle;

use crate::place::{self, reopened};
use crate::read::open_plain;

/// A larger one counts as missing.
const MAX_OBJECT_SIZE: usize = 64 << 20;

pub struct Objects {
    folders: Vec<PathBuf>,
    pub hash: gix_hash::Kind,
    packs: OnceCell<Vec<Bundle>>,
}

impl Objects {
    pub fn new(folders: Vec<PathBuf>, hash: gix_hash::Kind) -> Self {
        Self { folders, hash, packs: OnceCell::new() }
    }

    /// Its content, if it is there and of that kind.
    pub fn find(&self, id: ObjectId, kind: Kind) -> Option<Vec<u8>> {
        if id.kind() != self.hash {
            return None;
        }
        let loose = self.folders.iter().find_map(|folder| loose(folder, id));
        let (found, content) = loose.or_else(|| self.packed(id))?;
        (found == kind).then_some(content)
    }

    fn packed(&self, id: ObjectId) -> Option<(Kind, Vec<u8>)> {
        self.packs.get_or_init(|| self.open_packs()).iter().find_map(|pack| {
            let mut buffer = Vec::new();
            let (object, _) =
                pack.find(&id, &mut buffer, &mut Default::default(), &mut gix_pack::cache::Never).ok()??;
            Some((object.kind, object.data.to_vec()))
        })
    }

    fn open_packs(&self) -> Vec<Bundle> {
        let open = |index: PathBuf| {
            let pack = open_plain(&index.with_extension("pack")).ok()?;
            let index = open_plain(&index).ok()?;
            Some(Bundle {
                pack: gix_pack::data::File::at(reopened(&pack), self.hash)
                    .ok()?
                    .with_alloc_limit_bytes(Some(4 * MAX_OBJECT_SIZE)),
                index: gix_pack::index::File::at(reopened(&index), self.hash).ok()?,
            })
        };
        let files = self.folders.iter().flat_map(|folder| place::children(&folder.join("pack")).unwrap_or_default());
        files.filter(|file| file.extension().is_some_and(|kind| kind == "idx")).filter_map(open).collect()
    }
}

fn loose(folder: &Path, id: ObjectId) -> Option<(Kind, Vec<u8>)> {
    let hex = id.to_string();
    let file = open_plain(&folder.join(&hex[..2]).join(&hex[2..])).ok()?;
    let mut bytes = Vec::new();
    ZlibDecoder::new(file).take(MAX_OBJECT_SIZE as u64).read_to_end(&mut bytes).ok()?;
    let (kind, size, start) = gix_object::decode::loose_header(&bytes).ok()?;
    let content = bytes.split_off(start);
    (content.len() as u64 == size).then_some((kind, content))
}
