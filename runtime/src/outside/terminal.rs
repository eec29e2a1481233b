//! Relays between the user's terminal and the session's own.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{SetArg, SpecialCharacterIndices, Termios, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp};

use super::dialog::{Dialog, KeyEffect};
use super::mirror::{RESET, ScreenMirror, WindowSize};
use super::notes::{self, Notes};
use super::overlay::DialogOverlay;
use super::prompt::{PromptMessage, PromptReply};
use super::{paste_key, streams};
use crate::channel::Streams;
use crate::sys;

/// Marks raw modes as a session's, in a key that raw mode does not use. Sessions that share a terminal
/// would otherwise take each other's modes for the user's.
const MARK: (usize, u8) = (SpecialCharacterIndices::VREPRINT as usize, 0xfe);

/// Of the messages that wait for a full-screen program to end.
const MAX_HELD_NOTES: usize = 100;

fn is_a_sessions(modes: &Termios) -> bool {
    modes.control_chars[MARK.0] == MARK.1
}

pub struct UserTerminal {
    keyboard: File,
    screen: File,
    is_terminal: [bool; 3],
    starts_with_keyboard: bool,
}

impl UserTerminal {
    pub fn find() -> io::Result<Option<Self>> {
        let (input, output, error) = (io::stdin(), io::stdout(), io::stderr());
        let streams = [input.as_fd(), output.as_fd(), error.as_fd()];
        let is_terminal = streams.map(|stream| stream.is_terminal());
        let first_of =
            |order: [usize; 3]| order.into_iter().find(|&index| is_terminal[index]).map(|index| streams[index]);
        let (Some(keyboard), Some(screen)) = (first_of([0, 1, 2]), first_of([1, 2, 0])) else { return Ok(None) };
        let (keyboard, screen) = (keyboard.try_clone_to_owned()?.into(), screen.try_clone_to_owned()?.into());
        let mut terminal = Self { keyboard, screen, is_terminal, starts_with_keyboard: false };
        // Earlier in a pipeline the keyboard may be a pager's, so the command gets it only when it asks.
        terminal.starts_with_keyboard = is_terminal[1] && terminal.in_foreground();
        Ok(Some(terminal))
    }

    pub fn streams(&self) -> Streams {
        Streams { is_terminal: self.is_terminal, foreground: self.starts_with_keyboard }
    }

    /// A terminal that does not control this process has no background.
    fn in_foreground(&self) -> bool {
        tcgetpgrp(&self.keyboard).map_or(true, |group| group == getpgrp() || group.as_raw() == 0)
    }
}

pub struct TerminalRelay {
    user: UserTerminal,
    master: File,
    /// The modes to give back, while the session has the keyboard.
    saved: Option<Termios>,
    /// Typed, and not yet taken by the session.
    typed: Vec<u8>,
    hung_up: bool,
    /// The user has pressed Ctrl-C.
    pub interrupted: bool,
    size: WindowSize,
    /// Only in a session that may be asked about.
    mirror: Option<ScreenMirror>,
    /// While there is one, nothing passes either way.
    overlay: Option<DialogOverlay>,
    pub notes: Notes,
    /// Those that would have been written over a full-screen program.
    held_notes: Vec<String>,
}

