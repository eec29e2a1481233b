//! A session in the background, and the commands that act on it.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::{Finish, Machine, Run};

/// It is stopped when this is dropped, and also if the test's process dies.
pub struct Detached<'a> {
    machine: &'a Machine,
    pub id: String,
    pub socket: PathBuf,
}

impl<'a> Detached<'a> {
    /// `stockade run --detach ARGUMENTS`. With no command among them, the session is idle.
    #[track_caller]
    pub fn start(machine: &'a Machine, arguments: &[&str]) -> Self {
        Self::of(
            machine,
            machine.stockade(&Self::flags().iter().map(String::as_str).collect::<Vec<_>>()).args(arguments),
        )
    }

    /// For a command that has [`Self::flags`].
    #[track_caller]
    pub fn of(machine: &'a Machine, command: &mut Command) -> Self {
        let session = command.finish().succeeds().json_lines().remove(0);
        let text = |name: &str| session[name].as_str().unwrap().to_owned();
        Self { machine, id: text("session"), socket: text("socket").into() }
    }

    pub fn flags() -> [String; 4] {
        ["run".into(), "--detach".into(), "--json".into(), format!("--end-with={}", std::process::id())]
    }

    /// `stockade COMMAND SESSION ARGUMENTS`.
    pub fn command(&self, command: &str, arguments: &[&str]) -> Command {
        self.machine.stockade(&[&[command, &self.id], arguments].concat())
    }

    pub fn call(&self, command: &str, arguments: &[&str]) -> Run {
        self.command(command, arguments).finish()
    }

    /// `stockade exec SESSION -- sh -ec SCRIPT`.
    pub fn script(&self, script: &str) -> Command {
        self.command("exec", &["--", "sh", "-ec", script])
    }

    pub fn exec(&self, script: &str) -> Run {
        self.script(script).finish()
    }

    /// Those of one event, so far.
    pub fn records(&self, event: &str) -> Vec<Value> {
        let records = self.call("log", &["--json"]).succeeds().json_lines();
        records.into_iter().filter(|record| record["event"] == event).collect()
    }
}

impl Drop for Detached<'_> {
    fn drop(&mut self) {
        // The test may have ended it.
        let _ = self.command("stop", &[]).output();
    }
}
