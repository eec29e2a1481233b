//! What the kernel alone costs, for `scripts/bench`. Neither of these is a sandbox to rely on.
//!
//! `floor walls PATH...` runs `true` behind namespaces, Landlock and seccomp, with those paths mounted: no profile, no
//! gate and no log. `floor watch COMMAND...` holds the calls that a session holds, and lets each go without a look.

use std::error::Error;
use std::net::TcpStream;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::mpsc;
use std::{env, mem, process, thread};

use nix::unistd::{getgid, getuid};
use stockade_runtime::{
    Access, CommandSpec, Content, ExitReason, GateDestination, Isolation, Mount, Owner, Sandbox, User, Walls, Watcher,
    confine,
};

type Outcome = Result<(), Box<dyn Error>>;

fn main() -> Outcome {
    match env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [mode, paths @ ..] if mode == "walls" => walls(paths),
        [mode, program, arguments @ ..] if mode == "watch" => watch(program, arguments),
        _ => Err("usage: floor walls PATH... | floor watch COMMAND...".into()),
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

fn watch(program: &str, arguments: &[String]) -> Outcome {
    // A filter binds only the thread that installs it, and those that it starts later.
    let (sender, listener) = mpsc::channel();
    thread::spawn(move || listener.iter().flatten().for_each(let_all_go));
    sender.send(confine::seccomp(&Walls::default())?)?;
    process::exit(process::Command::new(program).args(arguments).status()?.code().unwrap_or(1))
}

fn let_all_go(listener: OwnedFd) {
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    let (listener, flags) = (listener.as_raw_fd(), libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    // SAFETY: both structures are all integers, and each is the one that its request fills or reads.
    unsafe {
        libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP);
        loop {
            let mut held: libc::seccomp_notif = mem::zeroed();
            libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut held);
            let mut answer = libc::seccomp_notif_resp { id: held.id, val: 0, error: 0, flags };
            libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer);
        }
    }
}
