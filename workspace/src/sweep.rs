//! A mount can seal only what exists. This takes away what a session made at a sealed path that was absent.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, renameat};

use crate::read::open;
use crate::{Error, failed, resolve};

/// `absent` holds real paths. Whatever now stands at one, or leads away from it, is renamed so that
/// nothing obeys it. Returns the new names.
pub fn sweep(absent: &[PathBuf], session: &str) -> Vec<Result<PathBuf, Error>> {
    let planted = |path: &PathBuf| match resolve(path) {
        Ok(now) => now.links.into_iter().next().or(now.exists.then_some(now.real)).map(Ok),
        Err(cause) => Some(Err(failed("check the sealed path", path)(cause))),
    };
    let sweep_one = |path: &PathBuf| {
        let mut folders: Vec<&Path> = path.ancestors().skip(1).collect();
        folders.reverse();
        let _way: Vec<_> = folders.into_iter().filter_map(|folder| Unlocked::new(folder, SEARCH)).collect();
        planted(path).map(|path| set_aside(&path?, session))
    };
    absent.iter().filter_map(sweep_one).collect()
}

const SEARCH: u32 = 0o100;
const WRITE: u32 = 0o200;

/// A folder whose owner has rights again for the moment. A session can take them away to shield what it planted.
struct Unlocked {
    folder: File,
    mode: u32,
}

impl Unlocked {
    /// `None` if nothing was changed. If that matters, the step that needs the rights reports it.
    fn new(path: &Path, rights: u32) -> Option<Self> {
        let folder = File::from(open(path, OFlag::O_PATH | OFlag::O_DIRECTORY).ok()?);
        let mode = folder.metadata().ok()?.mode();
        (mode & rights != rights && set_mode(&folder, mode | rights).is_ok()).then(|| Self { folder, mode })
    }
}

impl Drop for Unlocked {
    fn drop(&mut self) {
        let _ = set_mode(&self.folder, self.mode);
    }
}

/// `fchmod` refuses a descriptor that only names its file.
fn set_mode(file: &File, mode: u32) -> std::io::Result<()> {
    fs::set_permissions(format!("/proc/self/fd/{}", file.as_raw_fd()), Permissions::from_mode(mode))
}

fn set_aside(path: &Path, session: &str) -> Result<PathBuf, Error> {
    let rename = || {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
        let mut aside = name.to_owned();
        aside.push(format!(".quarantined-{session}"));
        let _writable = Unlocked::new(folder, WRITE);
        let held = open(folder, OFlag::O_PATH | OFlag::O_DIRECTORY)?;
        renameat(&held, name, &held, aside.as_os_str())?;
        std::io::Result::Ok(folder.join(aside))
    };
    rename().map_err(failed("quarantine what the session made at the sealed path", path))
}
