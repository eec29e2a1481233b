//! Questions for the user, from any thread to the one that has the terminal.

use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use super::console::Console;

const POLL: Duration = Duration::from_millis(100);

pub struct Prompt {
    /// Neither these nor the input line may hold control codes.
    pub lines: Vec<String>,
    pub input_line: String,
    /// What may be typed, before Enter.
    pub choices: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum PromptReply {
    Chose(usize),
    /// By the user, or because the question no longer stood.
    Dismissed,
    /// There is no terminal that Stockade can have to itself.
    NotAsked,
}

pub(super) enum PromptMessage {
    Ask(Prompt, Sender<PromptReply>),
    Withdraw,
}

pub struct PromptSender {
    messages: Sender<PromptMessage>,
    bell: UnixStream,
    pub attendance: Attendance,
}

#[derive(Clone)]
pub struct Attendance {
    /// That of a detached session.
    console: Option<Arc<Console>>,
    has_terminal: bool,
}

pub struct PromptReceiver {
    messages: Receiver<PromptMessage>,
    bell: UnixStream,
    /// So that the bell stays quiet once the asker has gone.
    _other_end: UnixStream,
}

pub fn prompt_channel(console: Option<Arc<Console>>) -> io::Result<(PromptSender, PromptReceiver)> {
    let ((sender, messages), (rung, heard)) = (mpsc::channel(), UnixStream::pair()?);
    let prompts = PromptReceiver { messages, bell: heard, _other_end: rung.try_clone()? };
    let attendance = Attendance { console, has_terminal: io::stdin().is_terminal() };
    Ok((PromptSender { messages: sender, bell: rung, attendance }, prompts))
}

impl Attendance {
    /// Whether a person could see a question now.
    pub fn is_attended(&self) -> bool {
        self.console.as_ref().map_or(self.has_terminal, |console| console.is_attached())
    }
}

impl PromptSender {
    /// Waits for the answer for as long as the question `stands`.
    pub fn ask(&mut self, prompt: Prompt, mut stands: impl FnMut() -> bool) -> PromptReply {
        let (sender, answer) = mpsc::channel();
        self.send(PromptMessage::Ask(prompt, sender));
        loop {
            match answer.recv_timeout(POLL) {
                Ok(answer) => return answer,
                Err(RecvTimeoutError::Timeout) if stands() => {}
                Err(_) => {
                    self.send(PromptMessage::Withdraw);
                    return PromptReply::Dismissed;
                }
            }
        }
    }

    /// This fails only when the session has ended.
    fn send(&mut self, message: PromptMessage) {
        if self.messages.send(message).is_ok() {
            let _ = self.bell.write_all(&[0]);
        }
    }
}

impl PromptReceiver {
    pub(super) fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    /// Call this when the bell is readable.
    pub(super) fn next(&mut self) -> Option<PromptMessage> {
        self.bell.read_exact(&mut [0]).ok().and_then(|()| self.messages.try_recv().ok())
    }
}
