//! A session that waits half-way, so that the host can act while it runs.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdout, Command, Output, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Run;

pub struct Live {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Live {
    /// Returns once the script has printed `ready`. It can then wait with `read go`.
    pub fn start(session: &mut Command) -> Self {
        let mut child = session.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }.until_ready()
    }

    fn until_ready(mut self) -> Self {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n", "{:#?}", self.resume());
        self
    }

    /// Until it prints `ready` again.
    pub fn resume_until_ready(mut self) -> Self {
        self.child.stdin.as_mut().unwrap().write_all(b"go\n").unwrap();
        self.until_ready()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().try_into().unwrap()), signal).unwrap();
    }

    pub fn dumped_core(mut self) -> bool {
        self.child.wait().unwrap().core_dumped()
    }

    pub fn resume(mut self) -> Run {
        // The script may have ended already, which its status will show.
        let _ = self.child.stdin.take().unwrap().write_all(b"go\n");
        self.finish()
    }

    pub fn finish(mut self) -> Run {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        self.stdout.read_to_end(&mut stdout).unwrap();
        self.child.stderr.take().unwrap().read_to_end(&mut stderr).unwrap();
        Output { status: self.child.wait().unwrap(), stdout, stderr }.into()
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
