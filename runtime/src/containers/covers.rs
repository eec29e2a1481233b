//! Puts back the overmounts of a session that runs in an image, after the host has replaced a file beneath one.
//!
//! That session's init has no capabilities. So it stops its processes, and a short-lived container does this for it.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sched::{CloneFlags, setns};
use serde::{Deserialize, Serialize};

use crate::CONTAINER_FOLDER;
use crate::sys::mount::{self, READ_ONLY};

/// Within the session's folder. No process of the session can enter it.
pub const COVER_LIST: &str = "hidden/covers";

/// Both paths are the session's.
#[derive(Serialize, Deserialize)]
pub struct Cover {
    pub at: PathBuf,
    pub source: PathBuf,
    pub is_writable: bool,
}

impl Cover {
    pub fn encode(all: &[Self]) -> io::Result<Vec<u8>> {
        postcard::to_stdvec(all).map_err(io::Error::other)
    }

    fn restore(&self) -> nix::Result<()> {
        let target = mount::locate(AT_FDCWD, &self.at)?;
        if mount::is_mount_root(target.as_fd())? {
            return Ok(());
        }
        let tree = mount::clone_tree(mount::locate(AT_FDCWD, &self.source)?.as_fd())?;
        mount::restrict_tree(tree.as_fd(), if self.is_writable { 0 } else { READ_ONLY })?;
        mount::attach(tree.as_fd(), target.as_fd())
    }
}

/// In a container that has the session's processes and its folder.
pub fn restore_covers() -> io::Result<()> {
    let list = fs::read(Path::new(CONTAINER_FOLDER).join(COVER_LIST))?;
    let covers: Vec<Cover> = postcard::from_bytes(&list).map_err(io::Error::other)?;
    setns(File::open("/proc/1/ns/mnt")?, CloneFlags::CLONE_NEWNS)?;
    // What is gone needs none.
    Ok(covers
        .iter()
        .map(Cover::restore)
        .filter(|restored| *restored != Err(Errno::ENOENT))
        .collect::<nix::Result<()>>()?)
}
