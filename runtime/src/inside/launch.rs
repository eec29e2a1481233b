//! From init's child to the first command: confinement, the spawner, the order to start, and `exec`.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd};

use nix::unistd::{Pid, chdir, close, getpid, setpgid, tcsetpgrp};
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

/// Init's child, which has yet to get its Landlock rules.
pub struct ForkedChild {
    pid: Pid,
    has_command: bool,
    terminal: Option<Terminal>,
    rules: LandlockRules,
    /// Init never closes it. If init fails, the child would otherwise report that before init has said why.
    completion: ManuallyDrop<PipeWriter>,
    from_child: PipeReader,
    /// The supervisor's end.
    pub spawner_channel: Channel,
}

impl Launch<'_> {
    /// The child drops its capabilities and installs its filter, and then waits for [`ForkedChild::release`].
    pub fn fork_first(
        &self,
        command: Option<&CommandSpec>,
        terminal: Option<Terminal>,
        channel: &Channel,
    ) -> Result<ForkedChild, Error> {
        let (from_child, mut to_init) = io::pipe().during(LaunchStep::Supervise)?;
        let (until_complete, completion) = io::pipe().during(LaunchStep::Supervise)?;
        let (spawn_requests, spawner_channel) = Channel::pair().during(LaunchStep::Supervise)?;
        let rules = LandlockRules::empty(self.walls)?;
        let childs_rules = rules.shared(Some(until_complete)).during(LaunchStep::Landlock)?;
        let own_terminal = terminal.as_ref();
        let inits_end = completion.as_raw_fd();

        // The closure owns the child's ends, so init's copies close as soon as the child exists.
        let child = move || {
            let start = || {
                // So that it does not wait for ever if init is killed.
                close(inits_end).during(LaunchStep::CloseDescriptors)?;
                lead_group(own_terminal)?;
                self.confine(childs_rules, channel)?;
                let spawner = sys::process::fork_sibling(|| spawner::serve(&spawn_requests, self.inherited));
                let spawner = spawner.during(LaunchStep::Supervise)?;
                await_start(channel)?;
                // The watch may hold the calls that follow, and need init meanwhile.
                to_init.write_all(&spawner.as_raw().to_ne_bytes()).during(LaunchStep::Supervise)?;
                let Some(command) = command else { return Ok(None) };
                self.inherited.become_command()?;
                chdir(&command.directory).during_on(LaunchStep::EnterDirectory, &command.directory)?;
                Ok(Some(command::exec(command)))
            };
            if let Some(ended) = start().transpose() {
                // If the supervisor has gone, there is nobody left to tell.
                let _ = channel.send(&ended.map_or_else(InitEvent::Failed, InitEvent::Ended), &[]);
            }
        };
        let pid = sys::process::fork_from_init(child).during(LaunchStep::Supervise)?;
        sys::process::move_to_another_processor(pid).during(LaunchStep::Supervise)?;
        Ok(ForkedChild {
            pid,
            has_command: command.is_some(),
            terminal,
            rules,
            completion: ManuallyDrop::new(completion),
            from_child,
            spawner_channel,
        })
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

impl ForkedChild {
    /// Call this in the finished root. It returns once the child has had the order to start, or has given up. Until then
    /// the main channel is the child's. Returns the finished rules too.
    pub fn release(mut self, walls: &Walls) -> Result<(FirstCommand, LandlockRules), Error> {
        self.rules.allow_command(walls)?;
        debug!("added the Landlock rules");
        // A child that has given up reports its own reason.
        let _ = self.completion.write_all(&[0]);
        // A pipe must reach its end when the command closes it.
        let root = File::open("/").during(LaunchStep::Supervise)?;
        command::replace_streams(&root, [true; 3]).and_then(|()| chdir("/")).during(LaunchStep::Supervise)?;

        let mut spawner = [0; 4];
        let spawner =
            self.from_child.read_exact(&mut spawner).ok().map(|()| Pid::from_raw(i32::from_ne_bytes(spawner)));
        // The end of a child that has given up ends the session, with a command or without.
        let pid = (self.has_command || spawner.is_none()).then_some(self.pid);
        let until_started = spawner.map(|_| self.from_child);
        Ok((FirstCommand { pid, terminal: self.terminal, spawner, until_started }, self.rules))
    }
}

fn await_start(channel: &Channel) -> Result<(), Error> {
    match channel.receive().during(LaunchStep::Supervise)? {
        (Order::Start, _) => Ok(()),
        _ => Err(LaunchStep::Supervise.failed(out_of_turn())),
    }
}

/// A process group of its own, in the terminal's foreground.
fn lead_group(terminal: Option<&Terminal>) -> Result<(), Error> {
    setpgid(Pid::from_raw(0), Pid::from_raw(0)).during(LaunchStep::Supervise)?;
    match terminal.filter(|terminal| terminal.streams.foreground) {
        Some(terminal) => tcsetpgrp(&terminal.device, getpid()).during(LaunchStep::OpenTerminal),
        None => Ok(()),
    }
}
