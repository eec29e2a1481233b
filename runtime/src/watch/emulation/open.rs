//! Opens a file for the caller, and hands it the descriptor.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use libc::{O_ACCMODE, O_CREAT, O_EXCL, O_NOFOLLOW, O_PATH, O_TMPFILE, O_TRUNC, O_WRONLY};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, FcntlArg, OFlag, fcntl, openat};
use nix::sys::stat::{SFlag, fstat, major, makedev, minor};

use super::target::{Right, Target};
use super::{FileEmulator, leave_to_landlock};
use crate::confine::file_calls::{FileCall, FileOperation, is_for_reading};
use crate::sys::file::{id_of, reopen};
use crate::sys::process::{STAT_TERMINAL, stat_field};
use crate::sys::{errno, mount, path_of};
use crate::watch::call::Syscall;
use crate::watch::restarts::Outcome;

/// Another process may make the file just as this one finds it missing.
const CREATE_ATTEMPTS: usize = 8;
const CONTROLLING_TERMINAL: u64 = makedev(5, 0);
const PSEUDO_TERMINALS: u64 = 136;

impl FileEmulator {
    pub(super) fn open(&self, call: &Syscall, shape: &FileCall) -> nix::Result<Outcome> {
        let (flags, mode_index) = match shape.does {
            FileOperation::Open { flags } => (call.argument(flags) as i32, flags + 1),
            _ => (O_WRONLY | O_CREAT | O_TRUNC, 1),
        };
        let (name, has) = (call.name(shape.path)?, |bits: i32| flags & bits == bits);
        let may_list_temporary = name == "." || self.rights.temporary_at(name.as_ref()).is_some();
        if has(O_PATH) || (call.only_reads() && !call.must_not_continue() && !may_list_temporary) {
            return Ok(Outcome::Continue);
        }
        if has(O_CREAT) && name.as_encoded_bytes().ends_with(b"/") {
            let is_dots = self.lookup(call).entry(shape.path)?.entry.is_none();
            return Err(if is_dots && has(O_EXCL) { Errno::EEXIST } else { Errno::EISDIR });
        }
        let is_exclusive = has(O_CREAT | O_EXCL);
        for _ in 0..CREATE_ATTEMPTS {
            let follows = !has(O_NOFOLLOW) && !is_exclusive;
            let target = self.lookup(call).file_named(call.folder(shape.path), &name, follows)?;
            let right = self.rights.to(&target);
            return match target.kind() {
                None if !has(O_CREAT) => Err(Errno::ENOENT),
                None => match self.create(call, &target, right, flags, mode_index) {
                    Err(Errno::EEXIST) if !is_exclusive => continue,
                    created => created,
                },
                Some(_) if is_exclusive => Err(Errno::EEXIST),
                Some(SFlag::S_IFLNK) => Err(Errno::ELOOP),
                Some(SFlag::S_IFDIR) if has(O_CREAT) => Err(Errno::EISDIR),
                Some(SFlag::S_IFDIR) if has(O_TMPFILE) => self.create_nameless(call, &target, right, flags, mode_index),
                Some(_) => self.open_existing(call, target, right, flags),
            };
        }
        Err(Errno::EAGAIN)
    }

    fn open_existing(&self, call: &Syscall, target: Target, right: Right, flags: i32) -> nix::Result<Outcome> {
        let (file, status) = target.file.as_ref().ok_or(Errno::ENOENT)?;
        let only_reads = is_for_reading(flags) && flags & O_TRUNC == 0;
        let is_permitted = match right {
            Right::Copy(number) => return Ok(opened(reopen(&self.copies.open(number)?, flags)?, flags)),
            // A file in memory can be opened again for writing, so this one is the caller's alone.
            Right::ReadOnlyCopy(number) if only_reads => {
                return Ok(opened(reopen(&self.copies.duplicate(number).map_err(errno)?, flags)?, flags));
            }
            Right::ReadOnlyCopy(_) => false,
            Right::EmulatedWrite => true,
            _ if only_reads && self.rights.temporary_at(&target.path).is_some() => true,
            _ if !call.must_not_continue() => return Ok(Outcome::Continue),
            Right::Write => true,
            Right::Read => only_reads,
            Right::None => only_reads && is_its_own_stream(call, &target),
        };
        match target.kind() {
            _ if !is_permitted => leave_to_landlock(call, right),
            // To the supervisor, that is the user's own terminal.
            Some(SFlag::S_IFCHR) if status.st_rdev == CONTROLLING_TERMINAL => {
                Ok(opened(reopen(&terminal_of(call)?, flags)?, flags))
            }
            Some(SFlag::S_IFIFO) if target.path.is_absolute() && super::fifo::would_wait(flags) => {
                self.fifos.open(call, file, flags)
            }
            _ => Ok(opened(reopen(file, flags)?, flags)),
        }
    }

