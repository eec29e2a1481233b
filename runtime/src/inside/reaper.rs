//! Init's life while the session runs: reap children, pass on signals, keep the masks, the seals and the limits, and
//! pause or stop when the supervisor asks.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getpgrp, tcsetpgrp};

use super::backends::{InitBackend, MountKeeper};
use super::children::Children;
use super::freezer::Freezer;
use super::launch::FirstCommand;
use super::limits::LimitMonitor;
use super::services;
use crate::channel::{Channel, InitEvent, InitRequest, Order, out_of_turn};
use crate::error::During;
use crate::sys::process::{STAT_PARENT, STAT_SESSION, STAT_TERMINAL, stat_field};
use crate::{Error, ExitReason, LaunchStep, Limit, sys};

/// After SIGTERM, which an interactive shell ignores.
const HANG_UP_DELAY: Duration = Duration::from_secs(1);
/// Init hears nothing when a child of the spawner ends.
const STOPPING_POLL_INTERVAL: Duration = Duration::from_millis(5);

const COVER_ATTEMPTS: usize = 4;
const COVER_TIMEOUT: Duration = Duration::from_secs(30);

/// The last two last until the supervisor closes them.
pub struct Channels<'a> {
    pub main: &'a Channel,
    pub services: Option<Channel>,
    pub requests: Option<Channel>,
}

pub struct Reaper<'a> {
    channels: Channels<'a>,
    first: FirstCommand,
    children: Children<'a>,
    keeper: MountKeeper,
    limits: LimitMonitor<'a>,
    backend: &'a dyn InitBackend,
    signals: SignalFd,
    /// While the session is paused.
    freezer: Option<Freezer<'a>>,
    /// Until then, the first command's end need not look for others.
    expects_commands: bool,
    /// How the first command has ended, while further ones have their grace.
    first_exit: Option<ExitReason>,
    is_stopping: bool,
    hang_up_at: Option<Instant>,
}