impl TerminalRelay {
    pub fn new(user: UserTerminal, master: OwnedFd) -> io::Result<Self> {
        fcntl(&master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        // In the background the modes are those of the shell's line editor.
        let modes = tcgetattr(&user.keyboard)?;
        if user.in_foreground() && !is_a_sessions(&modes) {
            tcsetattr(&master, SetArg::TCSANOW, &modes)?;
        }
        let mut relay = Self {
            user,
            master: master.into(),
            saved: None,
            typed: Vec::new(),
            hung_up: false,
            interrupted: false,
            size: WindowSize::default(),
            mirror: None,
            overlay: None,
            notes: Notes::new()?,
            held_notes: Vec::new(),
        };
        relay.resize();
        Ok(relay)
    }

    pub fn starts_with_keyboard(&self) -> bool {
        self.user.starts_with_keyboard
    }

    pub fn has_keyboard(&self) -> bool {
        self.saved.is_some()
    }

    /// Whether the session now has the keyboard, which it cannot in the background.
    pub fn take_keyboard(&mut self) -> io::Result<bool> {
        if !self.user.in_foreground() {
            return Ok(false);
        }
        let usual = self.saved.clone().map_or_else(|| tcgetattr(&self.user.keyboard), Ok)?;
        let mut raw = usual.clone();
        cfmakeraw(&mut raw);
        raw.control_chars[MARK.0] = MARK.1;
        if !self.user.is_terminal[1] || !self.user.is_terminal[0] {
            // The rest of the pipeline writes to this terminal too.
            raw.output_flags = usual.output_flags;
        }
        if !is_a_sessions(&usual) {
            tcsetattr(&self.user.keyboard, SetArg::TCSADRAIN, &raw)?;
        }
        self.saved = Some(usual);
        self.resize();
        Ok(true)
    }

    pub fn release_keyboard(&mut self) {
        if let Some(usual) = self.saved.take().filter(|usual| !is_a_sessions(usual)) {
            // This fails only on a terminal that has gone.
            let _ = tcsetattr(&self.user.keyboard, SetArg::TCSADRAIN, &usual);
        }
    }

    pub fn resize(&mut self) {
        // This fails only on a terminal that has gone.
        let _ = sys::terminal::size(self.user.screen.as_fd())
            .and_then(|size| sys::terminal::set_size(self.master.as_fd(), size));
        self.size = WindowSize::of(self.master.as_fd());
        if let Some(mirror) = &mut self.mirror {
            mirror.resize(self.size);
        }
        self.draw_dialog();
    }

    /// Unless the session could draw over a question, through a pipe that leads to this terminal.
    pub fn expect_prompts(&mut self) {
        self.mirror = (!streams::output_is_piped()).then(|| ScreenMirror::new(self.size, 0));
    }

    pub fn receive(&mut self, message: PromptMessage) {
        self.close_dialog(PromptReply::Dismissed);
        let PromptMessage::Ask(prompt, answer) = message else { return };
        let borrows_keyboard = !self.has_keyboard();
        if self.mirror.is_none() || !self.take_keyboard().unwrap_or(false) {
            return drop(answer.send(PromptReply::NotAsked));
        }
        self.drain();
        if let Some(mirror) = &self.mirror {
            self.write(DialogOverlay::opening(mirror).as_bytes());
        }
        self.overlay = Some(DialogOverlay { dialog: Dialog::new(prompt), answer, borrows_keyboard });
        self.draw_dialog();
    }

    /// Where to post Stockade's messages, if they would otherwise be written to this terminal.
    pub fn notes(&self) -> Option<Notes> {
        self.user.is_terminal[2].then(|| self.notes.clone())
    }

    /// Shows the new messages. While the screen is a program's or a dialog's, they wait, and the bell rings instead.
    pub fn receive_notes(&mut self) {
        let new = self.notes.take();
        if self.overlay.is_none() {
            // So that nothing lands within a sequence that the session has half written.
            self.drain();
        }
        if let Some(first) = new.first().filter(|_| self.is_screen_taken()) {
            self.write(notes::alert(first).as_bytes());
        }
        let room = MAX_HELD_NOTES.saturating_sub(self.held_notes.len());
        self.held_notes.extend(new.into_iter().take(room));
        self.show_notes_if_free();
    }

    /// Call this when the session has ended, and its last output is shown.
    pub fn close_notes(&mut self) {
        self.held_notes.extend(self.notes.close());
        self.show_notes();
    }

    fn is_screen_taken(&self) -> bool {
        self.overlay.is_some() || notes::draws_a_screen(&self.master)
    }

    fn show_notes_if_free(&mut self) {
        if !self.held_notes.is_empty() && !self.is_screen_taken() {
            self.show_notes();
        }
    }

    fn show_notes(&mut self) {
        let text = std::mem::take(&mut self.held_notes).concat();
        // In raw mode the terminal adds no carriage return.
        self.write(if self.has_keyboard() { text.replace('\n', "\r\n") } else { text }.as_bytes());
    }

    fn draw_dialog(&mut self) {
        let WindowSize { rows, columns } = self.size;
        if let Some(screen) =
            self.overlay.as_mut().map(|overlay| overlay.dialog.draw(rows.get().into(), columns.get().into()))
        {
            self.write(screen.as_bytes());
        }
    }

    fn close_dialog(&mut self, answer: PromptReply) {
        let Some(overlay) = self.overlay.take() else { return };
        if let Some(mirror) = &self.mirror {
            self.write(DialogOverlay::closing(mirror).as_bytes());
        }
        if overlay.borrows_keyboard {
            self.release_keyboard();
        }
        let _ = overlay.answer.send(answer);
    }

    /// What to wait for: the master, then the keyboard if it is being read.
    pub fn interests(&self) -> Vec<PollFd<'_>> {
        let writing = if self.typed.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
        let is_paused = self.overlay.is_some();
        let wanted = if is_paused { PollFlags::empty() } else { PollFlags::POLLIN | writing };
        let mut interests = vec![PollFd::new(self.master.as_fd(), wanted)];
        if self.has_keyboard() && (is_paused || self.typed.is_empty()) && !self.hung_up {
            interests.push(PollFd::new(self.user.keyboard.as_fd(), PollFlags::POLLIN));
        }
        interests
    }

