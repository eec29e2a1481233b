//! The spawner: a confined copy of the first command, made before its `exec`, which forks each further command.
//!
//! A Landlock domain cannot be joined, only inherited. So this is how all the commands of a session come to be behind
//! the very same walls, and can signal each other and reach each other's sockets. The spawner has no right that they
//! lack. It is not dumpable, so they cannot take its channel. They can kill it, and init then starts another.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{self, ExitStatus};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, chdir, getsid};

use super::command::{self, Inherited};
use super::process_tree;
use crate::channel::{Channel, InitEvent, Order, SpawnRequest, out_of_turn};
use crate::error::During;
use crate::{Error, ExitReason, LaunchStep, Task, sys};

/// For processes that fork while they are being killed.
const KILL_ROUNDS: usize = 16;

struct Spawner<'a> {
    requests: &'a Channel,
    inherited: Inherited,
    /// Where to report each command's end.
    running: HashMap<Pid, Channel>,
}

/// Returns when the supervisor has gone. Whatever fails here, the supervisor sees its channel close.
pub fn serve(requests: &Channel, inherited: Inherited) {
    // A `pkill` that is meant for a command matches this process too.
    let prepared = SigSet::all().thread_block().and_then(|()| prctl::set_name(c"stockade-exec"));
    if prepared.is_ok() && command::isolate(requests, [requests; 3]).is_ok() {
        let _ = Spawner { requests, inherited, running: HashMap::new() }.run();
    }
}

impl Spawner<'_> {
    fn run(mut self) -> io::Result<()> {
        let ends = SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        loop {
            let own = [self.requests.as_fd(), ends.as_fd()];
            let all = own.into_iter().chain(self.running.values().map(AsFd::as_fd));
            let mut sources: Vec<_> = all.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
            match poll(&mut sources, PollTimeout::NONE) {
                Err(Errno::EINTR) => continue,
                polled => polled?,
            };
            let is_ready: Vec<_> = sources.iter().map(|source| source.any() == Some(true)).collect();
            let ordered = self.running.keys().zip(&is_ready[2..]).filter(|(_, is_ready)| **is_ready);
            for pid in Vec::from_iter(ordered.map(|(pid, _)| *pid)) {
                self.obey(pid);
            }
            if ends.read_signal()?.is_some() {
                self.reap();
            }
            if is_ready[0] {
                let (request, descriptors) = self.requests.receive()?;
                self.start(&request, descriptors)?;
            }
        }
    }

    /// Passes a signal on. A closed channel cancels the command.
    fn obey(&mut self, pid: Pid) {
        match self.running.get(&pid).map(Channel::receive) {
            Some(Ok((Order::Signal { number, .. }, _))) => match Signal::try_from(number) {
                Ok(Signal::SIGKILL) => kill_session(pid),
                signal => drop(signal.and_then(|signal| killpg(pid, signal))),
            },
            _ => {
                kill_session(pid);
                self.running.remove(&pid);
            }
        }
    }

    fn reap(&mut self) {
        while let Some((pid, status)) = sys::process::changed_child() {
            let status = ExitStatus::from_raw(status);
            if let Some(reason) = ExitReason::of(status)
                && let Some(channel) = self.running.remove(&pid)
            {
                let _ = channel.send(&InitEvent::Ended(reason), &[]);
            }
        }
    }

    fn start(&mut self, request: &SpawnRequest, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        let [channel, streams @ ..] = <[_; 4]>::try_from(descriptors).map_err(|_| out_of_turn())?;
        let channel = Channel::from(channel);
        let forked = sys::process::fork_from_init(|| {
            let ended = self.run_task(request, &channel, &streams);
            let _ = channel.send(&ended.map_or_else(InitEvent::Failed, InitEvent::Ended), &[]);
        });
        match forked {
            Ok(pid) => drop(self.running.insert(pid, channel)),
            Err(errno) => drop(channel.send(&InitEvent::Ended(ExitReason::NotStarted { errno: errno as i32 }), &[])),
        }
        Ok(())
    }

    /// In the child. For a command, this returns only if `exec` fails.
    fn run_task(&self, request: &SpawnRequest, channel: &Channel, streams: &[OwnedFd; 3]) -> Result<ExitReason, Error> {
        command::isolate(channel, streams.each_ref())?;
        if request.has_terminal {
            let controlled = sys::terminal::make_controlling(io::stdin().as_fd());
            controlled.and_then(|()| command::heed_job_control()).during(LaunchStep::OpenTerminal)?;
        }
        // Whatever started the session in the background may have had these ignored.
        let heeded =
            [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT].into_iter().try_for_each(sys::process::stop_ignoring);
        heeded.during(LaunchStep::Supervise)?;
        channel.send(&InitEvent::Started, &[]).during(LaunchStep::Supervise)?;
        self.inherited.become_command()?;
        let copied = match &request.task {
            Task::Run(spec) => {
                chdir(&spec.directory).during_on(LaunchStep::EnterDirectory, &spec.directory)?;
                return Ok(command::exec(spec));
            }
            Task::ReadFile(path) => read_file(path),
            Task::WriteFile(path) => write_file(path),
        };
        process::exit(copied.map_or_else(|error| sys::errno(error) as i32, |_| 0))
    }
}

fn read_file(path: &Path) -> io::Result<u64> {
    io::copy(&mut File::open(path)?, &mut File::from(io::stdout().as_fd().try_clone_to_owned()?))
}

fn write_file(path: &Path) -> io::Result<u64> {
    path.parent().filter(|folder| !folder.exists()).map_or(Ok(()), fs::create_dir_all)?;
    io::copy(&mut File::from(io::stdin().as_fd().try_clone_to_owned()?), &mut File::create(path)?)
}

/// Shells and `timeout` start process groups of their own, so the command's group would not be all.
/// `leader` has not been reaped, so its id cannot be another's.
fn kill_session(leader: Pid) {
    let _ = killpg(leader, Signal::SIGKILL);
    let mut killed = Vec::new();
    for _ in 0..KILL_ROUNDS {
        let is_left = |process: &Pid| getsid(Some(*process)) == Ok(leader) && !killed.contains(process);
        let left: Vec<_> = process_tree::all_processes().filter(is_left).collect();
        if left.is_empty() {
            break;
        }
        for process in left {
            let _ = kill(process, Signal::SIGKILL);
            killed.push(process);
        }
    }
}
