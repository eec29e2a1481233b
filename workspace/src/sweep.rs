//! A mount can seal only what exists. This takes away what a session made at a sealed path that was absent.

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
    absent.iter().filter_map(planted).map(|path| set_aside(&path?, session)).collect()
}

fn set_aside(path: &Path, session: &str) -> Result<PathBuf, Error> {
    let rename = || {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
        let mut aside = name.to_owned();
        aside.push(format!(".quarantined-{session}"));
        let held = open(folder, OFlag::O_PATH | OFlag::O_DIRECTORY)?;
        renameat(&held, name, &held, aside.as_os_str())?;
        std::io::Result::Ok(folder.join(aside))
    };
    rename().map_err(failed("quarantine what the session made at the sealed path", path))
}
