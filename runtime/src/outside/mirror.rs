//! A copy of what a session has drawn on its terminal, from which that can be drawn again.

use std::num::NonZeroU16;
use std::os::fd::BorrowedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::sys;

/// Undoes what a full-screen program may have set: the other screen, without moving the cursor; a hidden cursor;
/// mouse, focus and paste reports; and colour.
pub const RESET: &str = "\x1b[?1047l\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l\x1b[0m";

const MAX_KEYBOARD_MODES: usize = 16;
const MAX_ANSWERS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub struct WindowSize {
    pub rows: NonZeroU16,
    pub columns: NonZeroU16,
}

impl Default for WindowSize {
    fn default() -> Self {
        const { Self { rows: NonZeroU16::new(24).unwrap(), columns: NonZeroU16::new(80).unwrap() } }
    }
}

impl WindowSize {
    /// The usual size, in place of none or of one that is absurd.
    pub fn new(rows: u16, columns: u16) -> Self {
        let real = |cells| NonZeroU16::new(cells).filter(|cells| (2..=2000).contains(&cells.get()));
        real(rows).zip(real(columns)).map(|(rows, columns)| Self { rows, columns }).unwrap_or_default()
    }

    pub fn of(terminal: BorrowedFd<'_>) -> Self {
        sys::terminal::size(terminal).map(|size| Self::new(size.ws_row, size.ws_col)).unwrap_or_default()
    }

    /// This fails only on a terminal that has gone.
    pub fn apply(self, terminal: BorrowedFd<'_>) {
        let size = libc::winsize { ws_row: self.rows.get(), ws_col: self.columns.get(), ws_xpixel: 0, ws_ypixel: 0 };
        let _ = sys::terminal::set_size(terminal, size);
    }
}

pub struct ScreenMirror(vt100::Parser<Extras>);

/// What the parser leaves to its user.
#[derive(Default)]
struct Extras {
    /// The stack of kitty's keyboard protocol.
    keyboard_modes: Vec<u16>,
    /// Xterm's `modifyOtherKeys`.
    other_keys: u16,
    reports_focus: bool,
    /// What a terminal would have answered to the program's questions.
    answers: String,
}

impl vt100::Callbacks for Extras {
    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        prefix: Option<u8>,
        _: Option<u8>,
        all: &[&[u16]],
        last: char,
    ) {
        let number = |at: usize| all.get(at).and_then(|parts| parts.first()).copied().unwrap_or(0);
        let modes = &mut self.keyboard_modes;
        match (prefix, last) {
            (Some(b'>'), 'u') if modes.len() < MAX_KEYBOARD_MODES => modes.push(number(0)),
            (Some(b'<'), 'u') => modes.truncate(modes.len().saturating_sub(number(0).max(1).into())),
            (Some(b'>'), 'm') if number(0) == 4 => self.other_keys = number(1),
            (Some(b'?'), 'h' | 'l') if all.contains(&&[1004][..]) => self.reports_focus = last == 'h',
            _ if self.answers.len() >= MAX_ANSWERS => {}
            (None, 'n') if number(0) == 6 => {
                let (row, column) = screen.cursor_position();
                self.answers += &format!("\x1b[{};{}R", row + 1, column + 1);
            }
            (None, 'n') if number(0) == 5 => self.answers += "\x1b[0n",
            (None, 'c') if number(0) == 0 => self.answers += "\x1b[?62;22c",
            _ => {}
        }
    }
}

impl ScreenMirror {
    /// It also keeps `history` lines that have scrolled away.
    pub fn new(size: WindowSize, history: usize) -> Self {
        Self(vt100::Parser::new_with_callbacks(size.rows, size.columns, history, Extras::default()))
    }

    pub fn screen(&self) -> &vt100::Screen {
        self.0.screen()
    }

    pub fn resize(&mut self, size: WindowSize) {
        self.guarded(|parser| parser.screen_mut().set_size(size.rows, size.columns));
    }

    /// Returns what a terminal would answer to these bytes.
    pub fn feed(&mut self, bytes: &[u8]) -> String {
        self.guarded(|parser| parser.process(bytes));
        std::mem::take(&mut self.0.callbacks_mut().answers)
    }

    /// Brings a terminal that shows something else to this state. What it showed scrolls away, and is not erased.
    pub fn repaint(&mut self, with_history: bool) -> String {
        let mut text = String::new();
        if with_history && !self.screen().alternate_screen() {
            text.extend(self.history().into_iter().map(|line| line + "\r\n"));
            text += &"\n".repeat(usize::from(self.screen().size().0.get()) - 1);
        }
        if self.screen().alternate_screen() {
            text += "\x1b[?1049h";
        }
        text += &self.screen().state_formatted();
        let Extras { keyboard_modes, other_keys, reports_focus, .. } = self.0.callbacks();
        text.extend(keyboard_modes.last().map(|mode| format!("\x1b[={mode};1u")));
        text.extend((*other_keys != 0).then(|| format!("\x1b[>4;{other_keys}m")));
        text.extend(reports_focus.then_some("\x1b[?1004h"));
        text
    }

    /// As plain text, history included.
    pub fn text(&mut self) -> String {
        let history: String = self.history().into_iter().map(|line| line + "\n").collect();
        history + &self.screen().contents()
    }

    fn history(&mut self) -> Vec<String> {
        let screen = self.0.screen_mut();
        let length = screen.scrollback_len();
        let line = |back| {
            screen.set_scrollback(back);
            screen.rows(0, screen.size().1.get()).next().unwrap_or_default()
        };
        let lines = (1..=length).rev().map(line).collect();
        screen.set_scrollback(0);
        lines
    }

    /// The parser reads hostile bytes. If it fails, that costs only the repainting.
    fn guarded(&mut self, work: impl FnOnce(&mut vt100::Parser<Extras>)) {
        if catch_unwind(AssertUnwindSafe(|| work(&mut self.0))).is_err() {
            let ((rows, columns), history) = (self.screen().size(), self.screen().scrollback_capacity());
            *self = Self::new(WindowSize { rows, columns }, history);
        }
    }
}
