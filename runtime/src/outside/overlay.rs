//! Puts a dialog over the session's screen, and gives that screen back afterwards.

use std::num::NonZeroU16;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Sender;

use super::dialog::{Dialog, INTERRUPT};
use super::prompt::PromptReply;

/// The keyboard's plain codes, whatever the session chose, and its own again.
const PLAIN_KEYS: [&str; 2] = ["\x1b[>0u", "\x1b[<u"];

/// What the session has drawn. A terminal has one spare screen, and a full-screen program is already on it.
pub struct ScreenMirror(vt100::Parser);

/// Rows and columns.
pub type WindowSize = (NonZeroU16, NonZeroU16);

impl ScreenMirror {
    pub fn new((rows, columns): WindowSize) -> Self {
        Self(vt100::Parser::new(rows, columns, 0))
    }

    pub fn resize(&mut self, (rows, columns): WindowSize) {
        self.guarded(|parser| parser.screen_mut().set_size(rows, columns));
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.guarded(|parser| parser.process(bytes));
    }

    /// The parser reads hostile bytes. If it fails, that costs only the repainting.
    fn guarded(&mut self, work: impl FnOnce(&mut vt100::Parser)) {
        if catch_unwind(AssertUnwindSafe(|| work(&mut self.0))).is_err() {
            *self = Self::new(self.0.screen().size());
        }
    }
}

pub struct DialogOverlay {
    pub dialog: Dialog,
    pub answer: Sender<PromptReply>,
    /// The session did not have the keyboard before.
    pub borrows_keyboard: bool,
}

impl DialogOverlay {
    pub fn opening(mirror: &ScreenMirror) -> String {
        let save = if mirror.0.screen().alternate_screen() { "\x1b7" } else { "\x1b[?1049h" };
        [INTERRUPT, save, PLAIN_KEYS[0], "\x07"].concat()
    }

    pub fn closing(mirror: &ScreenMirror) -> String {
        let screen = mirror.0.screen();
        match screen.alternate_screen() {
            true => [PLAIN_KEYS[1], &screen.contents_formatted(), "\x1b8"].concat(),
            false => [PLAIN_KEYS[1], "\x1b[2J\x1b[?1049l"].concat(),
        }
    }
}
