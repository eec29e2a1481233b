//! Carries out file calls for a command that has no mounts around it, so that masks and seals hold there too.
//!
//! Landlock cannot carve a file out of a folder. So a write grant that holds a masked or sealed path is *emulated*:
//! Landlock lets the command only read it, and each change there is made here. If a file must be hidden, every open for
//! reading is made here as well.
//!
//! Two rules keep this safe against a command that changes a path while it is being looked at:
//!
//! - A path is read once and resolved to descriptors. Those very descriptors are checked, and then used.
//! - A call goes back to the kernel only where Landlock refuses every harmful version of it.
//!   [`Syscall::must_not_continue`] names the calls for which Landlock cannot, by their registers alone.

mod bind;
mod fifo;
mod lookup;
mod metadata;
mod names;
mod open;
mod rights;
mod target;
mod temporary;

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use nix::errno::Errno;
use nix::sys::stat::{Mode, fstat};
use nix::unistd::Pid;

use self::lookup::Lookup;
use self::rights::Rights;
use self::target::{Right, Target};
pub use self::temporary::{SESSION_FOLDER_PREFIX, entries_made_beside, stock_spares};
use super::Copies;
use super::call::{Response, Syscall};
use super::restarts::Outcome;
use crate::Walls;
use crate::confine::file_calls::{FileCall, FileOperation};
use crate::confine::on_the_host::MODES_AND_TIMES;
use crate::lock;
use crate::sys::capabilities::CommandsCapabilities;
use crate::sys::file::set_mode;
use crate::sys::process::status_field;

pub struct FileEmulator {
    rights: Rights,
    copies: Arc<Copies>,
    capabilities: CommandsCapabilities,
    /// The supervisor's, which the kernel applies on top of the caller's.
    own_umask: u32,
    /// Held while a name is made, moved or removed.
    names: Mutex<()>,
    fifos: fifo::Waiters,
}

impl FileEmulator {
    pub fn new(walls: &Walls, init: Pid, copies: Arc<Copies>) -> std::io::Result<Self> {
        Ok(Self {
            rights: Rights::new(walls, init)?,
            copies,
            capabilities: CommandsCapabilities::new(walls.overrides_permissions)?,
            own_umask: umask_of(nix::unistd::getpid())?,
            names: Mutex::default(),
            fifos: fifo::Waiters::default(),
        })
    }

    /// For a call that the watcher has allowed.
    pub fn carry_out(&self, call: &Syscall) -> nix::Result<Response> {
        // Root may set those on any file of the workspace, whoever owns it.
        if MODES_AND_TIMES.contains(&call.number()) {
            return self.set_mode_or_times(call);
        }
        let _limited = self.capabilities.assume()?;
        let Some(shape) = FileCall::numbered(call.number()) else { return Ok(Response::Continue) };
        let emulate: fn(&Self, &Syscall, &FileCall) -> nix::Result<Outcome> = match shape.does {
            FileOperation::Open { .. } | FileOperation::Write => Self::open,
            FileOperation::Edit if call.number() == libc::SYS_truncate => Self::truncate,
            FileOperation::MakeNode | FileOperation::MakeFolder | FileOperation::MakeSymlink => Self::make,
            FileOperation::Remove => Self::remove,
            FileOperation::Rename { .. } => Self::rename,
            FileOperation::Link { .. } => Self::link,
            FileOperation::Look | FileOperation::Run { .. } | FileOperation::Edit | FileOperation::OpenHow { .. } => {
                return Ok(Response::Continue);
            }
        };
        call.context.restarts.once(call, shape, || emulate(self, call, shape))
    }

    /// Whether the session could itself open this file for writing.
    pub fn may_write(&self, file: &OwnedFd) -> nix::Result<bool> {
        Ok(self.rights.to(&Target::behind(file.try_clone().map_err(|_| Errno::EMFILE)?)?).may_write())
    }

    fn lookup<'a>(&'a self, call: &'a Syscall) -> Lookup<'a> {
        Lookup { call, rights: &self.rights }
    }

    fn lock_names(&self) -> MutexGuard<'_, ()> {
        lock(&self.names)
    }

    /// The mode that a new file gets from the call's argument at `index`.
    fn new_mode(call: &Syscall, index: usize) -> nix::Result<Mode> {
        Ok(Mode::from_bits_truncate(call.argument(index) as u32 & !call.confirmed(umask_of(call.thread())?)?))
    }

    /// The supervisor's own umask may have taken bits from a file that was made with `mode`.
    fn complete_mode(&self, file: &OwnedFd, mode: Mode) -> nix::Result<()> {
        match mode.bits() & self.own_umask {
            0 => Ok(()),
            taken => set_mode(file, Mode::from_bits_truncate(fstat(file)?.st_mode | taken)),
        }
    }
}

/// For a call that is not this module's to make. Landlock decides it, or it is refused here.
fn leave_to_landlock(call: &Syscall, right: Right) -> nix::Result<Outcome> {
    match right {
        _ if !call.must_not_continue() => Ok(Outcome::Continue),
        Right::Read | Right::ReadOnlyCopy(_) => Err(Errno::EROFS),
        _ => Err(Errno::EACCES),
    }
}

fn umask_of(process: Pid) -> nix::Result<u32> {
    status_field(process, "Umask:").and_then(|text| u32::from_str_radix(&text, 8).ok()).ok_or(Errno::ESRCH)
}
