//! Joins this process's standard streams and signals to a command or a terminal in a running session.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::Result;
use net::lock;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp};
use runtime::WindowSize;

use super::connection::line;
use super::protocol::{Data, FromClient, FromSession, TerminalSize};

/// The plain codes again, for the keyboard and the keypad.
const PLAIN_KEYS: &str = "\x1b[=0;1u\x1b[>4;0m\x1b[?1l\x1b>";
/// Leaves the other screen and any region of scrolling, and goes to a new line at the bottom.
const LEAVE_SCREEN: &str = "\x1b[?1049l\x1b[r\x1b[999;1H\r\n";
/// Followed by `h` to enter it, or `l` to leave it.
const OTHER_SCREEN: &[u8] = b"\x1b[?1049";

/// The way to the session, from any thread.
#[derive(Clone)]
pub struct Uplink(Arc<Mutex<UnixStream>>);

/// While this lives, each key goes to the session as it is typed.
pub struct RawMode(Termios);

impl Uplink {
    pub fn new(socket: UnixStream) -> Self {
        Self(Arc::new(Mutex::new(socket)))
    }

    pub fn send(&self, message: &FromClient) -> io::Result<()> {
        lock(&self.0).write_all(&line(message)?)
    }

    /// Sends standard input from a new thread, and then `eof`. `cut` may say after how many bytes of a piece it ends.
    pub fn forward_input(&self, cut: fn(&[u8]) -> Option<usize>) -> io::Result<()> {
        let (uplink, mut input) = (self.clone(), File::from(io::stdin().as_fd().try_clone_to_owned()?));
        let forward = move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = patiently(&mut input, PollFlags::POLLIN, |input| input.read(&mut buffer)) {
                let end = cut(&buffer[..count]);
                uplink.send(&FromClient::Input { data: Data(buffer[..end.unwrap_or(count)].to_vec()) })?;
                if end.is_some() {
                    break;
                }
            }
            uplink.send(&FromClient::Eof {})
        };
        thread::Builder::new().spawn(forward).map(drop)
    }

    /// From a new thread, sends each new size of the window, and calls `on_signal` for each of the other `held` signals.
    pub fn forward_signals(&self, held: SigSet, on_signal: impl Fn(Signal) + Send + 'static) -> io::Result<()> {
        let uplink = self.clone();
        let forward = move || {
            while let Ok(signal) = held.wait() {
                match signal {
                    Signal::SIGWINCH => drop(uplink.send(&FromClient::Resize(window_size()))),
                    signal => on_signal(signal),
                }
            }
        };
        thread::Builder::new().spawn(forward).map(drop)
    }
}

/// Call this before starting a thread. The signals then wait for [`Uplink::forward_signals`].
pub fn hold_signals(has_terminal: bool) -> nix::Result<SigSet> {
    use Signal::*;
    let signals =
        [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2].into_iter().chain(has_terminal.then_some(SIGWINCH));
    let held = SigSet::from_iter(signals);
    held.thread_block().map(|()| held)
}

/// Whether the user's keys are this process's to read.
pub fn has_keyboard() -> bool {
    io::stdin().is_terminal() && tcgetpgrp(io::stdin()).map_or(true, |group| group == getpgrp())
}

pub fn window_size() -> TerminalSize {
    WindowSize::of(io::stdout().as_fd()).into()
}

/// Writes out the output that a message carries, as it is.
pub fn show(message: &FromSession) -> io::Result<()> {
    let (stream, Data(bytes)) = match message {
        FromSession::Stdout { data } => (io::stdout().as_fd().try_clone_to_owned()?, data),
        FromSession::Stderr { data } => (io::stderr().as_fd().try_clone_to_owned()?, data),
        _ => return Ok(()),
    };
    let (mut stream, mut rest) = (File::from(stream), &bytes[..]);
    while !rest.is_empty() {
        rest = &rest[patiently(&mut stream, PollFlags::POLLOUT, |stream| stream.write(rest))?..];
    }
    Ok(())
}

/// Whether the terminal is, once it has shown `message`.
pub fn is_on_other_screen(was: bool, message: &FromSession) -> bool {
    let FromSession::Stdout { data } = message else { return was };
    let last = data.0.windows(OTHER_SCREEN.len() + 1).rfind(|sequence| sequence.starts_with(OTHER_SCREEN));
    last.map_or(was, |sequence| sequence.ends_with(b"h"))
}

/// After a program that could not do it itself. With `leaves_screen`, the cursor may be anywhere.
pub fn reset_terminal(leaves_screen: bool) {
    let leave = if leaves_screen { LEAVE_SCREEN } else { "" };
    // The terminal may have gone.
    let _ = write!(io::stdout(), "{}{PLAIN_KEYS}{leave}", runtime::RESET_TERMINAL).and_then(|()| io::stdout().flush());
}

/// Another program may have left the stream non-blocking.
fn patiently(
    stream: &mut File,
    ready: PollFlags,
    mut attempt: impl FnMut(&mut File) -> io::Result<usize>,
) -> io::Result<usize> {
    loop {
        match attempt(stream) {
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                let _ = poll(&mut [PollFd::new(stream.as_fd(), ready)], PollTimeout::NONE);
            }
            result => return result,
        }
    }
}

impl RawMode {
    pub fn enter() -> Result<Self> {
        let usual = tcgetattr(io::stdin())?;
        let mut raw = usual.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSADRAIN, &raw)?;
        Ok(Self(usual))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only on a terminal that has gone.
        let _ = tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.0);
    }
}
