//! Confines the git reader, a helper process that parses files which a sandbox may have written.
//!
//! It keeps one socket, and can read beneath a few folders. It cannot write, connect, start a program or send a signal.

use std::os::fd::BorrowedFd;

use caps::{CapSet, Capability};
use landlock::{ABI, AccessFs, PathBeneath, RulesetCreatedAttr, RulesetError, RulesetStatus};
use libc::*;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::landlock::{deny_everything, landlock_abi};
use super::seccomp::{errno, section, statement};
use super::syscalls::{ArgumentTest, SyscallRule, always};
use crate::error::During;
use crate::{Error, LaunchStep, sys};

/// Packs are mapped read-only, and do not count.
const MAX_MEMORY: u64 = 2 << 30;

/// The first step, before the process opens anything but `socket`.
pub fn close_inherited(socket: BorrowedFd<'_>) -> Result<(), Error> {
    sys::process::close_descriptors_except(socket).during(LaunchStep::CloseDescriptors)
}

/// Confines the calling process, which must have one thread.
pub fn confine(folders: &[BorrowedFd<'_>]) -> Result<(), Error> {
    let (_, ceiling) = getrlimit(Resource::RLIMIT_DATA).during(LaunchStep::Supervise)?;
    let limit = ceiling.min(MAX_MEMORY);
    setrlimit(Resource::RLIMIT_DATA, limit, limit).during(LaunchStep::Supervise)?;
    // Its memory holds git's configs, and those may hold logins.
    prctl::set_dumpable(false).during(LaunchStep::Supervise)?;
    confine_thread(folders)
}

fn confine_thread(folders: &[BorrowedFd<'_>]) -> Result<(), Error> {
    drop_capabilities().map_err(|cause| LaunchStep::DropCapabilities.failed(cause))?;
    prctl::set_no_new_privs().during(LaunchStep::DropCapabilities)?;
    allow_reading(folders)?;
    let mut filter = section(allowed_calls(), SECCOMP_RET_ALLOW).map_err(|cause| LaunchStep::Seccomp.failed(cause))?;
    filter.push(statement(BPF_RET | BPF_K, errno(EPERM)));
    sys::seccomp::install(&filter).during(LaunchStep::Seccomp)
}

/// Root may be reading another user's repository, and so keeps the right to pass file modes.
pub(super) fn drop_capabilities() -> Result<(), caps::errors::CapsError> {
    let mut kept = caps::read(None, CapSet::Effective)?;
    kept.retain(|held| *held == Capability::CAP_DAC_OVERRIDE);
    caps::set(None, CapSet::Effective, &kept)?;
    caps::set(None, CapSet::Permitted, &kept)
}

fn allow_reading(folders: &[BorrowedFd<'_>]) -> Result<(), Error> {
    let abi = ABI::from(i32::from(landlock_abi()?));
    let rules = folders
        .iter()
        .map(|folder| Ok::<_, RulesetError>(PathBeneath::new(folder, AccessFs::ReadFile | AccessFs::ReadDir)));
    let status = deny_everything(abi, true).and_then(|ruleset| ruleset.add_rules(rules)?.restrict_self());
    match status.map_err(|cause| LaunchStep::Landlock.failed(cause))?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        _ => Err(LaunchStep::Landlock.failed("the kernel enforced only a part of the rules")),
    }
}

/// Every other call fails with EPERM. So does `openat2`, whose flags lie where no filter can read them.
fn allowed_calls() -> Vec<SyscallRule> {
    let without = |argument, bits: c_int| ArgumentTest::Masked { argument, mask: bits as u32, is: 0 };
    #[rustfmt::skip]
    let mut rules = always(&[
        SYS_read, SYS_recvfrom, SYS_sendto, SYS_close, SYS_lseek, SYS_getdents64, SYS_fstat, SYS_newfstatat, SYS_statx,
        SYS_brk, SYS_mremap, SYS_munmap, SYS_futex, SYS_getrandom, SYS_clock_gettime,
        SYS_sigaltstack, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_exit, SYS_exit_group,
    ]);
    rules.extend([
        (SYS_openat, vec![without(2, O_ACCMODE | O_CREAT | O_TRUNC)]),
        // Shared memory and stacks would escape the limit.
        (SYS_mmap, vec![without(2, PROT_EXEC), without(3, MAP_SHARED | MAP_GROWSDOWN)]),
        (SYS_mprotect, vec![without(2, PROT_EXEC)]),
    ]);
    rules.extend([F_GETFD, F_SETFD, F_GETFL].map(|command| (SYS_fcntl, vec![ArgumentTest::Is(1, command as u32)])));
    rules
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io::ErrorKind::PermissionDenied;
    use std::net::TcpListener;
    use std::os::fd::AsFd;
    use std::process::Command;

    #[test]
    fn it_reads_its_folder_and_does_nothing_else() {
        let (granted, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let [inside, outside] = [&granted, &other].map(|folder| folder.path().join("file"));
        let link = granted.path().join("link");
        fs::write(&inside, "inside").unwrap();
        fs::write(&outside, "outside").unwrap();
        std::os::unix::fs::symlink(&outside, &link).unwrap();
        let attempts = || {
            [
                fs::read(&outside).map(drop),
                fs::read(&link).map(drop),
                fs::read_dir(other.path()).map(drop),
                fs::write(&inside, "inside"),
                TcpListener::bind("127.0.0.1:0").map(drop),
                Command::new("/bin/true").status().map(drop),
                nix::sys::signal::kill(nix::unistd::Pid::from_raw(0), None).map_err(Into::into),
            ]
            .map(|outcome| outcome.err().map(|error| error.kind()))
        };
        assert_eq!(attempts(), [None; 7]);

        let folder = File::open(granted.path()).unwrap();
        let confined = || {
            super::confine_thread(&[folder.as_fd()]).unwrap();
            (fs::read(&inside).ok(), attempts())
        };
        let (content, refusals) = std::thread::scope(|scope| scope.spawn(confined).join().unwrap());
        assert_eq!(content.unwrap(), b"inside");
        assert_eq!(refusals, [Some(PermissionDenied); 7]);
    }
}
