//! The supervisor's hold on a running sandbox, from any thread: further commands, probes, pausing and stopping.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, Once, OnceLock};

use super::streams;
use crate::channel::{Channel, InitEvent, InitRequest, Order, SpawnRequest, out_of_turn};
use crate::error::During;
use crate::sys::file::in_memory;
use crate::watch::{Unheard, Watch};
use crate::{CommandSpec, Error, ExitReason, LaunchStep, Limit, Task, User, lock};

const MAX_OUTPUT: u64 = 256 << 20;

/// Runs programs that can read all that the session can, and change nothing.
pub struct Prober {
    pub(super) requests: Mutex<Channel>,
    /// Present if it has to make a probe's reads.
    pub(super) watch: Option<Watch>,
}

impl Prober {
    /// Its exit code and its output. One that cannot start, is killed or takes over a minute is an error.
    pub fn run(&self, command: &CommandSpec, input: &[u8]) -> io::Result<(i32, Vec<u8>)> {
        let (output, written) = io::pipe()?;
        let input = in_memory(input)?;
        let streams = [input.as_fd(), written.as_fd(), written.as_fd()];
        let channel = self.request(&InitRequest::Probe(command.clone()), &streams)?;
        drop(written);
        if let Some(watch) = &self.watch {
            let listener = channel.receive::<InitEvent>()?.1.pop();
            watch.serve(listener.ok_or_else(|| io::Error::other("it could not start"))?, Unheard)?;
        }

        let mut bytes = Vec::new();
        if output.take(MAX_OUTPUT).read_to_end(&mut bytes)? as u64 == MAX_OUTPUT {
            return Err(io::Error::other("its output is too large"));
        }
        match channel.receive() {
            Ok((InitEvent::Ended(ExitReason::Exited(code)), _)) => Ok((code, bytes)),
            _ => Err(io::Error::other("it could not start, or took over a minute")),
        }
    }

    /// These bytes, which the session's containers use, count towards its limit from now on.
    pub fn count_memory(&self, bytes: u64) -> io::Result<()> {
        self.request(&InitRequest::CountMemory(bytes), &[]).map(drop)
    }