    /// Moves what is ready in each direction. Returns true when the user's terminal has just gone.
    pub fn pump(&mut self, key_pressed: bool) -> bool {
        if self.overlay.is_none() {
            self.show();
            self.show_notes_if_free();
        }
        if key_pressed {
            let mut keys = [0; 4096];
            match self.user.keyboard.read(&mut keys) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => {
                    self.hung_up = true;
                    self.close_dialog(PromptReply::Dismissed);
                }
                Ok(count) => match self.overlay.as_mut().map(|overlay| overlay.dialog.press(&keys[..count])) {
                    None | Some(KeyEffect::ForTheSession) => {
                        paste_key::note(&keys[..count]);
                        self.typed.extend(&keys[..count])
                    }
                    Some(KeyEffect::Taken) => self.draw_dialog(),
                    Some(KeyEffect::Answered(answer)) => self.close_dialog(answer),
                },
            }
            let interrupt =
                self.saved.as_ref().map(|usual| usual.control_chars[SpecialCharacterIndices::VINTR as usize]);
            self.interrupted |= interrupt.is_some_and(|key| self.typed.contains(&key));
        }
        if !self.typed.is_empty()
            && self.overlay.is_none()
            && let Ok(count) = self.master.write(&self.typed)
        {
            self.typed.drain(..count);
        }
        key_pressed && self.hung_up
    }

    /// Shows what the session has written so far, which is at most the kernel's buffer.
    pub fn drain(&mut self) {
        self.close_dialog(PromptReply::Dismissed);
        for _ in 0..64 {
            if !self.show() {
                break;
            }
        }
    }

    /// For a command that was killed, and that so could not tidy the screen.
    pub fn reset_screen(&mut self) {
        if self.user.is_terminal[1] {
            let _ = self.user.screen.write_all(RESET.as_bytes());
        }
    }

    /// Whether there was anything to show. With the screen gone, it is dropped.
    fn show(&mut self) -> bool {
        let mut buffer = [0; 16 << 10];
        let count = self.master.read(&mut buffer).unwrap_or(0);
        self.write(&buffer[..count]);
        if let Some(mirror) = &mut self.mirror {
            mirror.feed(&buffer[..count]);
        }
        count > 0
    }

    fn write(&self, mut rest: &[u8]) {
        while !rest.is_empty() {
            match (&self.user.screen).write(rest) {
                Ok(written) => rest = &rest[written..],
                // Another program has left the terminal non-blocking.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let _ = poll(&mut [PollFd::new(self.user.screen.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
                }
                Err(_) => break,
            }
        }
    }
}

impl Drop for TerminalRelay {
    fn drop(&mut self) {
        self.release_keyboard();
        self.close_notes();
    }
}
