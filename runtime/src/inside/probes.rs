//! Runs the supervisor's probes: programs that say what a command would do. They read the session's files and
//! obey its settings, so they are as confined as the session is.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use nix::sys::signal::Signal;
use nix::unistd::{Pid, alarm, chdir, dup2_stderr, dup2_stdin, dup2_stdout, setsid};

use super::command::{self, Inherited};
use crate::channel::{Channel, out_of_turn};
use crate::{CommandSpec, Walls, confine, sys};

const TIMEOUT_SECONDS: u32 = 60;

pub struct Probes<'a> {
    /// Until the supervisor closes it.
    pub requests: Option<Channel>,
    pub walls: &'a Walls,
    pub inherited: Inherited,
    /// Where to write each one's status.
    pub running: HashMap<Pid, File>,
}

impl Probes<'_> {
    pub fn start_next(&mut self) {
        match self.requests.as_ref().map(Channel::receive::<CommandSpec>) {
            // If it cannot start, the supervisor sees its pipes close.
            Some(Ok((command, streams))) => drop(self.start(&command, streams)),
            _ => self.requests = None,
        }
    }

    pub fn ended(&mut self, pid: Pid, status: i32) {
        let _ = self.running.remove(&pid).map(|mut pipe| pipe.write_all(&status.to_ne_bytes()));
    }

    fn start(&mut self, command: &CommandSpec, streams: Vec<OwnedFd>) -> io::Result<()> {
        let [input, output, status] = <[_; 3]>::try_from(streams).map_err(|_| out_of_turn())?;
        let prepare = || -> Result<(), Box<dyn std::error::Error>> {
            setsid()?;
            dup2_stdin(&input).and_then(|()| dup2_stdout(&output))?;
            dup2_stderr(File::options().write(true).open("/dev/null")?)?;
            chdir(&command.directory)?;
            command::limit_processes(self.walls)?;
            confine::read_only(self.walls)?;
            sys::process::stop_ignoring(Signal::SIGALRM)?;
            alarm::set(TIMEOUT_SECONDS);
            Ok(self.inherited.restore()?)
        };
        let pid = sys::process::fork_from_init(|| {
            if prepare().is_ok() {
                command::exec(command);
            }
            // No status that the program itself could give.
            let _ = nix::sys::signal::kill(nix::unistd::getpid(), Signal::SIGKILL);
        })?;
        self.running.insert(pid, status.into());
        Ok(())
    }
}
