//! A temporary folder of the host, such as /tmp, in which the session can use only what it has made itself.
//!
//! Landlock's rules are fixed at the start, but each belongs to an inode and moves with it. So the session has a folder
//! of its own there, with *spares*: empty files and folders that each have a rule. When the command makes `/tmp/NAME`,
//! a spare is moved to that name, and from then on the kernel lets the command read, run and fill it. When the name is
//! removed, the spare comes back. Where the emulator makes every read anyway, an entry can do without a spare. It then
//! lacks only the right to be run.
//!
//! Each name that the session holds has a mark, so that what a crash leaves can be told from the host's own files.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::UNIX_EPOCH;
use std::{fs, io};

use nix::fcntl::{AT_FDCWD, readlinkat};
use nix::sys::stat::{Mode, SFlag, UtimensatFlags, fstat, mkdirat, mknodat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, ftruncate, geteuid, symlinkat, unlinkat};

use super::target::{Right, Target};
use crate::lock;
use crate::sys::file::{FileId, id, id_of, is_open_elsewhere, kind, link, rename, reopen, set_mode};
use crate::sys::mount::locate;
use crate::sys::{errno, path_of};
use crate::walls::SPARES;
use crate::watch::restarts::Outcome;

/// Starts the name of each session's own folder. A later session believes the marks in such a folder, so no session may
/// make one.
pub const SESSION_FOLDER_PREFIX: &str = "stockade-session-";
const MARKS: &str = "made";

pub struct SharedTemporary {
    at: PathBuf,
    spares: OwnedFd,
    marks: OwnedFd,
    /// The inodes that have a rule.
    ruled: HashSet<FileId>,
    free: Mutex<Vec<FreeSpare>>,
}

struct FreeSpare {
    name: OsString,
    kind: SFlag,
    /// It has been removed, but may still have another name, be open, or hold its content.
    is_in_use: bool,
}

pub struct Spare {
    name: OsString,
    pub file: OwnedFd,
}

/// Fills `own`, a new folder directly in the shared one, for `files` files at a time, and fewer folders and pipes.
pub fn stock_spares(own: &Path, files: usize) -> io::Result<()> {
    [SPARES, MARKS].into_iter().try_for_each(|name| fs::create_dir(own.join(name)))?;
    let spares = locate(AT_FDCWD, &own.join(SPARES))?;
    let (folders, pipes) = (files / 4, files / 16);
    for number in 0..files + folders + pipes {
        let name = format!("new-{number}");
        match number.checked_sub(files) {
            None => mknodat(&spares, name.as_str(), SFlag::S_IFREG, Mode::S_IRWXU, 0),
            Some(rest) if rest < folders => mkdirat(&spares, name.as_str(), Mode::S_IRWXU),
            Some(_) => mknodat(&spares, name.as_str(), SFlag::S_IFIFO, Mode::S_IRWXU, 0),
        }?;
    }
    Ok(())
}

/// What the session whose folder is `own` has left in the shared folder around that.
pub fn entries_made_beside(own: &Path) -> Vec<PathBuf> {
    let marks = fs::read_dir(own.join(MARKS)).into_iter().flatten().flatten();
    let entries = marks.filter_map(|mark| Some((own.with_file_name(mark.file_name()), mark.path().read_link().ok()?)));
    let is_that = |path: &Path, marked: &Path| {
        path.symlink_metadata().is_ok_and(|status| status.uid() == geteuid().as_raw() && *marked == *stamp(&status))
    };
    entries.filter(|(path, marked)| is_that(path, marked)).map(|(path, _)| path).collect()
}

/// An inode's number can be used again, so the time of its birth goes with it.
fn stamp(status: &fs::Metadata) -> PathBuf {
    let born = status.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    format!("{}-{}", status.ino(), born.as_nanos()).into()
}

