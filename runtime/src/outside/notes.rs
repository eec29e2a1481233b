//! Stockade's messages to the user, from any thread to the one that has the terminal. That one knows when it is safe
//! to write there.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard};

use nix::sys::termios::{LocalFlags, tcgetattr};

use crate::lock;

/// The log has the rest.
const MAX_WAITING: usize = 100;

#[derive(Clone)]
pub struct Notes(Arc<Shared>);

struct Shared {
    /// `None` once nobody will show them.
    waiting: Mutex<Option<Vec<String>>>,
    bell: (PipeReader, PipeWriter),
}

impl Notes {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(Shared { waiting: Mutex::new(Some(Vec::new())), bell: io::pipe()? })))
    }

    /// `text` must be fit for a terminal. Returns false if the caller has to print it.
    pub fn post(&self, text: &str) -> bool {
        let mut waiting = self.waiting();
        let Some(waiting) = waiting.as_mut() else { return false };
        if waiting.is_empty() {
            let _ = (&self.0.bell.1).write_all(&[0]);
        }
        if waiting.len() < MAX_WAITING {
            waiting.push(text.to_owned());
        }
        true
    }

    /// Readable while some are waiting.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.0.bell.0.as_fd()
    }

    pub fn take(&self) -> Vec<String> {
        let mut waiting = self.waiting();
        let taken = waiting.as_mut().map(std::mem::take).unwrap_or_default();
        if !taken.is_empty() {
            let _ = (&self.0.bell.0).read_exact(&mut [0]);
        }
        taken
    }

    /// Returns the last of them.
    pub(super) fn close(&self) -> Vec<String> {
        self.waiting().take().unwrap_or_default()
    }

    fn waiting(&self) -> MutexGuard<'_, Option<Vec<String>>> {
        lock(&self.0.waiting)
    }
}

/// Every program that draws a screen takes its keys one by one.
pub fn draws_a_screen(master: impl AsFd) -> bool {
    tcgetattr(master).is_ok_and(|modes| !modes.local_flags.contains(LocalFlags::ICANON))
}

/// Rings the terminal's bell, and asks it for a notification on the desktop. Neither draws anything.
pub fn alert(text: &str) -> String {
    let line: String = text.chars().take_while(|character| !character.is_control()).take(200).collect();
    format!("\x1b]9;{line}\x07\x07")
}
