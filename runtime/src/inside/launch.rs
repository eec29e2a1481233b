//! From init's child to the first command: confinement, the spawner, the order to start, and `exec`.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;

use nix::unistd::{Pid, chdir, getpid, setpgid, tcsetpgrp};
use tracing::debug;

use super::command::{self, Inherited, Terminal};
use super::spawner;
use crate::channel::{Channel, InitEvent, Order, out_of_turn};
use crate::confine::{Confinement, LandlockRules};
use crate::error::During;
use crate::{CommandSpec, Error, LaunchStep, Walls, sys};

/// What every command of a session starts with.
pub struct Launch<'a> {
    pub walls: &'a Walls,
    pub confinement: Confinement,
    pub inherited: Inherited,
}

pub struct FirstCommand {
    /// A session may have none.
    pub pid: Option<Pid>,
    pub terminal: Option<Terminal>,
    pub spawner: Option<Pid>,
    /// Reaches its end once the command has been executed, or has said why not.
    pub until_started: Option<PipeReader>,
}

impl Launch<'_> {
    /// Returns once the child is about to call `exec`, or has given up. Until then `channel` is the child's.
    pub fn start_first(
        &self,
        command: Option<&CommandSpec>,
        terminal: Option<Terminal>,
        channel: &Channel,
        spawn_requests: Channel,
    ) -> Result<FirstCommand, Error> {
        let (mut from_child, mut to_init) = io::pipe().during(LaunchStep::Supervise)?;
        // Init adds the Landlock rules while the child installs its filter.
        let (until_complete, mut completion) = io::pipe().during(LaunchStep::Supervise)?;
        let mut rules = LandlockRules::empty(self.walls)?;
        let childs_rules = rules.shared(until_complete).during(LaunchStep::Landlock)?;
        let own_terminal = terminal.as_ref();

        // The closure owns the child's ends, so init's copies close as soon as the child exists.
        let child = move || {
            let start = || {
                command.map_or(Ok(()), |command| enter(command, own_terminal))?;
                self.confine(childs_rules, channel)?;
                let spawner = sys::process::fork_sibling(|| spawner::serve(&spawn_requests, self.inherited));
                let spawner = spawner.during(LaunchStep::Supervise)?;
                await_start(channel)?;
                command.map_or(Ok(()), |_| self.inherited.become_command())?;
                // The watch may hold the `exec`, and need init meanwhile.
                to_init.write_all(&spawner.as_raw().to_ne_bytes()).during(LaunchStep::Supervise)?;
                Ok((command.map(command::exec), to_init))
            };
            // If the supervisor has gone, there is nobody left to tell.
            let _ = match start() {
                Ok((None, _)) => Ok(()),
                Ok((Some(not_started), _still_open)) => channel.send(&InitEvent::Ended(not_started), &[]),
                Err(error) => channel.send(&InitEvent::Failed(error), &[]),
            };
        };
        let pid = sys::process::fork_from_init(child).during(LaunchStep::Supervise)?;
        rules.allow_command(self.walls)?;
        debug!("added the Landlock rules");
        // A child that has given up reports its own reason.
        let _ = completion.write_all(&[0]);

        let mut spawner = [0; 4];
        let spawner = from_child.read_exact(&mut spawner).ok().map(|()| Pid::from_raw(i32::from_ne_bytes(spawner)));
        // A pipe must reach its end when the command closes it.
        let root = File::open("/").during(LaunchStep::Supervise)?;
        command::replace_streams(&root, [true; 3]).during(LaunchStep::Supervise)?;
        // The end of a child that has given up ends the session, with a command or without.
        let pid = (command.is_some() || spawner.is_none()).then_some(pid);
        Ok(FirstCommand { pid, terminal, spawner, until_started: spawner.map(|_| from_child) })
    }

    /// In a child of init: confines it, and sends the supervisor its seccomp listener.
    /// From here until the order to start, a watched call would wait for ever.
    pub fn confine(&self, rules: LandlockRules, channel: &Channel) -> Result<(), Error> {
        debug!("forked the command");
        command::limit_processes(self.walls).during(LaunchStep::Supervise)?;
        let listener = (self.confinement)(self.walls, rules)?;
        debug!("confined the command");
        let listener: Vec<_> = listener.iter().map(AsFd::as_fd).collect();
        channel.send(&InitEvent::Confined, &listener).during(LaunchStep::Supervise)
    }
}

fn await_start(channel: &Channel) -> Result<(), Error> {
    match channel.receive().during(LaunchStep::Supervise)? {
        (Order::Start, _) => Ok(()),
        _ => Err(LaunchStep::Supervise.failed(out_of_turn())),
    }
}

/// Its own process group, the terminal's foreground, and its folder.
fn enter(command: &CommandSpec, terminal: Option<&Terminal>) -> Result<(), Error> {
    setpgid(Pid::from_raw(0), Pid::from_raw(0)).during(LaunchStep::Supervise)?;
    if let Some(terminal) = terminal.filter(|terminal| terminal.streams.foreground) {
        tcsetpgrp(&terminal.device, getpid()).during(LaunchStep::OpenTerminal)?;
    }
    chdir(&command.directory).during_on(LaunchStep::EnterDirectory, &command.directory)
}
