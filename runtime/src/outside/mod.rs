//! The supervisor's side of a launch: [`Sandbox::prepare`], [`Sandbox::build`], [`Sandbox::ready`], [`Ready::run`].

mod dialog;
mod ids;
mod job;
mod overlay;
pub(crate) mod prober;
mod publish;
mod question;
mod screen;
mod streams;
mod terminal;

use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use nix::sched::CloneFlags;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

pub use self::job::interrupt_job;
pub use self::prober::Prober;
use self::publish::Publisher;
pub use self::question::{Answer, Asker, Question, Questions, questions};
pub use self::screen::Screen;
use self::terminal::{Relay, UserTerminal};
use crate::channel::{Channel, Order, Report, out_of_turn};
use crate::confine::Confinement;
use crate::error::During;
use crate::watch::{Copies, Watch};
use crate::{Command, Error, Resolver, Step, Walls, Watcher, inside, sys};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    /// `exec` failed.
    NotStarted {
        errno: i32,
    },
    /// The session was ended for this.
    Exceeded(Limit),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Limit {
    Time,
    Memory,
    Processes,
    Temporary,
}

pub struct Outcome {
    pub ending: Result<Ending, Error>,
    /// The limits that may explain why the command failed.
    pub reached: Vec<Limit>,
    /// The command died of the user's Ctrl-C.
    pub interrupted: bool,
    /// Each copy that the session changed, by the path that it covered.
    pub changed_copies: Vec<(PathBuf, io::Result<Vec<u8>>)>,
    pub screen: Option<Screen>,
}

/// Namespaces with an init in them. Dropping this ends every process there.
pub struct Sandbox {
    init: Init,
    terminal: Option<UserTerminal>,
}

/// The walls are up, and the command waits for the order to start.
pub struct Ready {
    init: Init,
    watch: Option<Watch>,
    copies: Arc<Copies>,
    publisher: Publisher,
    pub prober: Arc<Prober>,
    relay: Option<Relay>,
}

impl Sandbox {
    /// Call this first: init is a copy of the process, so there must be no thread and no secret yet.
    pub fn prepare(confinement: Confinement) -> Result<Self, Error> {
        streams::check()?;
        // The kernel would discard exit statuses.
        sys::process::stop_ignoring(Signal::SIGCHLD).during(Step::Supervise)?;
        let (channel, inner) = Channel::pair().during(Step::Supervise)?;
        let namespaces = CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWPID;
        let pid =
            sys::process::fork_into(namespaces, || inside::init(&inner, confinement)).during(Step::CreateNamespaces)?;
        let init = Init { pid, channel };
        // It holds the user's variables, and soon credentials: no core dump, and no debugger without root.
        prctl::set_dumpable(false).during(Step::Supervise)?;

        // The gate holds two descriptors for each connection.
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).during(Step::Supervise)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).during(Step::Supervise)?;
        let terminal = UserTerminal::find().during(Step::OpenTerminal)?;
        Ok(Self { init, terminal })
    }

    /// Has init start on the walls, and returns without waiting for it.
    /// Call this before starting a lasting thread: from here on, signals to the process wait for the command.
    pub fn build(&self, walls: &Walls, command: &Command) -> Result<(), Error> {
        job::hold_signals().during(Step::Supervise)?;
        ids::map(self.init.pid, walls.user).during(Step::MapUser).map_err(|error| self.init.own_error_or(error))?;
        let terminal = self.terminal.as_ref().map(UserTerminal::streams);
        self.init.order(&Order::Build { walls: walls.clone().into(), command: command.clone(), terminal }, None)?;
        if walls.user.replaces_root {
            streams::share_pipes(walls.user);
            for tree in ids::trees_for_stand_in(walls)? {
                self.init.order(&Order::Tree, Some(&tree))?;
            }
        }
        Ok(())
    }

    /// Waits until every layer is in force.
    pub fn ready(self, walls: &Walls) -> Result<(Ready, Resolver), Error> {
        let Self { init, terminal } = self;
        let ((Report::Built, sockets), (Report::Confined, mut listener)) = (init.report()?, init.report()?) else {
            return Err(Step::Supervise.failed(out_of_turn()));
        };
        let mut sockets = sockets.into_iter();
        let mut next = || sockets.next().ok_or_else(|| Step::Supervise.failed(out_of_turn()));
        let (gate, resolver) = (next()?.into(), Resolver { udp: next()?.into(), tcp: next()?.into() });
        let publisher = Publisher::new(next()?.into());
        let prober = Arc::new(Prober(Channel::from(next()?).into()));
        let copies = Arc::new(Copies::new(next()?, walls).during(Step::Supervise)?);
        let relay = terminal.map(|terminal| Relay::new(terminal, next()?).during(Step::OpenTerminal)).transpose()?;
        let watch = listener.pop().map(|listener| Watch::new(listener, gate, Arc::clone(&copies), walls));
        let watch = watch.transpose().during(Step::Seccomp)?;
        Ok((Ready { init, watch, copies, publisher, prober, relay }, resolver))
    }
}

