//! A session whose one shell runs script after script, so that a test sees what a process from before a change sees.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::support::{Finish, Machine, Run};

const END: &str = "=status=";

pub struct Shell {
    child: Option<Child>,
    output: BufReader<ChildStdout>,
}

impl Shell {
    pub fn start(machine: &Machine, flags: &[&str]) -> Self {
        Self::of(machine.stockade(&[&["run"], flags, &["--", "bash"]].concat()))
    }

    pub fn of(mut session: Command) -> Self {
        let mut child = session.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut shell = Self { output: BufReader::new(child.stdout.take().unwrap()), child: Some(child) };
        shell.run("exec 2>&1").succeeds();
        shell
    }

    pub fn id(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    /// Both of its streams are in `stdout`.
    pub fn run(&mut self, script: &str) -> Run {
        let input = self.child.as_mut().unwrap().stdin.as_mut().unwrap();
        writeln!(input, "{{ {script}\n}} </dev/null; echo \"{END}$?\"").unwrap();
        let mut stdout = String::new();
        while !stdout.contains(END) {
            if self.output.read_line(&mut stdout).unwrap() == 0 {
                panic!("the session has ended: {stdout}{:#?}", self.child.take().unwrap().wait_with_output());
            }
        }
        let (stdout, status) = stdout.split_once(END).unwrap();
        Run { status: status.trim().parse().ok(), stdout: stdout.into(), stderr: String::new() }
    }

    /// With what Stockade itself has said.
    pub fn exit(mut self, status: u8) -> Run {
        let mut child = self.child.take().unwrap();
        writeln!(child.stdin.take().unwrap(), "exit {status}").unwrap();
        Run::from(child.wait_with_output().unwrap()).exits(status.into())
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

pub fn allow(machine: &Machine, flags: &[&str]) -> Run {
    machine.stockade(&["allow"]).args(flags).finish()
}

pub fn revoke(machine: &Machine, flags: &[&str]) -> Run {
    machine.stockade(&["revoke"]).args(flags).finish()
}
