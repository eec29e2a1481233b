//! Init's life while the command runs: reap children, pass on signals, keep the masks, the seals and the limits.

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getpgrp, tcsetpgrp};

use super::backends::MountKeeper;
use super::children::Children;
use super::command::Terminal;
use super::limits::LimitMonitor;
use super::services;
use crate::channel::{Channel, InitEvent, Order, out_of_turn};
use crate::error::During;
use crate::{Error, ExitReason, LaunchStep, Limit, sys};

pub fn signals() -> nix::Result<SignalFd> {
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGIO]);
    SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
}

pub struct Reaper<'a> {
    pub channel: &'a Channel,
    /// Until the supervisor closes it.
    pub service_requests: Option<Channel>,
    pub children: Children<'a>,
    pub signals: SignalFd,
    pub command: Pid,
    pub terminal: Option<Terminal>,
    pub keeper: MountKeeper,
    pub limits: LimitMonitor<'a>,
}

impl Reaper<'_> {
    pub fn run(mut self) -> Result<ExitReason, Error> {
        loop {
            let [ordered, service_wanted, child_wanted] = self.wait().during(LaunchStep::Supervise)?;
            if ordered {
                self.handle_order().during(LaunchStep::Supervise)?;
            }
            self.service_requests.take_if(|requests| service_wanted && services::answer(requests).is_err());
            if child_wanted {
                self.children.start_next();
            }
            if let Some(signal) = self.signals.read_signal().during(LaunchStep::Supervise)? {
                if signal.ssi_signo == Signal::SIGIO as u32 {
                    self.keeper.on_new_name()?;
                } else if let Some(exit_reason) = self.reap().during(LaunchStep::Supervise)? {
                    self.keeper.on_exit()?;
                    return self.conclude(exit_reason).during(LaunchStep::Supervise);
                }
            }
            if let Some(limit) = self.limits.check() {
                return Ok(ExitReason::Exceeded(limit));
            }
        }
    }

    fn wait(&self) -> nix::Result<[bool; 3]> {
        // One that is closed keeps its place, and asks for nothing.
        let channels = [Some(self.channel), self.service_requests.as_ref(), self.children.requests.as_ref()];
        let idle = PollFd::new(self.signals.as_fd(), PollFlags::empty());
        let mut sources = channels
            .map(|channel| channel.map_or(idle.clone(), |open| PollFd::new(open.as_fd(), PollFlags::POLLIN)))
            .to_vec();
        sources.push(PollFd::new(self.signals.as_fd(), PollFlags::POLLIN));
        let timeout = self.limits.next_check().map_or(PollTimeout::NONE, |due| {
            let rounded_up = due.saturating_duration_since(Instant::now()).as_millis() + 1;
            rounded_up.try_into().unwrap_or(PollTimeout::MAX)
        });
        match poll(&mut sources, timeout) {
            Ok(_) | Err(Errno::EINTR) => Ok([0, 1, 2].map(|at| sources.get(at).and_then(PollFd::any) == Some(true))),
            Err(error) => Err(error),
        }
    }

    fn conclude(&mut self, exit_reason: ExitReason) -> std::io::Result<ExitReason> {
        if self.limits.out_of_time {
            return Ok(ExitReason::Exceeded(Limit::Time));
        }
        if exit_reason != ExitReason::Exited(0) {
            self.limits
                .reached()
                .into_iter()
                .try_for_each(|limit| self.channel.send(&InitEvent::Reached(limit), &[]))?;
        }
        Ok(exit_reason)
    }

    fn reap(&mut self) -> std::io::Result<Option<ExitReason>> {
        while let Some((pid, status)) = sys::process::changed_child() {
            let status = ExitStatus::from_raw(status);
            let reason = status.code().map(ExitReason::Exited).or(status.signal().map(ExitReason::Signalled));
            match (pid == self.command, reason, status.stopped_signal()) {
                (true, None, Some(signal)) => self.channel.send(&InitEvent::Stopped { signal }, &[])?,
                (true, ..) => return Ok(reason),
                (false, Some(reason), _) => self.children.ended(pid, reason),
                (false, None, _) => {}
            }
        }
        Ok(None)
    }

    /// The command may have ended or left its group by now, so a signal that finds nobody is no fault.
    fn handle_order(&mut self) -> std::io::Result<()> {
        let group = getpgid(Some(self.command)).unwrap_or(self.command);
        match self.channel.receive()?.0 {
            Order::Signal { number, whole_group } => {
                let signal = Signal::try_from(number)?;
                if signal == Signal::SIGTERM {
                    self.limits.start_grace();
                }
                let _ = if whole_group { killpg(group, signal) } else { kill(self.command, signal) };
            }
            Order::Resume { foreground } => {
                if let Some(terminal) = &self.terminal {
                    let _ = tcsetpgrp(&terminal.device, if foreground { group } else { getpgrp() });
                }
                let _ = killpg(group, Signal::SIGCONT);
            }
            _ => return Err(out_of_turn()),
        }
        Ok(())
    }
}
