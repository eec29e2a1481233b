//! `run --detach`: a copy of the process leaves the user's terminal and becomes the supervisor. The original waits to
//! hear that the session is ready, or why it is not.

use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result};
use ledger::SessionLog;
use net::lock;
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};
use runtime::{Console, WindowSize};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::output::{self, framed, say};

pub enum Detached {
    /// In the original: the session as `stockade ps --json` describes it, or the status with which its start failed.
    Caller(Result<Value, u8>),
    Supervisor(Background),
}

pub struct Background {
    /// Only for a session with a command.
    pub console: Option<Arc<Console>>,
    /// The way to the original, and the descriptors that its own caller may be waiting on. Until the session is ready.
    caller: Mutex<Option<(PipeWriter, Vec<OwnedFd>)>>,
    /// Where to leave what nobody has seen.
    last_screen: Mutex<Option<PathBuf>>,
}

#[derive(Serialize, Deserialize)]
struct StartReport {
    notes: Vec<String>,
    outcome: Result<Value, u8>,
}

impl Background {
    /// Call this before any thread exists.
    pub fn fork(has_command: bool) -> Result<Detached> {
        let size = WindowSize::of(io::stderr().as_fd());
        let (from_supervisor, to_caller) = io::pipe()?;
        let Some(inherited) = runtime::fork_into_background().context("cannot start a process in the background")?
        else {
            drop(to_caller);
            let report = serde_json::Deserializer::from_reader(io::BufReader::new(from_supervisor)).into_iter().next();
            let StartReport { notes, outcome } = report
                .and_then(Result::ok)
                .context("the session ended before it was ready\nStart it without --detach to see why.")?;
            notes.iter().for_each(|note| say(note));
            return Ok(Detached::Caller(outcome));
        };
        let console =
            has_command.then(|| Console::open(size)).transpose().context("cannot open a terminal for the session")?;
        if console.is_none() {
            let nothing = File::options().read(true).write(true).open("/dev/null")?;
            dup2_stdin(&nothing).and_then(|()| dup2_stdout(&nothing)).and_then(|()| dup2_stderr(&nothing))?;
        }
        output::keep_notes();
        Ok(Detached::Supervisor(Self {
            console,
            caller: Mutex::new(Some((to_caller, inherited))),
            last_screen: Mutex::default(),
        }))
    }

    pub(crate) fn ready(&self, log: &SessionLog, description: Value) {
        *lock(&self.last_screen) = Some(screen_file(log));
        self.report(Ok(description));
        if self.console.is_none() {
            output::keep_notes();
        }
    }

    /// Call this when Stockade has had its last word.
    pub fn finish(&self, status: u8) {
        let unseen = match &self.console {
            Some(console) => console.finish(status),
            None => Some(output::kept_notes().iter().map(|note| framed(note)).collect()),
        };
        self.report(Err(status));
        if let (Some(path), Some(text)) =
            (lock(&self.last_screen).take(), unseen.filter(|text| !text.trim().is_empty()))
        {
            // There is nowhere left to complain.
            let _ = save(&path, &text);
        }
    }

    fn report(&self, outcome: Result<Value, u8>) {
        if let Some((mut pipe, inherited)) = lock(&self.caller).take() {
            drop(inherited);
            let report = serde_json::to_vec(&StartReport { notes: output::take_notes(), outcome });
            // The session goes on without its caller.
            let _ = pipe.write_all(&report.unwrap_or_default());
        }
    }
}

/// What a detached session showed at its end, if nobody was attached.
pub fn last_screen(log: &SessionLog) -> Option<String> {
    std::fs::read_to_string(screen_file(log)).ok()
}

fn screen_file(log: &SessionLog) -> PathBuf {
    log.path.with_extension("screen")
}

fn save(path: &Path, text: &str) -> io::Result<()> {
    File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(text.as_bytes())
}