impl Ready {
    /// Joins each connection to `listener` with `port` on the session's loopback.
    pub fn publish(&self, listener: TcpListener, port: u16) -> Result<(), Error> {
        self.publisher.publish(listener, port).during(Step::Supervise)
    }

    /// Starts the command, and returns when no process of the session is left.
    pub fn run(self, watcher: impl Watcher, questions: Option<Questions>) -> Outcome {
        let Self { init, watch, copies, publisher, relay, .. } = self;
        let start = || {
            let job = job::Job::new(&init, relay, questions).during(Step::OpenTerminal)?;
            watch.map(|watch| watch.spawn(watcher)).transpose().during(Step::Supervise)?;
            init.order(&Order::Start, None).map(|()| job)
        };
        let (ending, saw_ctrl_c, reached, mut screen) = match start() {
            Ok(mut job) => (
                job.follow(),
                job.saw_ctrl_c(),
                job.reached,
                job.relay.map(|relay| Screen { relay, signals: job.signals }),
            ),
            Err(error) => (Err(error), false, Vec::new(), None),
        };
        drop(init);
        if let Some(Screen { relay, .. }) = &mut screen {
            relay.drain();
            if matches!(
                ending,
                Ok(Ending::Exceeded(_) | Ending::Signalled(libc::SIGKILL | libc::SIGSEGV | libc::SIGABRT))
            ) {
                relay.reset_screen();
            }
            relay.release_keyboard();
        }
        publisher.finish();
        let interrupted = saw_ctrl_c && matches!(ending, Ok(Ending::Signalled(libc::SIGINT)));
        Outcome { ending, reached, interrupted, changed_copies: copies.changed(), screen }
    }
}

struct Init {
    pid: Pid,
    channel: Channel,
}

impl Init {
    fn order(&self, order: &Order, descriptor: Option<&OwnedFd>) -> Result<(), Error> {
        let descriptor = descriptor.map(AsFd::as_fd);
        self.channel
            .send(order, descriptor.as_slice())
            .during(Step::Supervise)
            .map_err(|error| self.own_error_or(error))
    }

    fn report(&self) -> Result<(Report, Vec<OwnedFd>), Error> {
        match self.channel.receive() {
            Ok((Report::Failed(error), _)) => Err(error),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(Step::Supervise.failed("the sandbox's init process was killed"))
            }
            result => result.during(Step::Supervise),
        }
    }

    /// If init has already given up, its reason explains whatever failed here.
    fn own_error_or(&self, error: Error) -> Error {
        match self.channel.has_message().then(|| self.channel.receive()) {
            Some(Ok((Report::Failed(own), _))) => own,
            _ => error,
        }
    }
}

impl Drop for Init {
    /// The kernel lets PID 1 finish only after every other process in its namespace.
    fn drop(&mut self) {
        let _ = kill(self.pid, Signal::SIGKILL);
        let _ = waitpid(self.pid, None);
    }
}
