//! Lists the entries of a folder that matter to the scan, and caches that for as long as the folder does not change.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::sys::statfs::statfs;
use nix::unistd::{AccessFlags, access};
use profiles::Files;
use serde::{Deserialize, Serialize};

use crate::nofollow::{MAX_STEP, open, reopened};
use crate::stamp::{Stamp, has_exact_times};

const VERSION: u32 = 2;

/// A smaller workspace is searched afresh in less time than its memory takes to keep.
const MIN_ENTRIES_CACHED: usize = 500;

#[derive(Serialize, Deserialize)]
pub struct FolderListing {
    stamp: Option<Stamp>,
    pub entries: usize,
    pub notable: Vec<ListedEntry>,
}

#[derive(Serialize, Deserialize)]
pub struct ListedEntry {
    pub name: OsString,
    pub is_folder: bool,
    pub is_link: bool,
    pub is_secret: bool,
    pub is_sealed: bool,
    pub is_searched: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredListings {
    version: u32,
    patterns: String,
    folders: HashMap<OsString, FolderListing>,
}

pub struct Lister<'a> {
    root: &'a Path,
    classes: &'a Files,
    state_path: PathBuf,
    /// The root's, if its times can be relied on.
    device: Option<u64>,
    earlier: HashMap<OsString, FolderListing>,
    current: HashMap<OsString, FolderListing>,
    is_modified: bool,
}

impl<'a> Lister<'a> {
    pub fn new(root: &'a Path, classes: &'a Files, state_path: PathBuf) -> Self {
        let is_exact = has_exact_times(statfs(root));
        let device = root.metadata().ok().filter(|_| is_exact).map(|status| status.dev());
        // One that is missing, damaged or out of date only costs a full search.
        let stored = fs::read(&state_path).ok().and_then(|bytes| postcard::from_bytes::<StoredListings>(&bytes).ok());
        let stored = stored.filter(|stored| stored.version == VERSION && stored.patterns == patterns(classes));
        let earlier = stored.map(|stored| stored.folders).unwrap_or_default();
        Self {
            root,
            classes,
            state_path,
            device,
            current: HashMap::with_capacity(earlier.len()),
            earlier,
            is_modified: false,
        }
    }

    /// `folder` is relative to the root.
    pub fn list(&mut self, folder: &Path) -> io::Result<&FolderListing> {
        let full = self.root.join(folder);
        let held = (full.as_os_str().len() >= MAX_STEP).then(|| open(&full, OFlag::O_PATH)).transpose()?;
        let full = held.as_ref().map_or(full, |held| reopened(held).join("."));
        let status = full.symlink_metadata()?;
        let stamp = Stamp::of(&status).filter(|_| self.device == Some(status.dev()));
        let (key, listing) = match self.earlier.remove_entry(folder.as_os_str()) {
            Some((key, listing)) if stamp.is_some() && listing.stamp == stamp => (key, listing),
            _ => {
                self.is_modified |= stamp.is_some();
                (folder.into(), self.read(&full, folder, stamp)?)
            }
        };
        Ok(self.current.entry(key).or_insert(listing))
    }

    /// If this fails, the next search is a full one again.
    pub fn remember(self) {
        let entries: usize = self.current.values().map(|listing| listing.entries).sum();
        if self.is_modified && entries >= MIN_ENTRIES_CACHED {
            let stored = StoredListings { version: VERSION, patterns: patterns(self.classes), folders: self.current };
            let _ = postcard::to_stdvec(&stored).map(|bytes| crate::stored::save(&self.state_path, &bytes));
        }
    }

    fn read(&self, full: &Path, folder: &Path, stamp: Option<Stamp>) -> io::Result<FolderListing> {
        access(full, AccessFlags::X_OK)?;
        let mut listing = FolderListing { stamp, entries: 0, notable: Vec::new() };
        let mut path = folder.to_owned();
        let is_shallow = self.classes.scratch.matches(folder, true) && self.has_named_file(folder);
        for entry in fs::read_dir(full)? {
            let entry = entry?;
            let name = entry.file_name();
            let kind = entry.file_type()?;
            path.push(&name);
            let is_folder = kind.is_dir();
            let is_link = kind.is_symlink();
            let [is_secret, is_sealed] =
                [&self.classes.secret, &self.classes.sealed].map(|class| class.matches(&path, is_folder));
            let is_sealed = is_sealed || (is_link && !self.classes.sealed.through(&path).is_empty());
            let is_searched = is_folder && !is_shallow && !self.is_skipped(&path);
            if is_secret || is_sealed || is_searched || name == ".git" {
                listing.notable.push(ListedEntry { name, is_folder, is_link, is_secret, is_sealed, is_searched });
            }
            listing.entries += 1;
            path.pop();
        }
        Ok(listing)
    }

    /// A scratch folder is searched after all if a pattern names something in it.
    fn is_skipped(&self, folder: &Path) -> bool {
        let Files { scratch, secret, sealed, .. } = self.classes;
        scratch.matches(folder, true)
            && !secret.anchored().chain(sealed.anchored()).any(|named| named.starts_with(folder))
            && !self.has_named_file(folder)
    }

    /// Whether a pattern such as `**/.terraform/terraform.tfstate` names a file right in this folder.
    fn has_named_file(&self, folder: &Path) -> bool {
        let mut folders = self.classes.secret.anchored().filter_map(|named| named.strip_prefix("**").ok()?.parent());
        folders.any(|named| named.file_name().is_some() && folder.ends_with(named))
    }
}

fn patterns(classes: &Files) -> String {
    format!("{:?}", [&classes.secret, &classes.sealed, &classes.scratch])
}
