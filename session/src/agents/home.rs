//! Reads and writes in a private home. A session may have put a link anywhere there, so none is followed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown, lchown};
use std::path::{Path, PathBuf};

use runtime::User;
use workspace::{EntryHandle, children};

const MAX_SETTINGS: u64 = 64 << 20;
const MAX_DEPTH: usize = 8;

pub struct PrivateHome {
    pub path: PathBuf,
    pub user: User,
}

impl PrivateHome {
    pub fn read(&self, name: &Path) -> Option<Vec<u8>> {
        workspace::read(&self.path.join(name), MAX_SETTINGS).ok()
    }

    /// Whole or not at all, since another session may be reading it.
    pub fn write(&self, name: &Path, content: &[u8]) -> io::Result<()> {
        if self.read(name).is_some_and(|present| present == content) {
            return Ok(());
        }
        self.make_folder(&self.path, name.parent().unwrap_or(name))?;
        EntryHandle::at(&self.path.join(name), |handle| {
            let draft = handle.beside(format!(".stockade-{}", std::process::id()));
            let _ = fs::remove_file(&draft);
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
            fchown(&file, self.owner(self.user.uid), self.owner(self.user.gid))?;
            file.write_all(content).and_then(|()| fs::rename(&draft, handle.path()))
        })
    }

    pub fn rename(&self, name: &Path, other: &str) -> io::Result<()> {
        EntryHandle::at(&self.path.join(name), |handle| fs::rename(handle.path(), handle.beside(other)))
    }

    /// Outside the home, so that no session can change it.
    pub fn note(&self, name: &Path) -> PathBuf {
        self.path.with_added_extension("settings").join(name.to_string_lossy().replace('/', "%"))
    }

    pub fn save_note(&self, name: &Path, content: &[u8]) -> io::Result<()> {
        let path = self.note(name);
        if fs::read(&path).is_ok_and(|present| present == content) {
            return Ok(());
        }
        fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| ledger::replace_private(&path, content))
    }

    /// A folder that lasts as long as this home, and that no session can replace with a link.
    pub fn folder_beside(&self, extension: &str) -> io::Result<PathBuf> {
        let folder = self.path.with_added_extension(extension);
        self.make_folder(self.path.parent().unwrap_or(&self.path), folder.file_name().unwrap_or_default().as_ref())?;
        Ok(folder)
    }

    /// The workspace's one folder for what each of its homes would have at `name`. It takes in what those have there.
    pub fn shared_folder(&self, name: &Path) -> io::Result<PathBuf> {
        let homes = self.path.parent().unwrap_or(&self.path);
        // With no namespaces, root's command stays root. It and root's other sessions cannot read each other's files.
        let history = Path::new(if self.user.uid == 0 { "history-of-root" } else { "history" }).join(name);
        let shared = homes.join(&history);
        self.make_folder(homes, &history)?;
        let is_alike = |home: &fs::DirEntry| {
            !home.file_name().as_encoded_bytes().starts_with(b"history-of-")
                && home.file_name() != "history"
                && home.metadata().is_ok_and(|status| (status.uid() == 0) == (self.user.uid == 0))
        };
        for home in fs::read_dir(homes)?.flatten().filter(is_alike) {
            let own = home.path().join(name);
            // An empty one may be a running session's mount point.
            if children(&own).is_ok_and(|entries| !entries.is_empty()) {
                move_into(&own, &shared, &home.file_name().to_string_lossy(), MAX_DEPTH)?;
            }
        }
        Ok(shared)
    }

    fn make_folder(&self, top: &Path, name: &Path) -> io::Result<()> {
        name.iter().try_fold(top.to_owned(), |above, step| {
            let folder = above.join(step);
            EntryHandle::at(&folder, |handle| match fs::DirBuilder::new().mode(0o700).create(handle.path()) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
                made => made.and_then(|()| lchown(handle.path(), self.owner(self.user.uid), self.owner(self.user.gid))),
            })?;
            io::Result::Ok(folder)
        })?;
        Ok(())
    }

    fn owner(&self, id: u32) -> Option<u32> {
        self.user.replaces_root.then_some(id)
    }
}

/// Nothing is overwritten: a second file of one name gets the `mark` as well.
fn move_into(from: &Path, to: &Path, mark: &str, depth: usize) -> io::Result<()> {
    for entry in children(from)? {
        let target = to.join(entry.file_name().unwrap_or_default());
        if depth > 0 && children(&entry).is_ok() && children(&target).is_ok() {
            move_into(&entry, &target, mark, depth - 1)?;
            continue;
        }
        let target = if target.symlink_metadata().is_ok() { target.with_added_extension(mark) } else { target };
        EntryHandle::at(&entry, |old| EntryHandle::at(&target, |new| fs::rename(old.path(), new.path())))?;
    }
    EntryHandle::at(from, |handle| fs::remove_dir(handle.path()))
}
