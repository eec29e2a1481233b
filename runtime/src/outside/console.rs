//! The terminal of a detached session. Nobody's window shows it until a client attaches.
//!
//! The supervisor takes it as its own terminal, so the relay, the prompts and the messages work as they do in a window.
//! A thread reads it at all times into a [`ScreenMirror`], so the session never waits for a viewer.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{InputFlags, SetArg, tcgetattr, tcsetattr};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::mirror::{ScreenMirror, WindowSize};
use crate::lock;
use crate::sys;

/// Ends any sequence that is half sent, and any pause in drawing.
pub const INTERRUPT: &str = "\x18\x1b\\\x1b[?2026l";
const HISTORY_LINES: usize = 1000;
/// A viewer that is further behind is sent the screen instead.
const MAX_UNSENT: usize = 1 << 20;
/// For a viewer to take the session's last words.
const LAST_WORDS_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Console {
    master: File,
    state: Mutex<ConsoleState>,
    changed: Condvar,
}

struct ConsoleState {
    mirror: ScreenMirror,
    /// The number of the viewer that is attached, and what it has yet to be sent.
    viewer: Option<(u64, Vec<u8>)>,
    last_viewer: u64,
    /// The session's exit status.
    status: Option<u8>,
}

/// One client's attachment. Dropping it detaches.
pub struct Viewer {
    console: Arc<Console>,
    number: u64,
}

pub enum ViewerEvent {
    Output(Vec<u8>),
    Ended(u8),
    /// By itself, or by another viewer.
    Detached,
}

impl Console {
    /// Becomes the controlling terminal and the standard streams of this process, which must lead a session with none.
    pub fn open(size: WindowSize) -> io::Result<Arc<Self>> {
        let (master, device) = sys::terminal::open()?;
        fcntl(&master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let mut modes = tcgetattr(&device)?;
        modes.input_flags |= InputFlags::IUTF8;
        tcsetattr(&device, SetArg::TCSANOW, &modes)?;
        size.apply(master.as_fd());
        sys::terminal::make_controlling(device.as_fd())?;
        dup2_stdin(&device).and_then(|()| dup2_stdout(&device)).and_then(|()| dup2_stderr(&device))?;
        let state =
            ConsoleState { mirror: ScreenMirror::new(size, HISTORY_LINES), viewer: None, last_viewer: 0, status: None };
        Ok(Arc::new(Self { master: master.into(), state: Mutex::new(state), changed: Condvar::new() }))
    }

    /// Call this once the process may have threads.
    pub fn start(self: &Arc<Self>) -> io::Result<()> {
        let console = Arc::clone(self);
        let read = move || {
            while console.await_master(PollFlags::POLLIN, PollTimeout::NONE) {
                console.read(&mut console.state());
            }
        };
        thread::Builder::new().name("console".into()).spawn(read).map(drop)
    }

    pub fn is_attached(&self) -> bool {
        self.state().viewer.is_some()
    }

    /// Takes over from any other viewer. The first output repaints the screen.
    pub fn attach(self: &Arc<Self>, size: WindowSize) -> Viewer {
        let mut state = self.state();
        self.resize(&mut state, size);
        state.last_viewer += 1;
        state.viewer = Some((state.last_viewer, state.mirror.repaint(true).into()));
        self.changed.notify_all();
        Viewer { console: Arc::clone(self), number: state.last_viewer }
    }

    /// Lets a viewer have the rest. If there was none, returns what the screen last showed.
    pub fn finish(&self, status: u8) -> Option<String> {
        let mut state = self.state();
        while self.read(&mut state) {}
        let unseen = state.viewer.is_none().then(|| state.mirror.text());
        state.status = Some(status);
        self.changed.notify_all();
        drop(self.changed.wait_timeout_while(state, LAST_WORDS_TIMEOUT, |state| state.viewer.is_some()));
        unseen
    }

    /// Whether there was anything to read.
    fn read(&self, state: &mut ConsoleState) -> bool {
        let mut buffer = [0; 16 << 10];
        let count = (&self.master).read(&mut buffer).unwrap_or(0);
        let answers = state.mirror.feed(&buffer[..count]);
        match &mut state.viewer {
            Some((_, unsent)) if unsent.len() > MAX_UNSENT => {
                *unsent = [INTERRUPT, &state.mirror.repaint(false)].concat().into();
            }
            Some((_, unsent)) => unsent.extend(&buffer[..count]),
            // Some programs do not start until the terminal has told them where the cursor is.
            None => drop((&self.master).write(answers.as_bytes())),
        }
        self.changed.notify_all();
        count > 0
    }

    fn resize(&self, state: &mut ConsoleState, size: WindowSize) {
        state.mirror.resize(size);
        size.apply(self.master.as_fd());
    }

    fn await_master(&self, event: PollFlags, timeout: PollTimeout) -> bool {
        let mut source = [PollFd::new(self.master.as_fd(), event)];
        poll(&mut source, timeout).is_err() || source[0].revents() == Some(event)
    }

    fn state(&self) -> MutexGuard<'_, ConsoleState> {
        lock(&self.state)
    }
}

impl Viewer {
    /// Waits for the next.
    pub fn next_event(&self) -> ViewerEvent {
        let mut state = self.console.state();
        loop {
            let status = state.status;
            match (state.viewer.as_mut().filter(|(number, _)| *number == self.number), status) {
                (None, _) => return ViewerEvent::Detached,
                (Some((_, unsent)), _) if !unsent.is_empty() => return ViewerEvent::Output(std::mem::take(unsent)),
                (_, Some(status)) => return ViewerEvent::Ended(status),
                _ => state = self.console.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }

    /// Keys that the session does not take within a second are dropped, as by a terminal whose buffer is full.
    pub fn type_keys(&self, mut keys: &[u8]) {
        while !keys.is_empty() && self.console.await_master(PollFlags::POLLOUT, 1000u16.into()) {
            keys = &keys[(&self.console.master).write(keys).unwrap_or(0)..];
        }
    }

    pub fn resize(&self, size: WindowSize) {
        self.console.resize(&mut self.console.state(), size);
    }

    pub fn detach(&self) {
        self.console.state().viewer.take_if(|(number, _)| *number == self.number);
        self.console.changed.notify_all();
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        self.detach();
    }
}
