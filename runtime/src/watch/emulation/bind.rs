//! Binds a Unix socket to a file, where the command cannot make that file itself.

use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::socket::{UnixAddr, bind};
use nix::sys::stat::{Mode, fchmod, fstat};

use super::target::Right;
use super::{FileEmulator, umask_of};
use crate::confine::making_sockets_only_in;
use crate::sys::file::id;
use crate::sys::{self, path_of};
use crate::watch::call::{Response, Syscall};

impl FileEmulator {
    /// `socket` gives a copy of the caller's, unless that is in use already.
    pub fn bind(
        &self,
        call: &Syscall,
        path: &OsStr,
        socket: impl FnOnce() -> nix::Result<Option<OwnedFd>>,
    ) -> nix::Result<Response> {
        let _limited = self.capabilities.assume()?;
        let _names = self.lock_names();
        let target = self.lookup(call).file_named(None, path, false)?;
        if target.file.is_some() || self.rights.to(&target) != Right::EmulatedWrite {
            return Ok(Response::Continue);
        }
        let socket = socket()?.ok_or(Errno::EINVAL)?;
        if sys::socket::option(socket.as_fd(), libc::SO_DOMAIN)? != libc::AF_UNIX {
            return Err(Errno::EAFNOSUPPORT);
        }
        let mode = Mode::from_bits_truncate(fstat(&socket)?.st_mode & !umask_of(call.thread())?);
        fchmod(&socket, mode)?;
        // Servers pass their own address on, so it is the real path wherever that fits and leads to the folder.
        let (folder, name) = target.entry()?;
        let found = target.path.parent().and_then(|above| sys::mount::locate(AT_FDCWD, above).ok());
        let real = UnixAddr::new(&target.path).ok().filter(|_| found.is_some_and(|found| id(found) == id(folder)));
        let address = real.map_or_else(|| UnixAddr::new(&Path::new(&path_of(folder)).join(name)), Ok)?;
        // The kernel looks that path up again, and another session could have moved a folder on it by then.
        making_sockets_only_in(folder, || bind(socket.as_raw_fd(), &address)).map_err(sys::errno)??;
        self.complete_mode(&sys::mount::locate(folder.as_fd(), name.as_ref())?, mode)?;
        self.rights.temporary_around(&target).map_or(Ok(()), |shared| shared.claim(&target)).map(|()| Response::Done)
    }
}
