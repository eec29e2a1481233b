//! Resolves a path to descriptors, as the caller would.
//!
//! The caller and the supervisor share a root, so only /proc differs: there `self` is the caller, and a link such as
//! `fd/3` is followed only for a process of the session.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat, openat2, readlinkat};
use nix::sys::stat::{Mode, SFlag};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

use super::rights::{PROC, Rights, process_of};
use super::target::{Entry, Target, with_status};
use crate::confine::file_calls::PathArgument;
use crate::sys::file::{kind_of, path_behind};
use crate::watch::call::Syscall;

const MAX_LINKS: usize = 40;
const NAMED: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

pub struct Lookup<'a> {
    pub call: &'a Syscall,
    pub rights: &'a Rights,
}

impl Lookup<'_> {
    /// For a call that acts on a file. A link at the very end is kept unless it `follows`.
    pub fn file(&self, place: PathArgument, follows: bool) -> nix::Result<Target> {
        self.file_named(self.call.folder(place), &self.call.name(place)?, follows)
    }

    pub fn file_named(&self, start: Option<RawFd>, path: &OsStr, follows: bool) -> nix::Result<Target> {
        let needs_folder = path.as_bytes().ends_with(b"/");
        let target = self.walk(start, path, follows || needs_folder)?;
        match target.kind() {
            Some(kind) if needs_folder && kind != SFlag::S_IFDIR => Err(Errno::ENOTDIR),
            _ => Ok(target),
        }
    }

    /// For a call that makes, moves or removes a name.
    pub fn entry(&self, place: PathArgument) -> nix::Result<Target> {
        self.walk(self.call.folder(place), &self.call.name(place)?, false)
    }

    /// One of the caller's descriptors, or else its current folder.
    pub fn descriptor(&self, number: Option<RawFd>) -> nix::Result<OwnedFd> {
        match number {
            Some(number) => self.call.name_descriptor(number).map_err(|_| Errno::EBADF),
            None => self.call.confirmed(open(&*format!("/proc/{}/cwd", self.call.thread()), NAMED, Mode::empty())?),
        }
    }

    fn walk(&self, start: Option<RawFd>, path: &OsStr, follows: bool) -> nix::Result<Target> {
        let (mut folder, mut folder_path, mut left) = self.first_steps(start, path)?;
        let mut links = 0;
        loop {
            let name = left.pop().ok_or(Errno::ENOENT)?;
            let is_last = left.is_empty();
            let found = match openat(&folder, &*name, NAMED | OFlag::O_NOFOLLOW, Mode::empty()) {
                Err(Errno::ENOENT) if is_last => None,
                found => Some(with_status(found?)?),
            };
            match found {
                Some((link, status)) if kind_of(&status) == SFlag::S_IFLNK && (follows || !is_last) => {
                    links += 1;
                    if links > MAX_LINKS {
                        return Err(Errno::ELOOP);
                    }
                    match self.follow(&folder, &name, &link)? {
                        Link::Text(text) => left.extend(steps(&text)),
                        Link::File(file) if is_last => return Target::behind(file),
                        Link::File(file) => (folder, folder_path) = (file, None),
                    }
                }
                Some((next, _)) if !is_last => (folder, folder_path) = (next, None),
                Some((file, _)) if matches!(name.as_bytes(), b"/" | b"." | b"..") => return Target::behind(file),
                file => {
                    let real = folder_path.map_or_else(|| path_behind(&folder), Ok)?.join(&name);
                    let mut name = name;
                    name.push(if path.as_bytes().ends_with(b"/") { "/" } else { "" });
                    return Ok(Target { path: real, entry: Some(Entry { folder, name }), file, is_removed: false });
                }
            }
        }
    }

    /// Most paths keep clear of /proc, and the kernel then finds their folder in one call.
    fn first_steps(
        &self,
        start: Option<RawFd>,
        path: &OsStr,
    ) -> nix::Result<(OwnedFd, Option<PathBuf>, Vec<OsString>)> {
        let mut left = steps(path);
        let start = (!path.as_bytes().starts_with(b"/")).then(|| self.descriptor(start)).transpose()?;
        if left.len() > 1 && ![PROC, "/dev/fd"].iter().any(|own| Path::new(path).starts_with(own)) {
            let how = OpenHow::new().flags(NAMED | OFlag::O_DIRECTORY).resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS);
            let above = PathBuf::from_iter(left[1..].iter().rev());
            match openat2(start.as_ref().map_or(nix::fcntl::AT_FDCWD, AsFd::as_fd), &above, how) {
                Err(Errno::ELOOP) => {}
                folder => {
                    let folder = folder?;
                    let real = path_behind(&folder)?;
                    if !real.starts_with(PROC) {
                        left.truncate(1);
                        return Ok((folder, Some(real), left));
                    }
                }
            }
        }
        Ok((start.map_or_else(|| open("/", NAMED, Mode::empty()), Ok)?, None, left))
    }

    fn follow(&self, folder: &OwnedFd, name: &OsStr, link: &OwnedFd) -> nix::Result<Link> {
        if fstatfs(link)?.filesystem_type() != PROC_SUPER_MAGIC {
            return readlinkat(link, "").map(Link::Text);
        }
        let own = || self.call.leader().and_then(|leader| self.call.confirmed(leader));
        let above = path_behind(folder)?;
        match (process_of(&above), name.as_bytes()) {
            _ if !above.starts_with(PROC) => Err(Errno::EACCES),
            (None, b"self") => Ok(Link::Text(own()?.to_string().into())),
            (None, b"thread-self") => Ok(Link::Text(format!("{}/task/{}", own()?, self.call.thread()).into())),
            (None, _) => readlinkat(link, "").map(Link::Text),
            (Some(process), _) if self.rights.is_of_the_session(process) => {
                openat(folder, name, NAMED, Mode::empty()).map(Link::File)
            }
            (Some(_), _) => Err(Errno::EACCES),
        }
    }
}

enum Link {
    Text(OsString),
    /// A link of /proc, which leads straight to an open file.
    File(OwnedFd),
}

/// The last one first. An absolute path starts with the step `/`.
fn steps(path: &OsStr) -> Vec<OsString> {
    let names = path.as_bytes().rsplit(|&byte| byte == b'/').filter(|name| !name.is_empty());
    let root = path.as_bytes().starts_with(b"/").then_some(&b"/"[..]);
    names.chain(root).map(|name| OsStr::from_bytes(name).into()).collect()
}
