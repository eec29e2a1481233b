//! Creating processes, and changing what they hold.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::errno::Errno;
use nix::sched::{CloneFlags, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, getpid, getppid, pause};

use super::new_descriptor;

/// Runs `child` in a copy of this process, in new `namespaces`. Refused once a thread has been started.
pub fn fork_into(namespaces: CloneFlags, child: impl FnOnce()) -> io::Result<Pid> {
    require_one_thread()?;
    // SAFETY: there is no other thread that could hold a lock.
    Ok(unsafe { fork_with(namespaces, child) }?)
}

/// Runs `child` in a copy of a child of init. The copy is init's child too, so a command never sees it as its own.
pub fn fork_sibling(child: impl FnOnce()) -> nix::Result<Pid> {
    // SAFETY: neither init nor a copy of it starts a thread.
    unsafe { fork_with(CloneFlags::CLONE_PARENT, child) }
}

/// # Safety
/// The process has no other thread.
unsafe fn fork_with(flags: CloneFlags, child: impl FnOnce()) -> nix::Result<Pid> {
    let flags = libc::c_long::from(flags.bits() | libc::SIGCHLD);
    // SAFETY: with no stack given this is `fork`.
    match Errno::result(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })? {
        0 => run_and_exit(child),
        pid => Ok(Pid::from_raw(pid as libc::pid_t)),
    }
}

fn require_one_thread() -> io::Result<()> {
    // Two links of its own, and one for each thread.
    match std::fs::metadata("/proc/self/task")?.nlink() {
        3 => Ok(()),
        _ => Err(io::Error::other("the process already has threads")),
    }
}

/// Returns `None` in the caller. Its copy leads a new session, and gets the descriptors that were inherited from the
/// program before this one, apart from the standard streams.
pub fn fork_into_background() -> io::Result<Option<Vec<OwnedFd>>> {
    require_one_thread()?;
    // SAFETY: there is no other thread that could hold a lock.
    if unsafe { nix::unistd::fork() }?.is_parent() {
        return Ok(None);
    }
    nix::unistd::setsid()?;
    let numbers =
        std::fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    // SAFETY: no pointers. A descriptor that survived `exec` lacks close-on-exec, which all that Stockade opens have.
    // So nothing else in this process owns it.
    let take =
        |number: RawFd| unsafe { (libc::fcntl(number, libc::F_GETFD) == 0).then(|| OwnedFd::from_raw_fd(number)) };
    Ok(Some(numbers.filter(|number| *number > 2).filter_map(take).collect()))
}

/// Lends `work` an idle process in a new user namespace. It shares this one's memory, since a copy is slow to make.
pub fn with_user_namespace<T>(work: impl FnOnce(Pid) -> T) -> nix::Result<T> {
    extern "C" fn idle(parent: *mut libc::c_void) -> libc::c_int {
        if prctl::set_pdeathsig(Signal::SIGKILL).is_ok() && getppid().as_raw() as usize == parent.addr() {
            pause();
        }
        0
    }
    let mut stack = ManuallyDrop::new(vec![0u128; 4096]);
    let parent = std::ptr::without_provenance_mut(getpid().as_raw() as usize);
    let flags = libc::CLONE_NEWUSER | libc::CLONE_VM | libc::CLONE_FILES | libc::SIGCHLD;
    // SAFETY: the child only makes system calls, on a stack of its own that is never freed.
    let holder = Errno::result(unsafe { libc::clone(idle, stack.as_mut_ptr_range().end.cast(), flags, parent) })?;
    let holder = Pid::from_raw(holder);
    let result = work(holder);
    kill(holder, Signal::SIGKILL)?;
    waitpid(holder, None).map(|_| result)
}

/// Runs `child` in a copy of init or of the spawner, which never start a thread.
pub fn fork_from_init(child: impl FnOnce()) -> nix::Result<Pid> {
    // SAFETY: there is no other thread that could hold a lock.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Child => run_and_exit(child),
        ForkResult::Parent { child } => Ok(child),
    }
}

/// The kernel often queues a new process behind its busy parent, for milliseconds, while another processor is idle.
/// This fails only if `process` is left with fewer processors than it had.
pub fn move_to_another_processor(process: Pid) -> nix::Result<()> {
    let Ok(allowed) = sched_getaffinity(process) else { return Ok(()) };
    let mut others = allowed;
    match sched_getcpu().and_then(|own| others.unset(own)).and_then(|()| sched_setaffinity(process, &others)) {
        Ok(()) => sched_setaffinity(process, &allowed),
        Err(_) => Ok(()),
    }
}

/// The copy must never return into its parent's code, not even by a panic.
fn run_and_exit(child: impl FnOnce()) -> ! {
    let status = i32::from(catch_unwind(AssertUnwindSafe(child)).is_err());
    // SAFETY: ends the process, and runs none of the parent's exit handlers.
    unsafe { libc::_exit(status) }
}

/// Overwrites the inherited environment where it lies, which is what `/proc/PID/environ` shows.
/// For the start of init only.
pub fn erase_environment() {
    unsafe extern "C" {
        static environ: *const *mut libc::c_char;
    }
    // SAFETY: `environ` is a null-terminated list of writable C strings, and no other thread reads it.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            (*entry).write_bytes(0, libc::strlen(*entry));
            entry = entry.add(1);
        }
        libc::clearenv();
    }
}

