//! A finished process, and what a test can assert of it.

use std::process::{Command, Output};
use std::time::Duration;

use serde_json::Value;

#[derive(Debug)]
pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub trait Finish {
    fn finish(&mut self) -> Run;
}

impl Finish for Command {
    fn finish(&mut self) -> Run {
        self.output().unwrap_or_else(|error| panic!("cannot start {self:?}: {error}")).into()
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Run {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// The command failed, and not Stockade, and either stream says `why`.
    #[track_caller]
    pub fn fails(self, why: &str) -> Self {
        self.fails_with_one_of(&[why])
    }

    /// Where the reason depends on the kernel, or on the call that was tried.
    #[track_caller]
    pub fn fails_with_one_of(self, reasons: &[&str]) -> Self {
        assert!(!matches!(self.status, None | Some(0 | 125 | 127)), "{self:#?}");
        let is_said = |why: &&str| !why.is_empty() && (self.stdout.contains(why) || self.stderr.contains(why));
        assert!(reasons.iter().any(is_said), "none of {reasons:?} in {self:#?}");
        self
    }

    /// A read-only mount cannot be written, removed, renamed or linked to.
    #[track_caller]
    pub fn fails_at_a_mount(self) -> Self {
        self.fails_with_one_of(&["Read-only file system", "Device or resource busy", "Invalid cross-device link"])
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "{text:?} in {self:#?}");
        self
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// The bound only keeps a broken test from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..3000 {
        if holds() {
            return;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    panic!("gave up waiting until {what}");
}
