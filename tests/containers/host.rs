//! A machine with an engine that has the image `plain`.

use std::process::Command;

use crate::engine::Engine;
use crate::support::{Finish, Machine, Run};

/// A server on port 80 that answers with the container's first argument.
pub const SERVE: &str = "plain sh -c 'echo $0 >/index.html; exec httpd -f -h /'";
/// Defines `get URL`, which waits for the server.
pub const GET: &str =
    "get() { for try in $(seq 200); do timeout 5 wget -qO- $1 2>/dev/null && return; sleep 0.1; done; return 1; }";

/// The engine goes first, since its files are in the machine.
pub struct Host {
    pub engine: Engine,
    pub machine: Machine,
}

impl Host {
    pub fn with(start: fn(&Machine) -> Engine) -> Self {
        let machine = Machine::new();
        let engine = start(&machine);
        engine.build(
            &machine,
            "plain",
            "busybox; mkdir -m 1777 tmp; printf 'root:x:0:0::/:/bin/sh\\n' >etc/passwd",
            &[],
        );
        Self { engine, machine }
    }

    pub fn stockade(&self, arguments: &[&str]) -> Command {
        let mut command = self.machine.stockade(arguments);
        self.engine.lend(&mut command);
        command
    }

    pub fn session(&self, flags: &[&str], script: &str) -> Command {
        self.stockade(&[&["run", "-p", "docker"], flags, &["--", "sh", "-ec", script]].concat())
    }

    pub fn inside(&self, script: &str) -> Run {
        self.session(&[], script).finish()
    }

    /// With this profile as well.
    pub fn under(&self, profile: &str, script: &str) -> Run {
        self.machine.write("../own.toml", profile);
        self.session(&["-p", "../own.toml"], script).finish()
    }

    /// The user's own command of the engine, which must succeed. Returns its output.
    pub fn as_user(&self, line: &str) -> String {
        self.engine.command(&self.machine, &Vec::from_iter(line.split(' '))).finish().succeeds().stdout
    }

    #[track_caller]
    pub fn assert_no_container(&self) {
        assert_eq!(self.engine.containers(&self.machine), 0);
    }
}
