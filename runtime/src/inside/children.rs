//! What init starts beside the first command, when the supervisor asks: further commands, and probes.
//!
//! A probe is a program that says what a command would do, such as `git status`. It reads the session's files and obeys
//! its settings, so it is as confined as the session is, and cannot write.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, alarm, chdir, dup2_stderr, dup2_stdin, dup2_stdout, getpid, setsid};

use super::command::{self, Launch};
use crate::channel::{Channel, InitEvent, Spawn, out_of_turn};
use crate::confine::LandlockRules;
use crate::error::During;
use crate::{CommandSpec, Error, ExitReason, LaunchStep, confine, sys};

const PROBE_TIMEOUT_SECONDS: u32 = 60;

pub struct Children<'a> {
    /// Until the supervisor closes it.
    pub requests: Option<Channel>,
    launch: &'a Launch<'a>,
    /// Where to report each one's end.
    running: HashMap<Pid, Channel>,
}

impl<'a> Children<'a> {
    pub fn new(requests: Channel, launch: &'a Launch<'a>) -> Self {
        Self { requests: Some(requests), launch, running: HashMap::new() }
    }

    pub fn start_next(&mut self) {
        match self.requests.as_ref().map(Channel::receive) {
            // If it cannot start, the supervisor sees its channel close.
            Some(Ok((request, descriptors))) => drop(self.start(&request, descriptors)),
            _ => self.requests = None,
        }
    }

    pub fn ended(&mut self, pid: Pid, reason: ExitReason) {
        if let Some(channel) = self.running.remove(&pid) {
            let _ = channel.send(&InitEvent::Ended(reason), &[]);
        }
    }

    fn start(&mut self, request: &Spawn, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        let [channel, streams @ ..] = <[_; 4]>::try_from(descriptors).map_err(|_| out_of_turn())?;
        let channel = Channel::from(channel);
        let pid = sys::process::fork_from_init(|| {
            let started = detach(&channel, &streams).and_then(|()| match request {
                Spawn::Command(spec) => self.run_command(spec, &channel),
                Spawn::Probe(spec) => self.run_probe(spec),
            });
            let _ = channel.send(&started.map_or_else(InitEvent::Failed, InitEvent::Ended), &[]);
            // No status that the program itself could give.
            let _ = kill(getpid(), Signal::SIGKILL);
        })?;
        self.running.insert(pid, channel);
        Ok(())
    }

    /// Returns only if `exec` fails, as does `run_probe`.
    fn run_command(&self, spec: &CommandSpec, channel: &Channel) -> Result<ExitReason, Error> {
        self.launch.confine_and_wait(LandlockRules::for_command(self.launch.walls)?, channel)?;
        // Not with init's capabilities, since the session may have put a link on the way.
        chdir(&spec.directory).during_on(LaunchStep::EnterDirectory, &spec.directory)?;
        Ok(command::exec(spec))
    }

    fn run_probe(&self, spec: &CommandSpec) -> Result<ExitReason, Error> {
        let discarded = File::options().write(true).open("/dev/null");
        discarded.and_then(|discarded| Ok(dup2_stderr(discarded)?)).during(LaunchStep::CheckStreams)?;
        command::limit_processes(self.launch.walls).during(LaunchStep::Supervise)?;
        confine::read_only(self.launch.walls)?;
        chdir(&spec.directory).during_on(LaunchStep::EnterDirectory, &spec.directory)?;
        sys::process::stop_ignoring(Signal::SIGALRM).during(LaunchStep::Supervise)?;
        alarm::set(PROBE_TIMEOUT_SECONDS);
        self.launch.inherited.restore().during(LaunchStep::Supervise)?;
        Ok(command::exec(spec))
    }
}

/// Leaves the first command's terminal, takes its own streams, and lets go of all else that init holds.
fn detach(channel: &Channel, [input, output, error]: &[OwnedFd; 3]) -> Result<(), Error> {
    setsid().during(LaunchStep::Supervise)?;
    dup2_stdin(input)
        .and_then(|()| dup2_stdout(output))
        .and_then(|()| dup2_stderr(error))
        .during(LaunchStep::CheckStreams)?;
    sys::process::close_descriptors_except(channel.as_fd()).during(LaunchStep::CloseDescriptors)
}
