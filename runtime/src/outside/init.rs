//! The supervisor's handle on init, which is its own child or an engine's.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Child, Stdio};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::CloneFlags;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{Shutdown, getsockopt, shutdown, sockopt};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::channel::{Channel, InitEvent, Order};
use crate::confine::Confinement;
use crate::error::During;
use crate::inside::container::SOCKET;
use crate::inside::process_tree;
use crate::sys::file::in_memory;
use crate::{Error, Isolation, LaunchStep, User, inside, sys};

/// In milliseconds, for an engine to remove its container.
const TIMEOUT: u16 = 30_000;

pub struct Init {
    pub pid: Pid,
    pub channel: Channel,
    isolation: Isolation,
    engine: Option<EngineProcess>,
    /// It has said that it has ended every other process of the session.
    pub is_alone: bool,
    /// An overlay's folders may be read only once it is unmounted.
    pub has_overlay: bool,
    /// In a container, it has the overmounts put back, and says whether that went well.
    pub coverer: Option<Coverer>,
}

pub type Coverer = Box<dyn Fn() -> bool>;

struct EngineProcess {
    child: Child,
    /// Readable once it has ended.
    end: OwnedFd,
}

impl Init {
    pub fn fork(confinement: Confinement, isolation: Isolation) -> Result<Self, Error> {
        let (channel, inner) = Channel::pair().during(LaunchStep::Supervise)?;
        let (namespaces, step) = match isolation {
            Isolation::Landlock => {
                // Should init be killed, its orphans come here.
                prctl::set_child_subreaper(true).during(LaunchStep::Supervise)?;
                (CloneFlags::empty(), LaunchStep::Supervise)
            }
            _ => (CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWPID, LaunchStep::CreateNamespaces),
        };
        let pid = sys::process::fork_into(namespaces, || inside::init(&inner, confinement, isolation)).during(step)?;
        let init = Self { pid, channel, isolation, engine: None, is_alone: false, has_overlay: false, coverer: None };
        sys::process::move_to_another_processor(pid).during(LaunchStep::Supervise)?;
        Ok(init)
    }

    /// Runs `engine`, and waits for the container's init to call at a socket in `folder`.
    pub fn in_container(mut engine: process::Command, folder: &Path, user: User) -> Result<Self, Error> {
        let mut start = || {
            // A socket's path must be short.
            let folder = File::open(folder)?;
            let path = format!("{}/{SOCKET}", sys::path_of(&folder));
            let listener = UnixListener::bind(&path)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o666))?;
            // The engine must live to remove its container, through Ctrl-C and whatever becomes of this process.
            let mut complaints = in_memory(&[])?;
            engine.stdin(Stdio::null()).stdout(Stdio::null()).stderr(complaints.try_clone()?).process_group(0);
            let child = engine.spawn()?;
            let mut engine =
                EngineProcess { end: sys::process::open_process(Pid::from_raw(child.id() as i32))?, child };

            let mut sources =
                [listener.as_fd(), engine.end.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
            poll(&mut sources, PollTimeout::NONE)?;
            if sources[0].any() != Some(true) {
                let (status, mut said) = (engine.child.wait()?, Vec::new());
                complaints.rewind().and_then(|()| complaints.take(4096).read_to_end(&mut said))?;
                return Err(io::Error::other(format!("{status}\n{}", String::from_utf8_lossy(&said).trim())));
            }
            let (stream, _) = listener.accept()?;
            fs::remove_file(path)?;
            let peer = getsockopt(&stream, sockopt::PeerCredentials)?;
            let (pid, channel) = (Pid::from_raw(peer.pid()), OwnedFd::from(stream).into());
            let init = Self {
                pid,
                channel,
                isolation: Isolation::Container,
                engine: Some(engine),
                is_alone: false,
                has_overlay: false,
                coverer: None,
            };
            if peer.uid() != user.uid || peer.pid() == 0 {
                return Err(io::Error::other(format!(
                    "it runs as user {}, or out of this process's sight",
                    peer.uid()
                )));
            }
            let (input, output, error) = (io::stdin(), io::stdout(), io::stderr());
            init.channel.send(&Order::Streams, &[input.as_fd(), output.as_fd(), error.as_fd()]).map(|()| init)
        };
        start().during(LaunchStep::StartContainer)
    }

    /// Init waits on `answer`.
    pub fn restore_covers(&self, answer: Option<OwnedFd>) {
        if let Some(answer) = answer.filter(|_| self.coverer.as_ref().is_some_and(|restore| restore())) {
            let _ = Channel::from(answer).send(&(), &[]);
        }
    }

    pub fn order(&self, order: &Order, descriptor: Option<&OwnedFd>) -> Result<(), Error> {
        let descriptor = descriptor.map(AsFd::as_fd);
        self.channel
            .send(order, descriptor.as_slice())
            .during(LaunchStep::Supervise)
            .map_err(|error| self.own_error_or(error))
    }

    pub fn report(&self) -> Result<(InitEvent, Vec<OwnedFd>), Error> {
        match self.channel.receive() {
            Ok((InitEvent::Failed(error), _)) => Err(error),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(LaunchStep::KeepInit.failed("the sandbox's init process was killed"))
            }
            result => result.during(LaunchStep::Supervise),
        }
    }

    /// If init has already given up, its reason explains whatever failed here.
    pub fn own_error_or(&self, error: Error) -> Error {
        match self.channel.has_message().then(|| self.channel.receive()) {
            Some(Ok((InitEvent::Failed(own), _))) => own,
            _ => error,
        }
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        // It is exiting. The kernel takes milliseconds to tear down its mounts, and nothing here depends on that.
        if self.isolation == Isolation::Full && self.is_alone && !self.has_overlay {
            return;
        }
        // The kernel lets PID 1 finish only after every other process in its namespace.
        let _ = match self.isolation {
            Isolation::Full => kill(self.pid, Signal::SIGKILL),
            _ => shutdown(self.channel.as_fd().as_raw_fd(), Shutdown::Both),
        };
        if let Some(EngineProcess { child, end }) = &mut self.engine {
            let _ = poll(&mut [PollFd::new(end.as_fd(), PollFlags::POLLIN)], TIMEOUT);
            let _ = child.kill().and_then(|()| child.wait());
        } else if !matches!(waitpid(self.pid, None), Ok(WaitStatus::Exited(_, 0)))
            && self.isolation == Isolation::Landlock
        {
            process_tree::end_all();
        }
    }
}