impl<'a> Reaper<'a> {
    pub fn new(
        channels: Channels<'a>,
        first: FirstCommand,
        children: Children<'a>,
        keeper: MountKeeper,
        limits: LimitMonitor<'a>,
        backend: &'a dyn InitBackend,
    ) -> nix::Result<Self> {
        let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGIO]);
        let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self {
            channels,
            first,
            children,
            keeper,
            limits,
            backend,
            signals,
            freezer: None,
            expects_commands: false,
            first_exit: None,
            is_stopping: false,
            hang_up_at: None,
        })
    }

    pub fn run(mut self) -> Result<ExitReason, Error> {
        loop {
            let [ordered, service_wanted, requested, started] = self.wait().during(LaunchStep::Supervise)?;
            if self.first.until_started.take_if(|_| started).is_some() {
                self.channels.main.send(&InitEvent::Started, &[]).during(LaunchStep::Supervise)?;
            }
            if ordered {
                self.handle_order().during(LaunchStep::Supervise)?;
            }
            self.channels
                .services
                .take_if(|requests| service_wanted && services::answer(requests, &mut self.keeper).is_err());
            if requested {
                self.handle_request();
            }
            if let Some(signal) = self.signals.read_signal().during(LaunchStep::Supervise)? {
                if signal.ssi_signo == Signal::SIGIO as u32 {
                    self.keep_overmounts()?;
                } else if let Some(exit_reason) = self.reap().during(LaunchStep::Supervise)? {
                    if !self.has_further_commands() {
                        return self.conclude(exit_reason);
                    }
                    (self.first.pid, self.first_exit) = (None, Some(exit_reason));
                    self.stop();
                    self.hang_up_at = Some(Instant::now());
                }
            }
            match (self.limits.check(), self.first_exit) {
                (Some(Limit::Grace), Some(exit_reason)) => return self.conclude(exit_reason),
                (Some(limit), _) => return Ok(ExitReason::Exceeded(limit)),
                (None, _) => self.check_timers(),
            }
            if self.awaits_the_last_command() && !self.has_processes_to_await() {
                return self.conclude(self.first_exit.unwrap_or(ExitReason::Exited(0)));
            }
        }
    }

    fn keep_overmounts(&mut self) -> Result<(), Error> {
        let mut kept = self.keeper.on_new_name();
        if kept.is_ok() || !matches!(self.keeper, MountKeeper::Monitor(_)) {
            return kept;
        }
        let (mut freezer, start) = (Freezer::freeze(self.backend), Instant::now());
        for _ in 0..COVER_ATTEMPTS {
            let (own, supervisors) = Channel::pair().during(LaunchStep::Supervise)?;
            self.channels.main.send(&InitEvent::Uncovered, &[supervisors.as_fd()]).during(LaunchStep::Supervise)?;
            drop(supervisors);
            // It answers if it has done its part, though the host may have replaced another file by then.
            while !own.has_message() && start.elapsed() < COVER_TIMEOUT {
                std::thread::sleep(STOPPING_POLL_INTERVAL);
            }
            kept = self.keeper.on_new_name();
            freezer.check();
            if kept.is_ok() || !own.has_message() || own.receive::<()>().is_err() {
                break;
            }
        }
        kept.map(|()| freezer.thaw())
    }

    fn has_further_commands(&self) -> bool {
        let spawner = self.children.spawner.map(|pid| pid.as_raw() as u64).filter(|_| self.expects_commands);
        spawner.is_some() && self.backend.processes().into_iter().any(|pid| stat_field(pid, STAT_PARENT) == spawner)
    }

    /// A shell that hangs up does not wait for its editor, so it is not enough that the commands have ended.
    fn has_processes_to_await(&self) -> bool {
        self.backend.processes().iter().any(|pid| Some(*pid) != self.children.spawner)
    }

    fn wait(&self) -> nix::Result<[bool; 4]> {
        let Channels { main, services, requests } = &self.channels;
        let [services, requests] = [services, requests].map(|channel| channel.as_ref().map(AsFd::as_fd));
        let wanted = [Some(main.as_fd()), services, requests, self.first.until_started.as_ref().map(AsFd::as_fd)];
        // One that is closed keeps its place, and asks for nothing.
        let idle = PollFd::new(self.signals.as_fd(), PollFlags::empty());
        let mut sources =
            wanted.map(|source| source.map_or(idle.clone(), |open| PollFd::new(open, PollFlags::POLLIN))).to_vec();
        sources.push(PollFd::new(self.signals.as_fd(), PollFlags::POLLIN));

        let timers = [
            self.limits.next_check(),
            self.freezer.as_ref().map(|freezer| freezer.next_check),
            self.hang_up_at,
            self.awaits_the_last_command().then(|| Instant::now() + STOPPING_POLL_INTERVAL),
        ];
        let timeout = timers.into_iter().flatten().min().map_or(PollTimeout::NONE, |due| {
            let rounded_up = due.saturating_duration_since(Instant::now()).as_millis() + 1;
            rounded_up.try_into().unwrap_or(PollTimeout::MAX)
        });
        match poll(&mut sources, timeout) {
            Ok(_) | Err(Errno::EINTR) => Ok([0, 1, 2, 3].map(|at| sources.get(at).and_then(PollFd::any) == Some(true))),
            Err(error) => Err(error),
        }
    }

    fn check_timers(&mut self) {
        if self.limits.out_of_time {
            // Every process has just been continued, to hear its SIGTERM.
            self.freezer = None;
        }
        if let Some(freezer) = &mut self.freezer {
            freezer.check();
        }
        if self.hang_up_at.take_if(|due| Instant::now() >= *due).is_some() {
            let leads =
                |pid: Pid| Some(pid) == self.first.pid || stat_field(pid, STAT_SESSION) == Some(pid.as_raw() as u64);
            let has_terminal = |pid: Pid| stat_field(pid, STAT_TERMINAL).is_some_and(|terminal| terminal != 0);
            for pid in self.backend.processes().into_iter().filter(|pid| leads(*pid) && has_terminal(*pid)) {
                let _ = kill(pid, Signal::SIGHUP);
            }
        }
    }

    /// With no first command, or none left, a session that has been told to end waits for its other processes.
    fn awaits_the_last_command(&self) -> bool {
        self.first.pid.is_none() && (self.is_stopping || self.limits.out_of_time)
    }

    fn conclude(&mut self, exit_reason: ExitReason) -> Result<ExitReason, Error> {
        if self.limits.out_of_time {
            return Ok(ExitReason::Exceeded(Limit::Time));
        }
        if exit_reason != ExitReason::Exited(0) {
            for limit in self.limits.reached() {
                self.channels.main.send(&InitEvent::Reached(limit), &[]).during(LaunchStep::Supervise)?;
            }
        }
        Ok(exit_reason)
    }

    fn reap(&mut self) -> io::Result<Option<ExitReason>> {
        while let Some((pid, status)) = sys::process::changed_child() {
            let status = ExitStatus::from_raw(status);
            match (Some(pid) == self.first.pid, ExitReason::of(status), status.stopped_signal()) {
                (true, Some(reason), _) => return Ok(Some(reason)),
                (false, Some(reason), _) => self.children.ended(pid, reason),
                _ if self.freezer.is_some() => {}
                (true, None, Some(signal)) => self.channels.main.send(&InitEvent::Stopped { signal }, &[])?,
                _ if Some(pid) == self.children.spawner => drop(kill(pid, Signal::SIGCONT)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// The command may have ended or left its group by now, so a signal that finds nobody is no fault.
    fn handle_order(&mut self) -> io::Result<()> {
        let order = self.channels.main.receive()?.0;
        let Some(command) = self.first.pid else {
            if let Order::Signal { number: libc::SIGHUP | libc::SIGINT | libc::SIGQUIT | libc::SIGTERM, .. } = order {
                self.stop();
            }
            return Ok(());
        };
        let group = getpgid(Some(command)).unwrap_or(command);
        match order {
            Order::Signal { number, whole_group } => {
                let signal = Signal::try_from(number)?;
                if signal == Signal::SIGTERM {
                    self.limits.start_grace();
                    self.thaw();
                }
                let _ = if whole_group { killpg(group, signal) } else { kill(command, signal) };
            }
            Order::Resume { foreground } => {
                if let Some(terminal) = &self.first.terminal {
                    let _ = tcsetpgrp(&terminal.device, if foreground { group } else { getpgrp() });
                }
                if self.freezer.is_none() {
                    let _ = killpg(group, Signal::SIGCONT);
                }
            }
            _ => return Err(out_of_turn()),
        }
        Ok(())
    }

    /// If a request fails, the supervisor sees the channel for its answer close.
    fn handle_request(&mut self) {
        let Some(Ok((request, mut descriptors))) = self.channels.requests.as_ref().map(Channel::receive) else {
            self.channels.requests = None;
            return;
        };
        if descriptors.is_empty() {
            return;
        }
        let answer = Channel::from(descriptors.remove(0));
        let _ = match request {
            InitRequest::Probe(spec) => self.children.start_probe(&spec, answer, descriptors),
            InitRequest::Spawner => self.children.start_spawner(&answer),
            InitRequest::ExpectCommands => {
                self.expects_commands = true;
                Ok(())
            }
            InitRequest::Terminal => match sys::terminal::open().during(LaunchStep::OpenTerminal) {
                Ok((master, device)) => answer.send(&InitEvent::Done, &[master.as_fd(), device.as_fd()]),
                Err(error) => answer.send(&InitEvent::Failed(error), &[]),
            },
            InitRequest::ReachedLimits => {
                let events = self.limits.reached().into_iter().map(InitEvent::Reached);
                events.chain([InitEvent::Done]).try_for_each(|event| answer.send(&event, &[]))
            }
            InitRequest::CountMemory(bytes) => {
                self.limits.memory_elsewhere = bytes;
                Ok(())
            }
            InitRequest::Pause => {
                self.freezer.get_or_insert_with(|| Freezer::freeze(self.backend));
                answer.send(&InitEvent::Done, &[])
            }
            InitRequest::Resume => {
                self.thaw();
                answer.send(&InitEvent::Done, &[])
            }
            InitRequest::StopWithin(grace) => {
                self.stop();
                self.limits.shorten_grace(grace);
                answer.send(&InitEvent::Done, &[])
            }
            InitRequest::Stop => {
                self.stop();
                answer.send(&InitEvent::Done, &[])
            }
        };
    }

    fn thaw(&mut self) {
        if let Some(freezer) = self.freezer.take() {
            freezer.thaw();
        }
    }

    fn stop(&mut self) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            self.limits.start_grace();
            self.backend.signal_all(Signal::SIGTERM);
            self.thaw();
            self.backend.signal_all(Signal::SIGCONT);
            self.hang_up_at = Some(Instant::now() + HANG_UP_DELAY);
        }
    }
}