impl SharedTemporary {
    pub fn open(at: &Path, own: &Path) -> io::Result<Self> {
        let (spares, marks) = (locate(AT_FDCWD, &own.join(SPARES))?, locate(AT_FDCWD, &own.join(MARKS))?);
        let (mut ruled, mut free) = (HashSet::new(), Vec::new());
        for spare in fs::read_dir(path_of(&spares))? {
            let name = spare?.file_name();
            let file = locate(spares.as_fd(), name.as_ref())?;
            ruled.insert(id(&file)?);
            free.push(FreeSpare { name, kind: kind(file.as_fd())?, is_in_use: false });
        }
        Ok(Self { at: at.to_owned(), spares, marks, ruled, free: free.into() })
    }

    pub fn right_to(&self, target: &Target) -> Right {
        let mut names = target.path.strip_prefix(&self.at).into_iter().flat_map(Path::iter);
        let is_reserved = |name: &OsStr| name.as_encoded_bytes().starts_with(SESSION_FOLDER_PREFIX.as_bytes());
        let Some(top) = names.next().filter(|top| !is_reserved(top)) else { return Right::None };
        let is_marked = |status: &fs::Metadata| readlinkat(&self.marks, top).is_ok_and(|mark| *stamp(status) == *mark);
        match (names.next(), &target.file) {
            (None, None) => Right::EmulatedWrite,
            // It may have been removed, and be open still.
            (None, Some((_, status))) if self.ruled.contains(&id_of(status)) => Right::EmulatedWrite,
            (None, Some((file, _))) if fs::metadata(path_of(file)).is_ok_and(|own| is_marked(&own)) => {
                Right::EmulatedWrite
            }
            // A removed file may be the host's, in a folder whose name the session has taken since.
            (Some(_), _) if !target.is_removed => match self.at.join(top).symlink_metadata().ok().filter(is_marked) {
                Some(folder) if self.ruled.contains(&(folder.dev(), folder.ino())) => Right::Write,
                Some(_) => Right::EmulatedWrite,
                None => Right::None,
            },
            _ => Right::None,
        }
    }

