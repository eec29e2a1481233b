//! Makes the supervisor and the command one job to the user's shell: signals, stopping and resuming.

use std::io;
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpid, getsid};

use super::init::Init;
use super::prompt::{PromptMessage, PromptReceiver, PromptReply};
use super::terminal::TerminalRelay;
use crate::channel::{InitEvent, Order, out_of_turn};
use crate::error::During;
use crate::{Error, ExitReason, LaunchStep, Limit};

fn passed_on() -> SigSet {
    use Signal::*;
    let exit_reason =
        [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGPWR];
    exit_reason.into_iter().chain([SIGWINCH, SIGTSTP, SIGCONT]).collect()
}

/// Threads that start later inherit the block, so these signals wait for the job.
pub fn hold_signals() -> nix::Result<()> {
    passed_on().thread_block()
}

/// Ctrl-C ended the command, and reached nothing else. The rest of the user's job must hear of it, and a shell
/// stops its loop or script only if this process dies of it too. With no shell above, this returns.
pub fn interrupt_job() {
    if getsid(None) != Ok(getpid()) {
        let _ = kill(Pid::from_raw(0), Signal::SIGINT).and_then(|()| SigSet::from(Signal::SIGINT).thread_unblock());
    }
}

pub struct Job<'a> {
    init: &'a Init,
    pub relay: Option<TerminalRelay>,
    pub signals: SignalFd,
    prompts: Option<PromptReceiver>,
    wants_keyboard: bool,
    asked_to_stop: bool,
    pub reached: Vec<Limit>,
    /// The user's terminal has sent SIGINT.
    interrupted: bool,
    /// The first signal that asked Stockade itself to end.
    pub ending_signal: Option<i32>,
}

impl<'a> Job<'a> {
    pub fn new(init: &'a Init, mut relay: Option<TerminalRelay>, prompts: Option<PromptReceiver>) -> io::Result<Self> {
        let signals = SignalFd::with_flags(&passed_on(), SfdFlags::SFD_CLOEXEC)?;
        let wants_keyboard = relay.as_ref().is_some_and(TerminalRelay::starts_with_keyboard);
        relay.as_mut().filter(|_| wants_keyboard).map(TerminalRelay::take_keyboard).transpose()?;
        if let Some(relay) = relay.as_mut().filter(|_| prompts.is_some()) {
            relay.expect_prompts();
        }
        Ok(Self {
            init,
            relay,
            signals,
            prompts,
            wants_keyboard,
            asked_to_stop: false,
            reached: Vec::new(),
            interrupted: false,
            ending_signal: None,
        })
    }

    /// `on_started` is called once the command has been executed.
    pub fn follow(&mut self, on_started: impl FnOnce()) -> Result<ExitReason, Error> {
        let mut on_started = Some(on_started);
        loop {
            let [reported, signalled, asked, noted, terminal_ready, key_pressed] =
                self.wait().during(LaunchStep::Supervise)?;
            if let Some(relay) = self.relay.as_mut().filter(|_| terminal_ready || key_pressed)
                && relay.pump(key_pressed)
            {
                self.send_order(Order::Signal { number: libc::SIGHUP, whole_group: true });
            }
            match (self.prompts.as_mut().filter(|_| asked).and_then(PromptReceiver::next), &mut self.relay) {
                (Some(message), Some(relay)) => relay.receive(message),
                (Some(PromptMessage::Ask(_, answer)), None) => drop(answer.send(PromptReply::NotAsked)),
                _ => {}
            }
            if let Some(relay) = self.relay.as_mut().filter(|_| noted) {
                relay.receive_notes();
            }
            if reported {
                let (event, mut descriptors) = self.init.report()?;
                match event {
                    InitEvent::Uncovered => self.init.restore_covers(descriptors.pop()),
                    InitEvent::Ended(exit_reason) => return Ok(exit_reason),
                    InitEvent::Started => on_started.take().map_or((), |notify| notify()),
                    InitEvent::Reached(limit) => self.reached.push(limit),
                    InitEvent::Stopped { signal } => self.command_stopped(signal).during(LaunchStep::Supervise)?,
                    _ => return Err(LaunchStep::Supervise.failed(out_of_turn())),
                }
            } else if signalled {
                self.pass_on_signal().during(LaunchStep::Supervise)?;
            }
        }
    }

    pub fn saw_ctrl_c(&self) -> bool {
        self.interrupted || self.relay.as_ref().is_some_and(|relay| relay.interrupted)
    }

    fn wait(&self) -> nix::Result<[bool; 6]> {
        let bell = self.prompts.as_ref().map_or(self.signals.as_fd(), PromptReceiver::bell);
        let notes = self.relay.as_ref().map_or(self.signals.as_fd(), |relay| relay.notes.bell());
        let own =
            [self.init.channel.as_fd(), self.signals.as_fd(), bell, notes].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let mut sources: Vec<_> = own.into_iter().chain(self.relay.iter().flat_map(TerminalRelay::interests)).collect();
        match poll(&mut sources, PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => {
                Ok([0, 1, 2, 3, 4, 5].map(|at| sources.get(at).and_then(PollFd::any) == Some(true)))
            }
            Err(error) => Err(error),
        }
    }

    fn pass_on_signal(&mut self) -> io::Result<()> {
        let Some(received) = self.signals.read_signal()? else { return Ok(()) };
        let number = received.ssi_signo as i32;
        match (number, &mut self.relay) {
            (libc::SIGWINCH, Some(relay)) => relay.resize(),
            (libc::SIGCONT, _) => self.resume()?,
            _ => {
                self.asked_to_stop |= number == libc::SIGTSTP;
                // What a terminal sends is meant for the whole job.
                let whole_group = received.ssi_code == libc::SI_KERNEL || number == libc::SIGTSTP;
                self.interrupted |= whole_group && number == libc::SIGINT;
                self.ending_signal =
                    self.ending_signal.or([libc::SIGTERM, libc::SIGHUP].contains(&number).then_some(number));
                self.send_order(Order::Signal { number, whole_group });
            }
        }
        Ok(())
    }

    fn command_stopped(&mut self, signal: i32) -> io::Result<()> {
        let mut stop = getpid();
        match &mut self.relay {
            Some(relay) => {
                if matches!(signal, libc::SIGTTIN | libc::SIGTTOU) {
                    self.wants_keyboard = true;
                    if relay.take_keyboard()? {
                        return self.resume();
                    }
                }
                if relay.has_keyboard() {
                    // Ctrl-Z reached the session alone. The rest of the pipeline must stop as well.
                    stop = Pid::from_raw(0);
                }
                relay.drain();
                relay.release_keyboard();
            }
            // With no terminal there is no shell to resume a job that stopped by itself.
            None if !self.asked_to_stop => return Ok(()),
            None => {}
        }
        self.asked_to_stop = false;
        let suspend = SigSet::from(Signal::SIGTSTP);
        kill(stop, Signal::SIGTSTP)?;
        // The process sleeps here until it is continued.
        suspend.thread_unblock()?;
        suspend.thread_block()?;
        self.resume()
    }

    fn resume(&mut self) -> io::Result<()> {
        let relay = self.relay.as_mut().filter(|_| self.wants_keyboard);
        let foreground = relay.map(TerminalRelay::take_keyboard).transpose()?.unwrap_or(false);
        self.send_order(Order::Resume { foreground });
        Ok(())
    }

    /// If init has just ended, its last report is waiting and says how.
    fn send_order(&self, order: Order) {
        let _ = self.init.channel.send(&order, &[]);
    }
}