/// Closes every descriptor above standard error but `keep`. Only for a process that has just been forked or started.
pub fn close_descriptors_except(keep: BorrowedFd<'_>) -> nix::Result<()> {
    let keep = keep.as_raw_fd() as u32;
    for (first, last) in [(3, keep - 1), (keep + 1, u32::MAX)] {
        if first <= last {
            // SAFETY: they were inherited, or their owners live in frames to which this process never returns.
            Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) })?;
        }
    }
    Ok(())
}

/// An ignored signal stays ignored across `fork` and `exec`.
pub fn stop_ignoring(ignored: Signal) -> nix::Result<()> {
    // SAFETY: installs no handler.
    unsafe { signal(ignored, SigHandler::SigDfl) }.map(drop)
}

/// The next child that ended or stopped, with its raw status. Nix fails on real-time signals here.
pub fn changed_child() -> Option<(Pid, i32)> {
    let mut status = 0;
    // SAFETY: `status` is writable.
    let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::WUNTRACED) };
    (pid > 0).then(|| (Pid::from_raw(pid), status))
}

/// Changes the effective ids of the calling thread alone; the C library would change every thread's.
pub fn set_thread_user(uid: u32, gid: u32) -> nix::Result<()> {
    // SAFETY: no pointers.
    unsafe {
        Errno::result(libc::syscall(libc::SYS_setresgid, -1, gid, -1))?;
        Errno::result(libc::syscall(libc::SYS_setresuid, -1, uid, -1)).map(drop)
    }
}

pub fn open_process(pid: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: no pointers, and the call returns a new descriptor.
    unsafe { new_descriptor(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0)) }
}

pub fn copy_descriptor(process: BorrowedFd<'_>, descriptor: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: no pointers, and the call returns a new descriptor.
    unsafe { new_descriptor(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor, 0)) }
}

/// The user namespace whose capabilities count in `namespace`.
pub fn owner_of_namespace(namespace: BorrowedFd<'_>) -> nix::Result<OwnedFd> {
    const NS_GET_USERNS: libc::Ioctl = 0xb701;
    // Another kind of file could take that number for another request.
    if nix::sys::statfs::fstatfs(namespace)?.filesystem_type() != nix::sys::statfs::NSFS_MAGIC {
        return Err(Errno::EINVAL);
    }
    // SAFETY: no pointers, and on a namespace the call returns a new descriptor.
    unsafe { new_descriptor(libc::ioctl(namespace.as_raw_fd(), NS_GET_USERNS).into()) }
}

pub fn landlock_version() -> nix::Result<libc::c_long> {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory.
    Errno::result(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) })
}

/// Goes on until the kernel knows no further capability, so that none is missed that is newer than this code.
pub fn empty_bounding_set() -> nix::Result<()> {
    // SAFETY: no pointers.
    let drop_one =
        |number: libc::c_ulong| Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, number, 0, 0, 0) });
    (0..64).try_for_each(|number| drop_one(number).map(drop)).or_else(|error| match error {
        Errno::EINVAL => Ok(()),
        error => Err(error),
    })
}

/// A static binary must not load the host's NSS modules, which were built for another C library.
pub fn use_built_in_name_services() {
    #[cfg(target_env = "gnu")]
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files"), (c"group", c"files")] {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
        }
        // SAFETY: both are C strings that last as long as the process.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

/// The last word of a `field` of the process's status.
pub fn status_field(process: Pid, field: &str) -> Option<String> {
    // The file claims to be empty, so without this it would be read in many small pieces.
    let mut status = Vec::with_capacity(4096);
    io::Read::read_to_end(&mut std::fs::File::open(format!("/proc/{process}/status")).ok()?, &mut status).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix(field)?.split_ascii_whitespace().last()).map(Into::into)
}

/// The last process that a `field` of this one's status names.
pub fn related(process: Pid, field: &str) -> Option<Pid> {
    status_field(process, field)?.parse().ok().map(Pid::from_raw)
}

/// The fields of a `stat` file of /proc, from the third on. The second is the program's name, which may hold anything.
pub fn stat_fields(file: impl AsRef<std::path::Path>) -> Option<Vec<String>> {
    let line = std::fs::read(file).ok()?;
    Some(String::from_utf8_lossy(&line).rsplit(')').next()?.split_ascii_whitespace().map(Into::into).collect())
}

/// One of them, as proc(5) numbers it.
pub fn stat_field(process: Pid, number: usize) -> Option<u64> {
    stat_fields(format!("/proc/{process}/stat"))?.get(number - 3)?.parse().ok()
}

pub const STAT_PARENT: usize = 4;
pub const STAT_SESSION: usize = 6;
pub const STAT_TERMINAL: usize = 7;
pub const STAT_START_TIME: usize = 22;

/// The kernel ends the child after `seconds`, or when it writes a file past `max_file_size`.
pub fn limit_child(command: &mut std::process::Command, seconds: u32, max_file_size: u64) {
    use std::os::unix::process::CommandExt;

    use nix::sys::resource::{Resource, getrlimit, setrlimit};

    let limit = move || {
        nix::sys::signal::SigSet::empty().thread_set_mask()?;
        nix::unistd::alarm::set(seconds);
        setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
        let size = getrlimit(Resource::RLIMIT_FSIZE)?.0.min(max_file_size);
        Ok(setrlimit(Resource::RLIMIT_FSIZE, size, size)?)
    };
    // SAFETY: between the fork and the `exec` it makes only system calls, and takes no lock.
    unsafe { command.pre_exec(limit) };
}
