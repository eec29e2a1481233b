//! Confines the gate, the process that parses a session's network traffic.
//!
//! It can use the sockets that it is handed, and threads, and a bounded amount of memory. It cannot name a file, make or
//! connect a socket, start a program, or touch another process.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use caps::CapSet;
use landlock::{ABI, RulesetStatus};
use libc::*;
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{Gid, Uid, geteuid, setgroups, setresgid, setresuid};

use super::landlock::{deny_everything, landlock_abi};
use super::seccomp::{errno, section, statement};
use super::syscalls::{ArgumentTest, SyscallRule, always};
use crate::error::During;
use crate::{Error, LaunchStep, sys};

const MAX_MEMORY: u64 = 2 << 30;
/// It has no account, and is not the user that a root's command runs as.
const UNPRIVILEGED_ID: u32 = 65_531;

/// The first step: takes the socket that is standard output, and closes every other inherited descriptor.
pub fn take_socket() -> io::Result<UnixStream> {
    let socket = io::stdout().as_fd().try_clone_to_owned()?;
    sys::process::close_descriptors_except(socket.as_fd())?;
    Ok(socket.into())
}

/// For a process that has one thread.
pub fn confine() -> Result<(), Error> {
    // It would otherwise be listed as `exe`.
    prctl::set_name(c"stockade-gate").during(LaunchStep::Supervise)?;
    let (_, ceiling) = getrlimit(Resource::RLIMIT_DATA).during(LaunchStep::Supervise)?;
    let limit = ceiling.min(MAX_MEMORY);
    setrlimit(Resource::RLIMIT_DATA, limit, limit).during(LaunchStep::Supervise)?;
    drop_privileges()?;
    // While it is stopped for a pause, it would not notice that its socket has closed.
    prctl::set_pdeathsig(Signal::SIGKILL).during(LaunchStep::Supervise)?;
    // It holds the session's tokens: no core dump, and no debugger without root.
    prctl::set_dumpable(false).during(LaunchStep::Supervise)?;
    prctl::set_no_new_privs().during(LaunchStep::DropCapabilities)?;
    deny_every_file()?;
    install_filter()
}

fn drop_privileges() -> Result<(), Error> {
    if geteuid().is_root() {
        let (uid, gid) = (Uid::from_raw(UNPRIVILEGED_ID), Gid::from_raw(UNPRIVILEGED_ID));
        match setgroups(&[]).and_then(|()| setresgid(gid, gid, gid)).and_then(|()| setresuid(uid, uid, uid)) {
            // A container's root may have no other id to take. No call that the filter leaves depends on the user.
            Ok(()) | Err(Errno::EPERM | Errno::EINVAL) => {}
            Err(cause) => return Err(LaunchStep::DropCapabilities.failed(cause)),
        }
    }
    let sets = [CapSet::Ambient, CapSet::Inheritable, CapSet::Effective, CapSet::Permitted];
    sets.into_iter()
        .try_for_each(|set| caps::clear(None, set))
        .map_err(|cause| LaunchStep::DropCapabilities.failed(cause))
}

/// The filter refuses all of this too.
fn deny_every_file() -> Result<(), Error> {
    let ruleset = deny_everything(ABI::from(i32::from(landlock_abi()?)), true);
    match ruleset
        .and_then(|ruleset| ruleset.restrict_self())
        .map_err(|cause| LaunchStep::Landlock.failed(cause))?
        .ruleset
    {
        RulesetStatus::FullyEnforced => Ok(()),
        _ => Err(LaunchStep::Landlock.failed("the kernel enforced only a part of the rules")),
    }
}

fn install_filter() -> Result<(), Error> {
    let compile = |rules, answer| section(rules, answer).map_err(|cause| LaunchStep::Seccomp.failed(cause));
    let mut filter = compile(allowed_calls(), SECCOMP_RET_ALLOW)?;
    // No filter can read its flags. On this error the C library uses `clone`.
    filter.extend(compile(always(&[SYS_clone3]), errno(ENOSYS))?);
    filter.push(statement(BPF_RET | BPF_K, errno(EPERM)));
    sys::seccomp::install(&filter).during(LaunchStep::Seccomp)
}

fn allowed_calls() -> Vec<SyscallRule> {
    let without = |argument, bits: c_int| ArgumentTest::Masked { argument, mask: bits as u32, is: 0 };
    let is = |argument, value: c_int| ArgumentTest::Is(argument, value as u32);
    #[rustfmt::skip]
    let mut rules = always(&[
        // The descriptors that it has.
        SYS_read, SYS_readv, SYS_pread64, SYS_write, SYS_writev, SYS_recvfrom, SYS_recvmsg, SYS_accept4, SYS_shutdown,
        SYS_getsockname, SYS_getpeername, SYS_close,
        // Waiting.
        SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd2, SYS_futex, SYS_sched_yield,
        SYS_clock_gettime, SYS_gettimeofday, SYS_clock_nanosleep, SYS_restart_syscall,
        #[cfg(target_arch = "x86_64")] SYS_epoll_wait,
        // Memory and threads.
        SYS_brk, SYS_mremap, SYS_munmap, SYS_madvise, SYS_getrandom, SYS_rseq, SYS_set_robust_list, SYS_sched_getaffinity,
        SYS_getpid, SYS_gettid, SYS_sigaltstack, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn,
        SYS_exit, SYS_exit_group,
    ]);
    rules.extend([
        // With this flag a send would connect a TCP socket to another address.
        (SYS_sendto, vec![without(3, MSG_FASTOPEN)]),
        (SYS_sendmsg, vec![without(2, MSG_FASTOPEN)]),
        (SYS_setsockopt, vec![is(1, IPPROTO_TCP), is(2, TCP_NODELAY)]),
        (SYS_ioctl, vec![ArgumentTest::Is(1, FIONBIO as u32)]),
        // Shared memory and stacks would escape the limit.
        (SYS_mmap, vec![without(2, PROT_EXEC), without(3, MAP_SHARED | MAP_GROWSDOWN)]),
        (SYS_mprotect, vec![without(2, PROT_EXEC)]),
        (SYS_clone, vec![ArgumentTest::Masked { argument: 0, mask: CLONE_THREAD as u32, is: CLONE_THREAD as u32 }]),
        (SYS_prctl, vec![is(0, PR_SET_NAME)]),
    ]);
    rules.extend([F_GETFD, F_GETFL, F_DUPFD_CLOEXEC].map(|command| (SYS_fcntl, vec![is(1, command)])));
    rules
}
