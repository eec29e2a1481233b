//! Runs the host's own git on a repository that a sandbox can write, as if that repository could take it over.
//!
//! It can read the system's programs and what it is given, and write only what it is given. It can reach no socket.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

use landlock::{ABI, Access as _, AccessFs, RulesetStatus};
use libc::*;
use nix::sys::prctl;

use super::file_calls::SETXATTRAT;
use super::landlock::{allow, deny_everything, landlock_abi};
use super::on_the_host::MODES_AND_TIMES;
use super::reader::drop_capabilities;
use super::seccomp::{allow_the_reviewed, errno, section};
use super::syscalls::{FORBIDDEN, always, socket_type};
use crate::sys;

/// Where git and its libraries lie.
const SYSTEM: &[&str] = &["/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/nix/store", "/dev/urandom"];

#[rustfmt::skip]
const REFUSED: &[c_long] = &[
    SYS_socket, SYS_io_uring_setup, SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_unshare,
    // Landlock has no say in these.
    SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SETXATTRAT,
];

#[derive(Default)]
pub struct HostGitWalls {
    pub readable: Vec<OwnedFd>,
    pub writable: Vec<OwnedFd>,
    /// For root: the repository's owner, who must own what git makes there.
    pub user: Option<(u32, u32)>,
    /// A pipe in place of a file would make it wait for ever.
    pub seconds: u32,
    pub max_file_size: u64,
}

impl HostGitWalls {
    /// The walls go up around a thread that lives only to start the command.
    pub fn run(&self, command: &mut Command) -> io::Result<ExitStatus> {
        if let Some((uid, gid)) = self.user {
            command.uid(uid).gid(gid);
        }
        // Ctrl-C must not leave a lock behind.
        sys::process::limit_child(command.process_group(0), self.seconds, self.max_file_size);
        super::on_own_thread("git", || self.confine_thread().and_then(|()| command.status()))
    }

    fn confine_thread(&self) -> io::Result<()> {
        // A change of user drops them too.
        if self.user.is_none() {
            drop_capabilities().map_err(io::Error::other)?;
        }
        prctl::set_no_new_privs()?;
        let abi = ABI::from(i32::from(landlock_abi().map_err(io::Error::other)?));
        let mut ruleset = deny_everything(abi, true).map_err(io::Error::other)?;
        let locate = |path: &str| sys::mount::locate(nix::fcntl::AT_FDCWD, &Path::new(path).canonicalize().ok()?).ok();
        for system in SYSTEM.iter().filter_map(|path| locate(path)) {
            allow(&mut ruleset, system.as_fd(), AccessFs::from_read(abi))?;
        }
        for folder in &self.readable {
            allow(&mut ruleset, folder.as_fd(), AccessFs::ReadFile | AccessFs::ReadDir)?;
        }
        for folder in self.writable.iter().chain(&locate("/dev/null")) {
            allow(&mut ruleset, folder.as_fd(), AccessFs::from_all(abi) & !AccessFs::Execute)?;
        }
        if ruleset.restrict_self().map_err(io::Error::other)?.ruleset != RulesetStatus::FullyEnforced {
            return Err(io::Error::other("the kernel enforced only a part of Landlock's rules"));
        }
        let changes_status = if self.writable.is_empty() { MODES_AND_TIMES } else { &[] };
        let mut refused = always(&[FORBIDDEN, REFUSED, changes_status].concat());
        // A datagram can be sent to any socket. The library needs a connected pair to start the command.
        refused.extend([SOCK_DGRAM, SOCK_RAW].map(|kind| (SYS_socketpair, vec![socket_type(kind)])));
        let mut filter = section(refused, errno(EPERM)).map_err(io::Error::other)?;
        filter.extend(allow_the_reviewed());
        Ok(sys::seccomp::install(&filter)?)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    fn succeeds(python: &str, writes: bool) -> bool {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("file"), "").unwrap();
        let given = || vec![OwnedFd::from(File::open(folder.path()).unwrap())];
        let writable = if writes { given() } else { Vec::new() };
        let walls = HostGitWalls { readable: given(), writable, seconds: 60, max_file_size: 1 << 20, user: None };
        let mut command = Command::new("/usr/bin/python3");
        command.args(["-ISc", &format!("import os, socket; {python}")]).current_dir(folder.path());
        walls.run(&mut command).unwrap().success()
    }

    #[test]
    fn a_git_that_was_taken_over_gets_no_socket_and_changes_only_what_it_was_given() {
        assert!(succeeds("open('file').read(); socket.socketpair()", false));
        for change in ["open('file', 'w')", "os.chmod('file', 0o777)", "os.utime('file')"] {
            assert!(succeeds(change, true) && !succeeds(change, false), "{change}");
        }
        for refused in [
            "socket.socket()",
            "socket.socket(socket.AF_UNIX)",
            "socket.socketpair(type=socket.SOCK_DGRAM)",
            "os.setxattr('file', 'user.note', b'')",
            "open('/etc/passwd')",
        ] {
            assert!(!succeeds(refused, true), "{refused}");
        }
    }
}
