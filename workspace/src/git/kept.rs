//! Backups of git's configs, restored at the end of a session that has no mounts, and so cannot be given private
//! copies.
//!
//! Sessions that overlap share one file of originals, under a shared lock. If it holds any and is unlocked, the last
//! of them has crashed.

use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::config::MAX_CONFIG;
use crate::nofollow::{self, EntryHandle, read};
use crate::{Error, failed, stored};

const VERSION: u32 = 1;
const FILE: &str = "kept-configs";

pub struct KeptConfigs {
    file: File,
    pub all: Vec<KeptConfig>,
}

#[derive(Serialize, Deserialize)]
pub struct KeptConfig {
    path: OsString,
    pub content: Vec<u8>,
    mode: u32,
    owner: (u32, u32),
}

impl KeptConfigs {
    /// `state_path` is the workspace's folder in the state.
    pub fn keep<'p>(state_path: &Path, configs: impl Iterator<Item = &'p Path>) -> Result<Self, Error> {
        let path = state_path.join(FILE);
        let keep = || {
            let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(&path)?;
            let is_alone = file.try_lock().is_ok();
            let mut all = if is_alone { Vec::new() } else { file.lock_shared().and_then(|()| load(&file))? };
            for config in configs {
                if !all.iter().any(|known| known.path() == config) {
                    all.push(KeptConfig::of(config)?);
                }
            }
            if is_alone {
                file.set_len(0)?;
                file.write_all(&stored::encode(VERSION, &all)?)?;
            }
            file.lock_shared().map(|()| Self { file, all })
        };
        keep().map_err(failed("keep git's config in", &path))
    }

    /// Those of a session that has crashed.
    pub fn abandoned(state_path: &Path) -> Result<Option<Self>, Error> {
        let path = state_path.join(FILE);
        let Some(file) =
            File::options().read(true).append(true).open(&path).ok().filter(|file| file.try_lock().is_ok())
        else {
            return Ok(None);
        };
        Ok(Some(Self { all: load(&file).map_err(failed("read", &path))?, file }))
    }
}

impl Drop for KeptConfigs {
    fn drop(&mut self) {
        if self.file.try_lock().is_ok() {
            let _ = self.file.set_len(0);
        }
    }
}

fn load(mut file: &File) -> io::Result<Vec<KeptConfig>> {
    let mut bytes = Vec::new();
    if file.read_to_end(&mut bytes)? == 0 {
        return Ok(Vec::new());
    }
    stored::decode(VERSION, &bytes)
}

impl KeptConfig {
    fn of(path: &Path) -> io::Result<Self> {
        let content = read(path, MAX_CONFIG)?;
        let status = path.symlink_metadata()?;
        Ok(Self { path: path.into(), content, mode: status.mode(), owner: (status.uid(), status.gid()) })
    }

    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }

    /// Returns what was there instead, if that differs.
    pub fn put_back(&self) -> io::Result<Option<Vec<u8>>> {
        let last = match read(self.path(), MAX_CONFIG) {
            Ok(last) if last == self.content => return Ok(None),
            // The whole repository has gone.
            Err(_) if !self.path().parent().is_some_and(Path::exists) => return Ok(None),
            last => last.unwrap_or_default(),
        };
        self.write(self.path(), &self.content).map(|()| Some(last))
    }

    /// After a crash, what is there may be the user's own work since. Returns where that is now.
    pub fn put_back_and_set_aside(&self, suffix: &str) -> io::Result<Option<PathBuf>> {
        let quarantined = self.path().with_added_extension(suffix);
        self.put_back()?.map(|last| self.write(&quarantined, &last).map(|()| quarantined)).transpose()
    }

    fn write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        nofollow::remove_tree(path)?;
        let mut file = EntryHandle::at(path, |handle| File::create_new(handle.path()))?;
        file.set_permissions(Permissions::from_mode(self.mode))?;
        // Only root can, and only root needs to.
        let _ = fchown(&file, Some(self.owner.0), Some(self.owner.1));
        file.write_all(content)
    }
}
