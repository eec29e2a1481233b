//! Tells the watcher what the command is about to run or change. Even if it agrees, the walls still decide.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::{O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, O_TRUNC};
use nix::errno::Errno;

use super::call::{Response, Syscall};
use super::real_path::resolve;
use super::{CallingProcess, Change, ChangeKind, Copies, Exec, Intent, SyscallVerdict, Watcher};
use crate::confine::file_calls::{FileCall, FileOperation, PathArgument, WRITING};
use crate::sys::mount;

pub fn answer(
    call: &Syscall,
    shape: &FileCall,
    root: BorrowedFd<'_>,
    copies: &Copies,
    watcher: &impl Watcher,
) -> nix::Result<Response> {
    let decide = || {
        let (path, caller) = (call.path(shape.path)?, CallingProcess(call.clone()));
        if let Some(replaced) = saves_a_copy(call, shape, &path, copies) {
            return Ok(match watcher.saved_a_copy(&caller) {
                Some(reason) => caller.apply(SyscallVerdict::Refuse(Some(reason))),
                None => replaced.map(|()| Response::Done),
            });
        }
        let verdict = FileSyscall { call, caller: &caller, root, path: &path, watcher }.rule(shape)?;
        Ok(caller.apply(verdict))
    };
    decide().unwrap_or_else(|error| match error {
        // The kernel has the right error for a call that is faulty.
        Errno::ENOENT | Errno::EBADF | Errno::ENAMETOOLONG => Ok(Response::Continue),
        // It can also read memory that the watch cannot, such as a page that is mapped only for writing.
        Errno::EFAULT if matches!(shape.does, FileOperation::Look) => Ok(Response::Continue),
        Errno::EPERM | Errno::EACCES if call.context.lets_unseen_calls_pass => Ok(Response::Continue),
        // What cannot be seen does not go ahead.
        Errno::EPERM | Errno::EACCES => {
            watcher.warn(&format!(
                "the watch cannot read a call, and so refused it: {}\nSet the sysctl kernel.yama.ptrace_scope below 2, or \
                 choose the weaker --no-watch.",
                error.desc()
            ));
            Err(error)
        }
        _ => Err(error),
    })
}

fn saves_a_copy(call: &Syscall, shape: &FileCall, path: &Path, copies: &Copies) -> Option<nix::Result<()>> {
    let FileOperation::Rename { from } = shape.does else { return None };
    let is_its_lock =
        call.path(from).ok()?.as_os_str().as_bytes().strip_suffix(b".lock") == Some(path.as_os_str().as_bytes());
    (is_its_lock && call.rename_flags() == 0).then(|| match &call.context.emulator {
        Some(emulator) => emulator.replace_copy(call, from, shape.path),
        None => copies.replace_from_lock(call, path),
    })?
}

struct FileSyscall<'a, W> {
    call: &'a Syscall,
    caller: &'a CallingProcess,
    root: BorrowedFd<'a>,
    path: &'a Path,
    watcher: &'a W,
}

/// A call that needs its path to be one way fails by itself if it is the other.
#[derive(PartialEq)]
enum Precondition {
    Present,
    Absent,
    Either,
}

