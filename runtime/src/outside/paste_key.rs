//! When the user last pressed Ctrl-V in a terminal of this process's session. No program inside can press it.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::lock;

/// As a plain terminal sends it, and under the keyboard protocols of kitty and xterm.
const SPELLINGS: [&[u8]; 3] = [b"\x16", b"\x1b[118;5u", b"\x1b[27;5;118~"];
const WINDOW: Duration = Duration::from_secs(3);

static PRESSED: Mutex<Option<Instant>> = Mutex::new(None);

fn pressed() -> MutexGuard<'static, Option<Instant>> {
    lock(&PRESSED)
}

/// `keys` are one read of the keyboard. The key must come alone, so that no pasted text or terminal's reply counts.
pub fn note(keys: &[u8]) {
    if SPELLINGS.contains(&keys) {
        *pressed() = Some(Instant::now());
    }
}

pub fn is_recent() -> bool {
    pressed().is_some_and(|when| when.elapsed() < WINDOW)
}

pub fn spend() {
    *pressed() = None;
}