    fn create(&self, call: &Syscall, target: &Target, right: Right, flags: i32, index: usize) -> nix::Result<Outcome> {
        if right != Right::EmulatedWrite && !(right == Right::Write && call.must_not_continue()) {
            return leave_to_landlock(call, right);
        }
        let ((folder, name), mode) = (target.entry()?, Self::new_mode(call, index)?);
        let create = || {
            let file = openat(folder, name, OFlag::from_bits_retain(flags | O_EXCL) | OFlag::O_CLOEXEC, mode)?;
            self.complete_mode(&file, mode).map(|()| file)
        };
        let Some(shared) = self.rights.temporary_around(target) else {
            return Ok(Outcome::Created { file: create()?, flags });
        };
        let _names = self.lock_names();
        let file = match shared.take_spare(SFlag::S_IFREG) {
            Some(spare) => {
                let file = reopen(&spare.file, flags)?;
                shared.place(spare, target, mode).map(|()| file)?
            }
            None if call.context.emulates_reads || shared.is_shared_memory(flags) => {
                create().and_then(|file| shared.claim(target).map(|()| file))?
            }
            None => return Ok(shared.refuse_for_lack_of_spares()),
        };
        Ok(Outcome::Created { file, flags })
    }

    fn create_nameless(
        &self,
        call: &Syscall,
        target: &Target,
        right: Right,
        flags: i32,
        index: usize,
    ) -> nix::Result<Outcome> {
        if right != Right::EmulatedWrite && self.rights.temporary_at(&target.path).is_none() {
            return leave_to_landlock(call, right);
        }
        let mode = Self::new_mode(call, index)?;
        let file = openat(target.file()?, ".", OFlag::from_bits_retain(flags) | OFlag::O_CLOEXEC, mode)?;
        self.complete_mode(&file, mode).map(|()| opened(file, flags))
    }

    pub(super) fn truncate(&self, call: &Syscall, shape: &FileCall) -> nix::Result<Outcome> {
        let target = self.lookup(call).file(shape.path, true)?;
        let (right, copy) = (self.rights.to(&target), |number| self.copies.open(number));
        let truncate = |file: &OwnedFd| nix::unistd::truncate(path_of(file).as_str(), call.argument(1) as i64);
        match right {
            Right::Copy(number) => truncate(&copy(number)?)?,
            Right::Write | Right::EmulatedWrite => truncate(target.file()?)?,
            Right::None | Right::Read | Right::ReadOnlyCopy(_) => {
                return target.file().and_then(|_| leave_to_landlock(call, right));
            }
        }
        Ok(Outcome::Done)
    }
}

fn opened(file: OwnedFd, flags: i32) -> Outcome {
    Outcome::Opened { file, flags }
}

/// `/dev/stdin` and its like may lead outside every grant: to a pipe, memory, its terminal, or the file that it was given.
fn is_its_own_stream(call: &Syscall, target: &Target) -> bool {
    let Some((_, status)) = &target.file else { return false };
    let has_no_name = !target.path.is_absolute()
        || (status.st_nlink == 0 && target.path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:"));
    let input = io::stdin();
    let is_input = || {
        fstat(&input).is_ok_and(|own| id_of(&own) == id_of(status))
            && fcntl(input.as_fd(), FcntlArg::F_GETFL)
                .is_ok_and(|flags| flags & O_PATH == 0 && flags & O_ACCMODE != O_WRONLY)
    };
    match target.kind() {
        Some(SFlag::S_IFCHR) => Some(status.st_rdev) == stat_field(call.thread(), STAT_TERMINAL),
        Some(SFlag::S_IFREG) if target.entry.is_none() => has_no_name || is_input(),
        _ => has_no_name,
    }
}

fn terminal_of(call: &Syscall) -> nix::Result<OwnedFd> {
    let device = call.confirmed(stat_field(call.thread(), STAT_TERMINAL))?;
    let device = device.filter(|device| major(*device) == PSEUDO_TERMINALS).ok_or(Errno::ENXIO)?;
    let terminal = mount::locate(AT_FDCWD, Path::new(&format!("/dev/pts/{}", minor(device))))?;
    if fstat(&terminal)?.st_rdev == device { Ok(terminal) } else { Err(Errno::ENXIO) }
}