    /// Returns the channel on which the answer comes.
    fn request(&self, request: &InitRequest, descriptors: &[BorrowedFd<'_>]) -> io::Result<Channel> {
        let (own, inits) = Channel::pair()?;
        let requests = lock(&self.requests);
        requests.send(request, &[&[inits.as_fd()], descriptors].concat()).map(|()| own)
    }
}

/// Starts further commands behind the very walls of the first, and pauses or stops them all.
pub struct Launcher {
    pub(super) init: Arc<Prober>,
    pub(super) spawner: Arc<Mutex<Channel>>,
    /// Has the watch answer the seccomp listener of a new spawner.
    pub(super) serve_listener: Box<dyn Fn(OwnedFd) -> io::Result<()> + Send + Sync>,
    pub(super) user: User,
    /// Set when the first command has been executed, or never will be.
    pub(super) first_started: Arc<OnceLock<bool>>,
    pub(super) has_commands: Once,
}

/// Dropping this kills the command, unless it has ended.
pub struct RunningCommand {
    channel: Channel,
    /// If it could not even be forked.
    ended: Option<ExitReason>,
}

impl Launcher {
    /// `streams` become its standard input, output and error. With `has_terminal`, they are a device from
    /// [`Self::open_terminal`].
    pub fn start(&self, task: Task, streams: [BorrowedFd<'_>; 3], has_terminal: bool) -> Result<RunningCommand, Error> {
        // Until its `exec` the first command holds init's descriptors, and a further one could trace it.
        if !self.first_started.wait() {
            return Err(LaunchStep::Spawn.failed("its first command did not start"));
        }
        streams::check(streams)?;
        // If this fails, so does the start.
        self.has_commands.call_once(|| drop(self.init.request(&InitRequest::ExpectCommands, &[])));
        if self.user.replaces_root {
            streams::share_pipes(streams, self.user);
        }
        let (channel, spawners) = Channel::pair().during(LaunchStep::Supervise)?;
        self.send(&SpawnRequest { task, has_terminal }, &[&[spawners.as_fd()], &streams[..]].concat())?;
        drop(spawners);
        match channel.receive().during(LaunchStep::Spawn)?.0 {
            InitEvent::Started => Ok(RunningCommand { channel, ended: None }),
            InitEvent::Ended(reason) => Ok(RunningCommand { channel, ended: Some(reason) }),
            InitEvent::Failed(error) => Err(error),
            _ => Err(LaunchStep::Supervise.failed(out_of_turn())),
        }
    }

    fn send(&self, request: &SpawnRequest, descriptors: &[BorrowedFd<'_>]) -> Result<(), Error> {
        let mut spawner = lock(&self.spawner);
        if spawner.send(request, descriptors).is_ok() {
            return Ok(());
        }
        // A command has killed it.
        let (channel, listener) = self.ask(&InitRequest::Spawner)?;
        listener.into_iter().try_for_each(&self.serve_listener).during(LaunchStep::Supervise)?;
        *spawner = channel;
        spawner.send(request, descriptors).during(LaunchStep::Spawn)
    }

    /// The master and the device of a new terminal of the session's.
    pub fn open_terminal(&self) -> Result<(File, OwnedFd), Error> {
        let sent = <[_; 2]>::try_from(self.ask(&InitRequest::Terminal)?.1);
        sent.map(|[master, device]| (master.into(), device)).map_err(|_| LaunchStep::Supervise.failed(out_of_turn()))
    }

    /// Those that may explain why a command has just ended. It fails if the whole sandbox has.
    pub fn reached_limits(&self) -> io::Result<Vec<Limit>> {
        let channel = self.init.request(&InitRequest::ReachedLimits, &[])?;
        let mut reached = Vec::new();
        while let (InitEvent::Reached(limit), _) = channel.receive()? {
            reached.push(limit);
        }
        Ok(reached)
    }

    /// Returns when every process has stopped.
    pub fn pause(&self) -> Result<(), Error> {
        self.ask(&InitRequest::Pause).map(drop)
    }

    pub fn resume(&self) -> Result<(), Error> {
        self.ask(&InitRequest::Resume).map(drop)
    }

    /// Sends every process SIGTERM, and returns at once. What is left after the grace period is killed.
    pub fn stop(&self) -> Result<(), Error> {
        self.ask(&InitRequest::Stop).map(drop)
    }

    /// Likewise, with no more grace than this.
    pub fn stop_within(&self, grace: std::time::Duration) -> Result<(), Error> {
        self.ask(&InitRequest::StopWithin(grace)).map(drop)
    }

    fn ask(&self, request: &InitRequest) -> Result<(Channel, Vec<OwnedFd>), Error> {
        let channel = self.init.request(request, &[]).during(LaunchStep::Spawn)?;
        match channel.receive().during(LaunchStep::Spawn)? {
            (InitEvent::Done | InitEvent::Confined, descriptors) => Ok((channel, descriptors)),
            (InitEvent::Failed(error), _) => Err(error),
            _ => Err(LaunchStep::Supervise.failed(out_of_turn())),
        }
    }
}

impl RunningCommand {
    /// To its process group. SIGKILL goes to all that it has started, but for daemons.
    pub fn signal(&self, number: i32) {
        // This fails only if it has ended.
        let _ = self.channel.send(&Order::Signal { number, whole_group: true }, &[]);
    }

    /// Readable once [`Self::wait`] would not block.
    pub fn end(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }

    pub fn wait(&self) -> Result<ExitReason, Error> {
        if let Some(reason) = self.ended {
            return Ok(reason);
        }
        match self.channel.receive() {
            Ok((InitEvent::Ended(reason), _)) => Ok(reason),
            Ok((InitEvent::Failed(error), _)) => Err(error),
            Ok(_) => Err(LaunchStep::Supervise.failed(out_of_turn())),
            // The session has ended.
            Err(_) => Ok(ExitReason::Signalled(libc::SIGKILL)),
        }
    }
}
