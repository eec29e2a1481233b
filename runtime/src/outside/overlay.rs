//! Puts a dialog over the session's screen, and gives that screen back afterwards.

use std::sync::mpsc::Sender;

use super::console::INTERRUPT;
use super::dialog::Dialog;
use super::mirror::ScreenMirror;
use super::notes::alert;
use super::prompt::PromptReply;

/// The keyboard's plain codes, whatever the session chose, and its own again.
const PLAIN_KEYS: [&str; 2] = ["\x1b[>0u", "\x1b[<u"];

/// A terminal has one spare screen, and a full-screen program is already on it. So that one is drawn again.
pub struct DialogOverlay {
    pub dialog: Dialog,
    pub answer: Sender<PromptReply>,
    /// The session did not have the keyboard before.
    pub borrows_keyboard: bool,
}

impl DialogOverlay {
    pub fn opening(mirror: &ScreenMirror) -> String {
        let save = if mirror.screen().alternate_screen() { "\x1b7" } else { "\x1b[?1049h" };
        [INTERRUPT, save, PLAIN_KEYS[0], &alert("Stockade is waiting for your answer")].concat()
    }

    pub fn closing(mirror: &ScreenMirror) -> String {
        let screen = mirror.screen();
        match screen.alternate_screen() {
            true => [PLAIN_KEYS[1], &screen.contents_formatted(), "\x1b8"].concat(),
            false => [PLAIN_KEYS[1], "\x1b[2J\x1b[?1049l"].concat(),
        }
    }
}
