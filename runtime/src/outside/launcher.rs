//! Has init start more processes in a running sandbox: further commands, and probes that can change nothing.

use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, PoisonError};

use super::streams;
use crate::channel::{Channel, InitEvent, Order, Spawn, out_of_turn};
use crate::error::During;
use crate::sys::file::in_memory;
use crate::watch::Watch;
use crate::{CommandSpec, Error, ExitReason, LaunchStep, User, Watcher};

const MAX_OUTPUT: u64 = 256 << 20;

/// Runs programs that can read all that the session can, and change nothing.
pub struct Prober(pub(super) Mutex<Channel>);

impl Prober {
    /// Its exit code and its output. One that cannot start, is killed or takes over a minute is an error.
    pub fn run(&self, command: &CommandSpec, input: &[u8]) -> io::Result<(i32, Vec<u8>)> {
        let (output, written) = io::pipe()?;
        let input = in_memory(input)?;
        let channel = self.spawn(&Spawn::Probe(command.clone()), [input.as_fd(), written.as_fd(), written.as_fd()])?;
        drop(written);

        let mut bytes = Vec::new();
        if output.take(MAX_OUTPUT).read_to_end(&mut bytes)? as u64 == MAX_OUTPUT {
            return Err(io::Error::other("its output is too large"));
        }
        match channel.receive() {
            Ok((InitEvent::Ended(ExitReason::Exited(code)), _)) => Ok((code, bytes)),
            _ => Err(io::Error::other("it could not start, or took over a minute")),
        }
    }

    /// Returns the channel on which the child and init report about it.
    fn spawn(&self, request: &Spawn, [input, output, error]: [BorrowedFd<'_>; 3]) -> io::Result<Channel> {
        let (own, childs) = Channel::pair()?;
        let requests = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        requests.send(request, &[childs.as_fd(), input, output, error]).map(|()| own)
    }
}

/// Starts further commands behind the same walls as the first. They are killed when the first one ends.
///
/// Each has its own seccomp listener and its own Landlock domain. So it shares the session's files and network, but
/// cannot trace another command. Where Landlock is new enough, it cannot signal one or reach its Unix sockets either.
#[derive(Clone)]
pub struct Launcher {
    pub(super) requests: Arc<Prober>,
    pub(super) watch: Option<Watch>,
    pub(super) user: User,
}

pub struct RunningCommand(Channel);

impl Launcher {
    /// `streams` become its standard input, output and error. `watcher` hears of its calls, and of its children's.
    /// This waits until the first command has started, and fails once that has ended.
    pub fn start(
        &self,
        command: &CommandSpec,
        streams: [BorrowedFd<'_>; 3],
        watcher: impl Watcher,
    ) -> Result<RunningCommand, Error> {
        streams::check(streams)?;
        if streams.iter().any(IsTerminal::is_terminal) {
            return Err(LaunchStep::CheckStreams.failed("one is a terminal of the host"));
        }
        if self.user.replaces_root {
            streams::share_pipes(streams, self.user);
        }
        let channel = self.requests.spawn(&Spawn::Command(command.clone()), streams).during(LaunchStep::Supervise)?;
        match channel.receive().during(LaunchStep::Supervise)? {
            (InitEvent::Confined, mut listener) => {
                if let Some((watch, listener)) = self.watch.as_ref().zip(listener.pop()) {
                    watch.serve(listener, watcher).during(LaunchStep::Supervise)?;
                }
                channel.send(&Order::Start, &[]).during(LaunchStep::Supervise)?;
                Ok(RunningCommand(channel))
            }
            (InitEvent::Failed(error), _) => Err(error),
            _ => Err(LaunchStep::Supervise.failed(out_of_turn())),
        }
    }
}

impl RunningCommand {
    pub fn wait(self) -> Result<ExitReason, Error> {
        match self.0.receive() {
            Ok((InitEvent::Ended(reason), _)) => Ok(reason),
            Ok((InitEvent::Failed(error), _)) => Err(error),
            Ok(_) => Err(LaunchStep::Supervise.failed(out_of_turn())),
            // The session has ended.
            Err(_) => Ok(ExitReason::Signalled(libc::SIGKILL)),
        }
    }
}