impl<W: Watcher> FileSyscall<'_, W> {
    fn rule(&self, shape: &FileCall) -> nix::Result<SyscallVerdict> {
        let Self { call, path, watcher, .. } = self;
        let resolved = |from, follows| call.path(from).map(|from| resolve(call, self.root, &from, follows).0);
        let source = |from| resolved(from, false);
        Ok(match shape.does {
            FileOperation::Look => {
                watcher.uses(path, Intent::Look);
                SyscallVerdict::Allow
            }
            FileOperation::Open { flags } => self.open(call.argument(flags) as i32),
            FileOperation::OpenHow { how } => {
                let fields = call.read(call.argument(how), 24)?;
                let &[flags, _, lookup] = fields.as_chunks().0 else { return Err(Errno::EFAULT) };
                let flags = u64::from_ne_bytes(flags) as i32;
                match u64::from_ne_bytes(lookup) & libc::RESOLVE_IN_ROOT {
                    0 => self.open(flags),
                    _ => FileSyscall { path: &self.path_in_own_root(shape.path, flags)?, ..*self }.open(flags),
                }
            }
            FileOperation::Edit if call.number() == libc::SYS_truncate => {
                self.change(ChangeKind::Overwrite, true, Precondition::Present)
            }
            FileOperation::Edit => self.change(ChangeKind::Write, true, Precondition::Present),
            FileOperation::Write => self.change(ChangeKind::Overwrite, true, Precondition::Either),
            FileOperation::MakeNode | FileOperation::MakeSymlink => {
                self.change(ChangeKind::Write, false, Precondition::Absent)
            }
            FileOperation::MakeFolder => self.change(ChangeKind::MakeFolder, false, Precondition::Absent),
            FileOperation::Remove => self.change(ChangeKind::Remove, false, Precondition::Present),
            FileOperation::Link { from } => {
                let follows = call.link_flags() & libc::AT_SYMLINK_FOLLOW != 0;
                self.change(ChangeKind::LinkTo(resolved(from, follows)?), false, Precondition::Absent)
            }
            FileOperation::Rename { from } => match call.rename_flags() {
                libc::RENAME_EXCHANGE => self.change(ChangeKind::SwapWith(source(from)?), false, Precondition::Present),
                libc::RENAME_NOREPLACE => self.change(ChangeKind::MoveFrom(source(from)?), false, Precondition::Absent),
                _ => self.change(ChangeKind::MoveFrom(source(from)?), false, Precondition::Either),
            },
            FileOperation::Run { arguments } => self.run(arguments)?,
        })
    }

    /// With `RESOLVE_IN_ROOT`, the call's folder stands for `/`: in its path, at `..` and in each link on the way.
    fn path_in_own_root(&self, place: PathArgument, flags: i32) -> nix::Result<PathBuf> {
        let folder = self.call.absolute(self.call.folder(place), "".as_ref())?;
        let own_root =
            mount::locate(self.root, &Path::new(".").join(folder.strip_prefix("/").map_err(|_| Errno::ENOTDIR)?))?;
        let follows = flags & O_NOFOLLOW == 0 && flags & (O_CREAT | O_EXCL) != O_CREAT | O_EXCL;
        let (inside, _) = resolve(self.call, own_root.as_fd(), &Path::new("/").join(self.call.name(place)?), follows);
        Ok(folder.iter().chain(inside.iter().skip(1)).collect())
    }

    fn open(&self, flags: i32) -> SyscallVerdict {
        let has = |bits: i32| flags & bits == bits;
        match WRITING.into_iter().any(has) {
            false => {
                self.watcher.uses(self.path, Intent::Read);
                if has(O_PATH) || has(O_DIRECTORY) {
                    SyscallVerdict::Allow
                } else {
                    self.watcher.reads(self.path, self.caller)
                }
            }
            // A file with no name yet.
            true if has(O_DIRECTORY) => SyscallVerdict::Allow,
            true if has(O_CREAT | O_EXCL) => self.change(ChangeKind::Write, false, Precondition::Absent),
            true => self.change(
                if has(O_TRUNC) { ChangeKind::Overwrite } else { ChangeKind::Write },
                !has(O_NOFOLLOW),
                if has(O_CREAT) { Precondition::Either } else { Precondition::Present },
            ),
        }
    }

    fn change(&self, effect: ChangeKind, follows: bool, needs: Precondition) -> SyscallVerdict {
        // A descriptor may be of a pipe, which has no path.
        if !self.path.is_absolute() {
            return SyscallVerdict::Allow;
        }
        if effect != ChangeKind::Remove {
            self.watcher.uses(self.path, Intent::Write);
        }
        let (path, exists) = resolve(self.call, self.root, self.path, follows);
        match needs == if exists { Precondition::Absent } else { Precondition::Present } {
            true => SyscallVerdict::Allow,
            false => self.watcher.changes(Change { effect, path, exists }, self.caller),
        }
    }

    fn run(&self, index: usize) -> nix::Result<SyscallVerdict> {
        let (real_program, exists) = resolve(self.call, self.root, self.path, true);
        if !exists {
            self.watcher.uses(self.path, Intent::Run);
        }
        // A search of PATH tries each folder. A program in memory, run by its descriptor, is in none.
        if !exists && self.call.number() == libc::SYS_execve {
            return Ok(SyscallVerdict::Allow);
        }
        let (arguments, directory) = (self.call.texts(index)?, self.call.absolute(None, "".as_ref())?);
        let exec = Exec { program: self.path.to_owned(), real_program, arguments, directory, environment: index + 1 };
        Ok(self.watcher.runs(exec, self.caller))
    }
}
