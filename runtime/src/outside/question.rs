//! Questions for the user, from any thread to the one that has the terminal.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

const POLL: Duration = Duration::from_millis(100);

pub struct Question {
    /// Neither these nor the prompt may hold control codes.
    pub lines: Vec<String>,
    pub prompt: String,
    /// What may be typed, before Enter.
    pub choices: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Chose(usize),
    /// By the user, or because the question no longer stood.
    Dismissed,
    /// There is no terminal that Stockade can have to itself.
    NotAsked,
}

pub(super) enum Message {
    Ask(Question, Sender<Answer>),
    Withdraw,
}

pub struct Asker {
    messages: Sender<Message>,
    bell: UnixStream,
}

pub struct Questions {
    messages: Receiver<Message>,
    bell: UnixStream,
    /// So that the bell stays quiet once the asker has gone.
    _other_end: UnixStream,
}

pub fn questions() -> io::Result<(Asker, Questions)> {
    let ((sender, messages), (rung, heard)) = (mpsc::channel(), UnixStream::pair()?);
    let questions = Questions { messages, bell: heard, _other_end: rung.try_clone()? };
    Ok((Asker { messages: sender, bell: rung }, questions))
}

impl Asker {
    /// Waits for the answer for as long as the question `stands`.
    pub fn ask(&mut self, question: Question, mut stands: impl FnMut() -> bool) -> Answer {
        let (sender, answer) = mpsc::channel();
        self.send(Message::Ask(question, sender));
        loop {
            match answer.recv_timeout(POLL) {
                Ok(answer) => return answer,
                Err(RecvTimeoutError::Timeout) if stands() => {}
                Err(_) => {
                    self.send(Message::Withdraw);
                    return Answer::Dismissed;
                }
            }
        }
    }

    /// This fails only when the session has ended.
    fn send(&mut self, message: Message) {
        if self.messages.send(message).is_ok() {
            let _ = self.bell.write_all(&[0]);
        }
    }
}

impl Questions {
    pub(super) fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    /// Call this when the bell is readable.
    pub(super) fn next(&mut self) -> Option<Message> {
        self.bell.read_exact(&mut [0]).ok().and_then(|()| self.messages.try_recv().ok())
    }
}
