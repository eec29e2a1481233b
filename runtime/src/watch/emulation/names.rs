//! Makes, removes, moves and links names for the caller.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::sys::stat::{SFlag, mkdirat, mknodat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

use super::FileEmulator;
use super::target::{Right, Target};
use crate::confine::file_calls::{FileCall, FileOperation, PathArgument};
use crate::sys::file::{link, rename};
use crate::sys::{errno, mount};
use crate::watch::call::Syscall;
use crate::watch::restarts::Outcome;

impl FileEmulator {
    /// A folder, a symbolic link or a node.
    pub(super) fn make(&self, call: &Syscall, shape: &FileCall) -> nix::Result<Outcome> {
        let _names = self.lock_names();
        let target = self.lookup(call).entry(shape.path)?;
        if target.file.is_some() || self.rights.to(&target) != Right::EmulatedWrite {
            return Ok(Outcome::Continue);
        }
        let ((folder, name), shared) = (target.entry()?, self.rights.temporary_around(&target));
        let mode_index = shape.path.text.unwrap_or_default() + 1;
        let kind = match shape.does {
            FileOperation::MakeFolder => SFlag::S_IFDIR,
            FileOperation::MakeSymlink => SFlag::S_IFLNK,
            _ => match call.argument(mode_index) as u32 & libc::S_IFMT {
                0 | libc::S_IFREG => SFlag::S_IFREG,
                kind @ (libc::S_IFIFO | libc::S_IFSOCK) => SFlag::from_bits_truncate(kind),
                _ => return Err(Errno::EPERM),
            },
        };
        if kind == SFlag::S_IFLNK {
            symlinkat(&*call.name(PathArgument { folder: None, text: Some(0) })?, folder, name)?;
        } else {
            let mode = Self::new_mode(call, mode_index)?;
            if let Some(shared) = shared.filter(|_| kind != SFlag::S_IFSOCK) {
                match shared.take_spare(kind) {
                    Some(spare) => return shared.place(spare, &target, mode).map(|()| Outcome::Done),
                    None if call.context.emulates_reads => {}
                    None => return Ok(shared.refuse_for_lack_of_spares()),
                }
            }
            if kind == SFlag::S_IFDIR { mkdirat(folder, name, mode) } else { mknodat(folder, name, kind, mode, 0) }?;
            self.complete_mode(&mount::locate(folder.as_fd(), name.as_ref())?, mode)?;
        }
        shared.map_or(Ok(()), |shared| shared.claim(&target)).map(|()| Outcome::Done)
    }

    pub(super) fn remove(&self, call: &Syscall, shape: &FileCall) -> nix::Result<Outcome> {
        let _names = self.lock_names();
        let target = self.lookup(call).entry(shape.path)?;
        if self.right_to_move(&target)? != Right::EmulatedWrite {
            return Ok(Outcome::Continue);
        }
        let how = match call.number() {
            libc::SYS_unlinkat if call.argument(2) as i32 == libc::AT_REMOVEDIR => UnlinkatFlags::RemoveDir,
            libc::SYS_unlinkat if call.argument(2) as i32 != 0 => return Err(Errno::EINVAL),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_rmdir => UnlinkatFlags::RemoveDir,
            _ => UnlinkatFlags::NoRemoveDir,
        };
        let (folder, name) = target.entry()?;
        match self.rights.temporary_around(&target) {
            Some(shared) => shared.remove(&target, how)?,
            None => unlinkat(folder, name, how)?,
        }
        Ok(Outcome::Done)
    }

    pub(super) fn rename(&self, call: &Syscall, shape: &FileCall) -> nix::Result<Outcome> {
        let FileOperation::Rename { from } = shape.does else { return Err(Errno::ENOSYS) };
        let _names = self.lock_names();
        let (source, target) = (self.lookup(call).entry(from)?, self.lookup(call).entry(shape.path)?);
        if !(self.right_to_move(&source)?.may_write() && self.right_to_move(&target)?.may_write()) {
            return Ok(Outcome::Continue);
        }
        let mut flags = call.rename_flags();
        // There, a name that was free a moment ago may be the host's by now.
        if self.rights.temporary_around(&target).is_some() {
            source.file()?;
            match flags & libc::RENAME_EXCHANGE {
                0 if target.file.is_none() => flags |= libc::RENAME_NOREPLACE,
                _ => _ = target.file()?,
            }
        }
        let rename = || rename(source.entry()?, target.entry()?, flags);
        self.give_name(&source, &target, rename).map(|()| Outcome::Done)
    }

    pub(super) fn link(&self, call: &Syscall, shape: &FileCall) -> nix::Result<Outcome> {
        let FileOperation::Link { from } = shape.does else { return Err(Errno::ENOSYS) };
        let (lookup, name, flags) = (self.lookup(call), call.name(from)?, call.link_flags());
        let _names = self.lock_names();
        let source = match name.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            true => Target::behind(lookup.descriptor(call.folder(from))?)?,
            false => lookup.file_named(call.folder(from), &name, flags & libc::AT_SYMLINK_FOLLOW != 0)?,
        };
        let (file, target) = (source.file()?, lookup.entry(shape.path)?);
        if target.file.is_some() || !self.rights.to(&target).may_write() {
            return Ok(Outcome::Continue);
        }
        // A second name would be a way to write it. This is the error of a mount, on which programs copy instead.
        if !self.rights.to(&source).may_write() {
            // Only Landlock knows which folder a file with no name is in.
            let is_landlocks = source.is_removed && self.rights.to(&target) == Right::Write;
            return if is_landlocks { Ok(Outcome::Continue) } else { Err(Errno::EXDEV) };
        }
        self.give_name(&source, &target, || link(file, target.entry()?)).map(|()| Outcome::Done)
    }

    /// Git's rename of `NAME.lock` onto a file of which the session has a copy. `None` for any other call.
    pub fn replace_copy(&self, call: &Syscall, from: PathArgument, to: PathArgument) -> Option<nix::Result<()>> {
        let _limited = self.capabilities.assume().ok()?;
        let _names = self.lock_names();
        let (lock, target) = (self.lookup(call).entry(from).ok()?, self.lookup(call).entry(to).ok()?);
        let Right::Copy(number) = self.rights.to(&target) else { return None };
        let is_its_lock = lock.path.as_os_str().as_bytes().strip_suffix(b".lock").map(OsStr::from_bytes)
            == Some(target.path.as_os_str());
        (is_its_lock && self.rights.to(&lock).may_write()).then(|| {
            let (folder, name) = lock.entry()?;
            self.copies.replace(&self.copies.open(number)?, folder, name.as_ref()).map_err(errno)
        })
    }

    fn right_to_move(&self, target: &Target) -> nix::Result<Right> {
        match self.rights.to(target) {
            right if right.may_write() && self.rights.is_pinned(target) => Err(Errno::EBUSY),
            // `.` and `..`, which the kernel refuses by itself.
            _ if target.entry.is_none() => Ok(Right::None),
            right => Ok(right),
        }
    }

    /// To the session, the top of a shared temporary folder is a file system of its own, since its entries are spares.
    fn give_name(&self, source: &Target, target: &Target, give: impl FnOnce() -> nix::Result<()>) -> nix::Result<()> {
        match [source, target].map(|side| self.rights.temporary_around(side)) {
            [None, None] => give(),
            [Some(shared), Some(other)] if std::ptr::eq(shared, other) => shared.give_name(source, target, give),
            _ => source.file().and(Err(Errno::EXDEV)),
        }
    }
}
