//! Claude Code saves "don't ask again" in the workspace's `.claude/settings.local.json`, which the host obeys. So the
//! session gets a copy of that file, and what it saves there is kept beside its private home.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use workspace::EntryHandle;

pub const LOCAL_SETTINGS: &str = ".claude/settings.local.json";
const EMPTY: &[u8] = b"{}\n";

/// A copy needs a file to be mounted on. One that Stockade has made goes when the last session that uses it ends.
pub struct MountPoint {
    path: PathBuf,
    /// Each of those sessions holds a shared lock on it. It has a line for each thing that was made, also after a crash.
    record: File,
}

impl MountPoint {
    /// `state_path` is the workspace's folder in the state.
    pub fn claim(workspace: &Path, state_path: &Path) -> io::Result<Self> {
        let path = workspace.join(LOCAL_SETTINGS);
        let mut record =
            File::options().read(true).append(true).create(true).open(state_path.join("local-settings"))?;
        record.lock_shared()?;
        let owner = workspace.metadata()?;
        let mut make = |path: &Path, line: &str, create: &dyn Fn(&Path) -> io::Result<()>| {
            let made = EntryHandle::at(path, |handle| {
                create(&handle.path())?;
                // Only root can, and only root needs to.
                let _ = lchown(handle.path(), Some(owner.uid()), Some(owner.gid()));
                Ok(())
            });
            match made {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
                made => made.and_then(|()| record.write_all(line.as_bytes())),
            }
        };
        make(path.parent().unwrap_or(workspace), "folder\n", &|folder| fs::create_dir(folder))?;
        make(&path, "file\n", &|file| File::create_new(file)?.write_all(EMPTY))?;
        Ok(Self { path, record })
    }
}

impl Drop for MountPoint {
    fn drop(&mut self) {
        let Ok(()) = self.record.try_lock() else { return };
        let made = fs::read_to_string(workspace::reopened(&self.record)).unwrap_or_default();
        // What cannot be removed is the user's by now.
        if made.contains("file") && workspace::read(&self.path, 16).is_ok_and(|content| content == EMPTY) {
            let _ = EntryHandle::at(&self.path, |handle| fs::remove_file(handle.path()));
        }
        if let Some(folder) = self.path.parent().filter(|_| made.contains("folder")) {
            let _ = EntryHandle::at(folder, |handle| fs::remove_dir(handle.path()));
        }
        let _ = self.record.set_len(0);
    }
}