    fn free(&self) -> MutexGuard<'_, Vec<FreeSpare>> {
        lock(&self.free)
    }

    /// It is empty, and no process has it open.
    pub fn take_spare(&self, wanted: SFlag) -> Option<Spare> {
        self.empty_removed_files();
        let mut free = self.free();
        let index = free.iter().rposition(|spare| spare.kind == wanted && !spare.is_in_use)?;
        let name = free.remove(index).name;
        let file = locate(self.spares.as_fd(), name.as_ref()).ok()?;
        set_mode(&file, Mode::S_IRWXU).ok().map(|()| Spare { name, file })
    }

    /// Frees their space, as the kernel would once the last name and the last descriptor have gone.
    fn empty_removed_files(&self) {
        let empty = |FreeSpare { name, kind, .. }: &FreeSpare| {
            let file = locate(self.spares.as_fd(), name.as_ref()).ok()?;
            (fstat(&file).ok()?.st_nlink == 1).then_some(())?;
            if *kind == SFlag::S_IFREG {
                set_mode(&file, Mode::S_IRWXU).ok()?;
                let opened = reopen(&file, libc::O_WRONLY).ok().filter(|opened| !is_open_elsewhere(opened.as_fd()))?;
                ftruncate(opened, 0).ok()?;
            }
            Some(())
        };
        for spare in self.free().iter_mut().filter(|spare| spare.is_in_use) {
            spare.is_in_use = empty(spare).is_none();
        }
    }

    /// Moves it to the target's name, as if it had been made there just now.
    pub fn place(&self, Spare { name, file }: Spare, target: &Target, mode: Mode) -> nix::Result<()> {
        if let Err(cause) = rename((&self.spares, &name), target.entry()?, libc::RENAME_NOREPLACE) {
            self.free().push(FreeSpare { name, kind: kind(file.as_fd())?, is_in_use: false });
            return Err(cause);
        }
        let now = TimeSpec::UTIME_NOW;
        utimensat(AT_FDCWD, path_of(&file).as_str(), &now, &now, UtimensatFlags::FollowSymlink)?;
        set_mode(&file, mode)?;
        self.mark(target, &file)
    }

    /// Marks what the emulator has just made at the target's name.
    pub fn claim(&self, target: &Target) -> nix::Result<()> {
        let (folder, name) = target.entry()?;
        self.mark(target, &locate(folder.as_fd(), name.as_ref())?)
    }

    fn mark(&self, target: &Target, file: &OwnedFd) -> nix::Result<()> {
        self.unmark(target);
        symlinkat(&stamp(&fs::metadata(path_of(file)).map_err(errno)?), &self.marks, name_of(target))
    }

    fn unmark(&self, target: &Target) {
        // There may be none.
        let _ = unlinkat(&self.marks, name_of(target), UnlinkatFlags::NoRemoveDir);
    }

    pub fn remove(&self, target: &Target, how: UnlinkatFlags) -> nix::Result<()> {
        // A name that was free a moment ago may be the host's by now, so it is not tried.
        let ((folder, name), file) = (target.entry()?, target.file()?);
        let is_empty = || fs::read_dir(path_of(file)).is_ok_and(|mut entries| entries.next().is_none());
        match (self.spare_name(target), how) {
            (Some(spare), UnlinkatFlags::RemoveDir) if is_empty() => {
                rename((folder, name), (&self.spares, &spare), libc::RENAME_NOREPLACE)?;
                self.free().push(FreeSpare { name: spare, kind: SFlag::S_IFDIR, is_in_use: false });
            }
            _ => {
                self.take_back_file(target);
                unlinkat(folder, name, how)?;
                self.empty_removed_files();
            }
        }
        self.unmark(target);
        Ok(())
    }

    /// `give` renames or links the one to the other.
    pub fn give_name(&self, from: &Target, to: &Target, give: impl FnOnce() -> nix::Result<()>) -> nix::Result<()> {
        self.take_back_file(to);
        give()?;
        self.empty_removed_files();
        // After a swap the first name is the other file's. A mark for a name that is gone matches nothing.
        if let (Ok(other), true) = (to.file(), self.holds(from, to)) {
            self.mark(from, other)?;
        }
        self.mark(to, from.file()?)
    }

    /// Whether the name of `place` now leads to the file that `other` had.
    fn holds(&self, place: &Target, other: &Target) -> bool {
        let now = place.path.symlink_metadata().map(|status| status.ino());
        other.file.as_ref().is_some_and(|(_, status)| now.is_ok_and(|now| now == status.st_ino))
    }

    /// It gets a name among the spares, and is used again once that is its only one.
    fn take_back_file(&self, target: &Target) {
        if let (Some(spare), Some(kind), Ok(file)) = (self.spare_name(target), target.kind(), target.file())
            && link(file, (&self.spares, &spare)).is_ok()
        {
            self.free().push(FreeSpare { name: spare, kind, is_in_use: true });
        }
    }

    fn spare_name(&self, target: &Target) -> Option<OsString> {
        let (_, status) = target.file.as_ref()?;
        self.ruled.contains(&id_of(status)).then(|| status.st_ino.to_string().into())
    }

    /// Programs open shared memory to read and write, and the emulator makes such an open with no rule of Landlock's.
    pub fn is_shared_memory(&self, open_flags: i32) -> bool {
        self.at.ends_with("shm") && open_flags & libc::O_ACCMODE == libc::O_RDWR
    }

    pub fn refuse_for_lack_of_spares(&self) -> Outcome {
        Outcome::Refused(format!(
            "stockade: this session has as many entries directly in {} as --isolation landlock allows\n  \
             Remove some, or use $TMPDIR or a subfolder, which have no such limit.\n",
            self.at.display()
        ))
    }
}

fn name_of(target: &Target) -> &OsStr {
    target.path.file_name().unwrap_or_default()
}
