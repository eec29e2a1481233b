//! Init's life while the command runs: reap children, pass on signals, keep the covers and the limits.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getpgrp, tcsetpgrp};

use super::command::Terminal;
use super::container::Sentry;
use super::covers::Covers;
use super::meter::Meter;
use super::probes::Probes;
use super::services;
use crate::channel::{Channel, Order, Report, out_of_turn};
use crate::error::During;
use crate::{Ending, Error, Limit, Step, sys};

pub fn signals() -> nix::Result<SignalFd> {
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGIO]);
    SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
}

pub enum Keeper {
    Covers(Covers),
    Sentry(Sentry),
}

impl Keeper {
    pub fn copies(&self) -> Option<BorrowedFd<'_>> {
        if let Self::Covers(covers) = self { Some(covers.copies.as_fd()) } else { None }
    }

    fn keep(&self) -> Result<(), Error> {
        match self {
            Self::Covers(covers) => covers.restore(),
            Self::Sentry(sentry) => sentry.check(),
        }
    }
}

pub struct Reaper<'a> {
    pub channel: &'a Channel,
    /// Until the supervisor closes it.
    pub service_requests: Option<Channel>,
    pub probes: Probes<'a>,
    pub signals: SignalFd,
    pub command: Pid,
    pub terminal: Option<Terminal>,
    pub keeper: Keeper,
    pub meter: Meter,
}

impl Reaper<'_> {
    pub fn run(mut self) -> Result<Ending, Error> {
        loop {
            let [ordered, service_wanted, probe_wanted] = self.wait().during(Step::Supervise)?;
            if ordered {
                self.obey().during(Step::Supervise)?;
            }
            self.service_requests.take_if(|requests| service_wanted && services::answer(requests).is_err());
            if probe_wanted {
                self.probes.start_next();
            }
            if let Some(signal) = self.signals.read_signal().during(Step::Supervise)? {
                if signal.ssi_signo == Signal::SIGIO as u32 {
                    self.keeper.keep()?;
                } else if let Some(ending) = self.reap().during(Step::Supervise)? {
                    if let Keeper::Sentry(sentry) = &self.keeper {
                        sentry.check()?;
                    }
                    return self.conclude(ending).during(Step::Supervise);
                }
            }
            if let Some(limit) = self.meter.check() {
                return Ok(Ending::Exceeded(limit));
            }
        }
    }

    fn wait(&self) -> nix::Result<[bool; 3]> {
        // One that is closed keeps its place, and asks for nothing.
        let channels = [Some(self.channel), self.service_requests.as_ref(), self.probes.requests.as_ref()];
        let idle = PollFd::new(self.signals.as_fd(), PollFlags::empty());
        let mut sources = channels
            .map(|channel| channel.map_or(idle.clone(), |open| PollFd::new(open.as_fd(), PollFlags::POLLIN)))
            .to_vec();
        sources.push(PollFd::new(self.signals.as_fd(), PollFlags::POLLIN));
        let timeout = self.meter.next_check().map_or(PollTimeout::NONE, |due| {
            let rounded_up = due.saturating_duration_since(Instant::now()).as_millis() + 1;
            rounded_up.try_into().unwrap_or(PollTimeout::MAX)
        });
        match poll(&mut sources, timeout) {
            Ok(_) | Err(Errno::EINTR) => Ok([0, 1, 2].map(|at| sources.get(at).and_then(PollFd::any) == Some(true))),
            Err(error) => Err(error),
        }
    }

    fn conclude(&mut self, ending: Ending) -> std::io::Result<Ending> {
        if self.meter.out_of_time {
            return Ok(Ending::Exceeded(Limit::Time));
        }
        if ending != Ending::Exited(0) {
            self.meter.reached().into_iter().try_for_each(|limit| self.channel.send(&Report::Reached(limit), &[]))?;
        }
        Ok(ending)
    }

    fn reap(&mut self) -> std::io::Result<Option<Ending>> {
        while let Some((pid, status)) = sys::process::changed_child() {
            self.probes.ended(pid, status);
            let status = ExitStatus::from_raw(status);
            if pid != self.command {
                continue;
            }
            match status.stopped_signal() {
                Some(signal) => self.channel.send(&Report::Stopped { signal }, &[])?,
                None => return Ok(status.code().map(Ending::Exited).or(status.signal().map(Ending::Signalled))),
            }
        }
        Ok(None)
    }

    /// The command may have ended or left its group by now, so a signal that finds nobody is no fault.
    fn obey(&mut self) -> std::io::Result<()> {
        let group = getpgid(Some(self.command)).unwrap_or(self.command);
        match self.channel.receive()?.0 {
            Order::Signal { number, whole_group } => {
                let signal = Signal::try_from(number)?;
                if signal == Signal::SIGTERM {
                    self.meter.start_grace();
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
