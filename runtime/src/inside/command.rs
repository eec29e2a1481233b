//! From init's child to the user's command: terminal, confinement, the order to start, `exec`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;

use nix::fcntl::{OFlag, open};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Pid, chdir, dup2_stderr, dup2_stdin, dup2_stdout, getpid, setpgid, tcsetpgrp};
use tracing::debug;

use crate::channel::{Channel, InitEvent, Order, Streams, out_of_turn};
use crate::confine::{Confinement, LandlockRules};
use crate::error::During;
use crate::{CommandSpec, Error, ExitReason, LaunchStep, Walls, sys};

/// What init changes for its own work, and gives back to the command.
#[derive(Clone, Copy)]
pub struct Inherited {
    open_files: (u64, u64),
    umask: Mode,
}

impl Inherited {
    pub fn lift() -> nix::Result<Self> {
        // Init is told of children, of replaced files and of the terminal through a signalfd, or not at all.
        SigSet::from_iter([Signal::SIGCHLD, Signal::SIGIO, Signal::SIGTTOU]).thread_block()?;
        // Unless it is PID 1, these would end it before the rest of the session.
        SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM]).thread_block()?;
        let open_files = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, open_files.1, open_files.1)?;
        Ok(Self { open_files, umask: umask(Mode::from_bits_truncate(0o022)) })
    }

    pub fn restore(self) -> nix::Result<()> {
        umask(self.umask);
        setrlimit(Resource::RLIMIT_NOFILE, self.open_files.0, self.open_files.1)?;
        SigSet::empty().thread_set_mask()
    }
}

/// The session's own terminal. The command never holds the user's.
pub struct Terminal {
    pub device: OwnedFd,
    streams: Streams,
}

impl Terminal {
    /// Returns the master as well.
    pub fn open(streams: Streams) -> nix::Result<(OwnedFd, Self)> {
        let master = open("/dev/ptmx", OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC, Mode::empty())?;
        let device = sys::terminal::open_peer(master.as_fd())?;
        sys::terminal::make_controlling(device.as_fd())?;
        replace_streams(&device, streams.is_terminal)?;
        // These are how the command asks for the keyboard, and a shell ignores them within `$(...)`.
        [Signal::SIGTTIN, Signal::SIGTTOU].into_iter().try_for_each(sys::process::stop_ignoring)?;
        Ok((master, Self { device, streams }))
    }
}

fn replace_streams(with: &impl AsFd, which: [bool; 3]) -> nix::Result<()> {
    let replacers = [dup2_stdin, dup2_stdout, dup2_stderr];
    replacers.into_iter().zip(which).filter(|(_, chosen)| *chosen).try_for_each(|(replace, _)| replace(with.as_fd()))
}

/// What every command of a session starts with.
pub struct Launch<'a> {
    pub walls: &'a Walls,
    pub confinement: Confinement,
    pub inherited: Inherited,
}

impl Launch<'_> {
    /// Returns once the child is about to call `exec`, or has given up. Until then the channel is the child's.
    pub fn start_first(
        &self,
        command: &CommandSpec,
        terminal: Option<&Terminal>,
        channel: &Channel,
    ) -> Result<Pid, Error> {
        let (mut until_ready, held_by_child) = io::pipe().during(LaunchStep::Supervise)?;
        // Init adds the Landlock rules while the child installs its filter.
        let (until_complete, mut completion) = io::pipe().during(LaunchStep::Supervise)?;
        let mut rules = LandlockRules::empty(self.walls)?;
        let childs_rules = rules.shared(until_complete).during(LaunchStep::Landlock)?;
        // The closure owns the child's ends of the pipes, so init's copies close as soon as the child exists.
        let child = move || {
            let event = match enter(command, terminal).and_then(|()| self.confine_and_wait(childs_rules, channel)) {
                Ok(()) => {
                    // The watch may hold this `exec`, and need init meanwhile.
                    drop(held_by_child);
                    InitEvent::Ended(exec(command))
                }
                Err(error) => InitEvent::Failed(error),
            };
            // If the supervisor has gone, there is nobody left to tell.
            let _ = channel.send(&event, &[]);
        };
        let pid = sys::process::fork_from_init(child).during(LaunchStep::Supervise)?;
        rules.allow_command(self.walls)?;
        debug!("added the Landlock rules");
        // A child that has given up reports its own reason.
        let _ = completion.write_all(&[0]);
        until_ready.read_to_end(&mut Vec::new()).during(LaunchStep::Supervise)?;
        // A pipe must reach its end when the command closes it.
        File::open("/").and_then(|root| Ok(replace_streams(&root, [true; 3])?)).during(LaunchStep::Supervise)?;
        Ok(pid)
    }

    /// In init's child: confines it, sends the supervisor its seccomp listener, and waits for the order to start.
    pub fn confine_and_wait(&self, rules: LandlockRules, channel: &Channel) -> Result<(), Error> {
        debug!("forked the command");
        limit_processes(self.walls).during(LaunchStep::Supervise)?;
        // From here until the start, a watched call would wait for ever.
        let listener = (self.confinement)(self.walls, rules)?;
        debug!("confined the command");
        let listener: Vec<_> = listener.iter().map(AsFd::as_fd).collect();
        channel.send(&InitEvent::Confined, &listener).during(LaunchStep::Supervise)?;
        let (Order::Start, _) = channel.receive().during(LaunchStep::Supervise)? else {
            return Err(LaunchStep::Supervise.failed(out_of_turn()));
        };
        // So that the watch can read its `exec`. Landlock keeps any earlier command from tracing it.
        nix::sys::prctl::set_dumpable(true).during(LaunchStep::Supervise)?;
        self.inherited.restore().during(LaunchStep::Supervise)
    }
}

/// Its own process group, the terminal's foreground, and its folder.
fn enter(command: &CommandSpec, terminal: Option<&Terminal>) -> Result<(), Error> {
    setpgid(Pid::from_raw(0), Pid::from_raw(0)).during(LaunchStep::Supervise)?;
    if let Some(terminal) = terminal.filter(|terminal| terminal.streams.foreground) {
        tcsetpgrp(&terminal.device, getpid()).during(LaunchStep::OpenTerminal)?;
    }
    chdir(&command.directory).during_on(LaunchStep::EnterDirectory, &command.directory)
}

pub fn exec(CommandSpec { program, arguments, environment, .. }: &CommandSpec) -> ExitReason {
    let error = std::process::Command::new(program).args(arguments).env_clear().envs(environment.clone()).exec();
    ExitReason::NotStarted { errno: error.raw_os_error().unwrap_or(libc::EINVAL) }
}

/// The kernel counts by user namespace, and so counts this session alone.
pub fn limit_processes(walls: &Walls) -> nix::Result<()> {
    // Docker's containers share the host's, and a cgroup counts there.
    let Some(most) = walls.limits.processes.filter(|_| !walls.lends_sockets) else { return Ok(()) };
    let with_init = (u64::from(most) + 1).min(getrlimit(Resource::RLIMIT_NPROC)?.1);
    setrlimit(Resource::RLIMIT_NPROC, with_init, with_init)
}
