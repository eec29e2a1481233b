//! What the kernel alone costs, for `scripts/bench`. Neither of these is a sandbox to rely on.
//!
//! `floor walls PATH...` runs `true` behind namespaces, Landlock and seccomp, with those paths mounted: no profile, no
//! gate and no log. `floor watch COMMAND...` holds the calls that a session holds, and lets each go without a look.
//! `floor record COMMAND...` also does the least that a record takes: it finds each call's file, and writes one line
//! before an `exec` or a removal. A removed file's bytes follow that line as they are. It has no rules.

use std::error::Error;
use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io::{IoSliceMut, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::mpsc;
use std::{env, mem, process, thread};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::{Pid, getgid, getuid};
use stockade_runtime::{
    Access, CommandSpec, Content, ExitReason, GateDestination, Isolation, Mount, Owner, Sandbox, User, Walls, Watcher,
    confine,
};

type Outcome = Result<(), Box<dyn Error>>;

fn main() -> Outcome {
    match env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [mode, paths @ ..] if mode == "walls" => walls(paths),
        [mode, program, arguments @ ..] if mode == "watch" => watch(program, arguments, None),
        [mode, program, arguments @ ..] if mode == "record" => {
            watch(program, arguments, Some(File::create("floor.log")?))
        }
        _ => Err("usage: floor walls PATH... | floor watch COMMAND... | floor record COMMAND...".into()),
    }
}

fn walls(paths: &[String]) -> Outcome {
    let mut sandbox = Sandbox::prepare(confine::fully, Isolation::Full)?;
    let shown = paths.iter().map(PathBuf::from).map(|at| {
        let host = Content::Host { source: at.clone(), access: Access::Read, owner: Owner::System };
        Mount { content: at.read_link().map_or(host, Content::Link), at }
    });
    let walls = Walls {
        user: User::for_workspace(getuid().as_raw(), getgid().as_raw()),
        mounts: shown.chain([Mount { at: "/proc".into(), content: Content::Processes }]).collect(),
        landlock_abi: confine::landlock_abi()?,
        ..Walls::default()
    };
    let command =
        CommandSpec { program: "/usr/bin/true".into(), arguments: vec![], environment: vec![], directory: "/".into() };
    sandbox.build(&walls, Some(&command))?;
    match sandbox.built(&walls)?.0.confined()?.run(Nobody, None, || ()).exit_reason? {
        ExitReason::Exited(0) => Ok(()),
        ending => Err(format!("{ending:?}").into()),
    }
}

struct Nobody;

impl Watcher for Nobody {
    fn connected(&self, _: TcpStream, _: GateDestination) {}

    fn warn(&self, _: &str) {}
}

fn watch(program: &str, arguments: &[String], log: Option<File>) -> Outcome {
    // A filter binds only the thread that installs it, and those that it starts later.
    let (sender, listener) = mpsc::channel();
    thread::spawn(move || listener.iter().flatten().for_each(|listener| let_all_go(listener, log.as_ref())));
    sender.send(confine::seccomp(&Walls::default())?)?;
    process::exit(process::Command::new(program).args(arguments).status()?.code().unwrap_or(1))
}

fn record(held: &libc::seccomp_notif, mut log: &File) -> Outcome {
    let (number, [first, second, ..]) = (held.data.nr.into(), held.data.args);
    let (folder, address) = match number {
        libc::SYS_execve => (libc::AT_FDCWD, first),
        libc::SYS_openat | libc::SYS_mkdirat | libc::SYS_unlinkat => (first as i32, second),
        _ => return Ok(()),
    };
    let mut bytes = [0; 256];
    let place = RemoteIoVec { base: address as usize, len: bytes.len() };
    process_vm_readv(Pid::from_raw(held.pid as i32), &mut [IoSliceMut::new(&mut bytes)], &[place])?;
    let mut path = PathBuf::from(OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes)?.to_bytes()));
    if path.is_relative() {
        let link = if folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{folder}") };
        path = fs::read_link(format!("/proc/{}/{link}", held.pid))?.join(path);
    }
    let mut entry = format!("{}\n", path.display()).into_bytes();
    if number == libc::SYS_unlinkat {
        // A folder has no bytes.
        let _ = File::open(&path)?.read_to_end(&mut entry);
    } else if path.symlink_metadata().is_err() || number != libc::SYS_execve {
        return Ok(());
    }
    Ok(log.write_all(&entry)?)
}

fn let_all_go(listener: OwnedFd, log: Option<&File>) {
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    let (listener, flags) = (listener.as_raw_fd(), libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    // SAFETY: both structures are all integers, and each is the one that its request fills or reads.
    unsafe {
        libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP);
        loop {
            let mut held: libc::seccomp_notif = mem::zeroed();
            libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut held);
            // A call that cannot be read goes on too.
            let _ = log.map(|log| record(&held, log));
            let mut answer = libc::seccomp_notif_resp { id: held.id, val: 0, error: 0, flags };
            libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer);
        }
    }
}
