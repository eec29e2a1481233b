//! Init's life while the command runs: reap children, pass on signals, keep the covers in place.

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getpgrp, tcsetpgrp};

use super::command::Terminal;
use super::covers::Covers;
use crate::channel::{Channel, Order, Report, out_of_turn};
use crate::error::During;
use crate::{Ending, Error, Step, sys};

pub fn signals() -> nix::Result<SignalFd> {
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGIO]);
    SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
}

pub struct Reaper<'a> {
    pub channel: &'a Channel,
    pub signals: SignalFd,
    pub command: Pid,
    pub terminal: Option<Terminal>,
    pub covers: Covers,
}

impl Reaper<'_> {
    pub fn run(self) -> Result<Ending, Error> {
        loop {
            let mut sources = [self.signals.as_fd(), self.channel.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            match poll(&mut sources, PollTimeout::NONE) {
                Err(Errno::EINTR) => continue,
                result => result.during(Step::Supervise)?,
            };
            if sources[1].any() == Some(true) {
                self.obey().during(Step::Supervise)?;
            }
            if let Some(signal) = self.signals.read_signal().during(Step::Supervise)? {
                if signal.ssi_signo == Signal::SIGIO as u32 {
                    self.covers.restore()?;
                } else if let Some(ending) = self.reap().during(Step::Supervise)? {
                    return Ok(ending);
                }
            }
        }
    }

    fn reap(&self) -> std::io::Result<Option<Ending>> {
        while let Some((pid, status)) = sys::process::changed_child() {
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
    fn obey(&self) -> std::io::Result<()> {
        let group = getpgid(Some(self.command)).unwrap_or(self.command);
        match self.channel.receive()?.0 {
            Order::Signal { number, whole_group } => {
                let signal = Signal::try_from(number)?;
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
