//! The user's terminal, for a last question once the session has ended.

use std::os::fd::AsFd;
use std::sync::mpsc;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signalfd::SignalFd;

use super::prompt::{Prompt, PromptMessage, PromptReply};
use super::terminal::TerminalRelay;

const POLL_MILLISECONDS: u16 = 100;

pub struct Screen {
    pub(super) relay: TerminalRelay,
    pub(super) signals: SignalFd,
}

impl Screen {
    /// Waits for the answer for as long as the question `stands`. A signal ends the wait.
    pub fn ask(&mut self, prompt: Prompt, mut stands: impl FnMut() -> bool) -> PromptReply {
        let (sender, answer) = mpsc::channel();
        self.relay.receive(PromptMessage::Ask(prompt, sender));
        loop {
            if let Ok(answer) = answer.try_recv() {
                return answer;
            }
            let keyboard = self.relay.interests().into_iter().skip(1);
            let mut sources: Vec<_> =
                [PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)].into_iter().chain(keyboard).collect();
            let _ = poll(&mut sources, POLL_MILLISECONDS);
            let [signalled, key_pressed] = [0, 1].map(|at| sources.get(at).and_then(PollFd::any) == Some(true));
            match signalled.then(|| self.signals.read_signal().ok()?).flatten().map(|signal| signal.ssi_signo as i32) {
                Some(libc::SIGWINCH) => self.relay.resize(),
                None if stands() => drop(self.relay.pump(key_pressed)),
                _ => self.relay.receive(PromptMessage::Withdraw),
            }
        }
    }
}
