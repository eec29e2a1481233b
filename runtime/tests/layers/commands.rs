//! Further commands in one sandbox. That they have the same walls is shown by running the other checks in one.

use std::fs::File;
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};

use nix::errno::Errno;
use stockade_runtime::{
    CallingProcess, Exec, ExitReason, GateDestination, LaunchStep, Launcher, RunningCommand, SyscallVerdict, Watcher,
};

use crate::probe::{NoGate, shell};
use crate::scene::Scene;

pub fn each_command_has_its_own_streams_watcher_and_status(scene: &Scene) {
    scene.passes_as_supervisor();
}

/// Runs in the supervisor. Returns a command that is still running.
pub fn start_several(launcher: &Launcher) -> RunningCommand {
    let (heard_by_one, programs_of_one) = mpsc::channel();
    let (heard_by_other, programs_of_other) = mpsc::channel();
    // The one goes on only after the other has ended.
    let one = Piped::start(launcher, "read word; /usr/bin/cat shared; echo $word >&2; exit 3", heard_by_one);
    let other = Piped::start(launcher, "echo both >shared; /usr/bin/id; kill -USR1 $$", heard_by_other);
    let (reason, output, errors) = other.finish("");
    assert_eq!(reason, ExitReason::Signalled(libc::SIGUSR1));
    assert_eq!((output.as_str(), errors.as_str()), ("", "no id for this one\n"));
    assert_eq!(one.finish("typed\n"), (ExitReason::Exited(3), "both\n".into(), "typed\n".into()));
    assert_eq!(Vec::from_iter(programs_of_one.try_iter()), ["/usr/bin/sh", "/usr/bin/cat"].map(PathBuf::from));
    assert_eq!(Vec::from_iter(programs_of_other.try_iter()), ["/usr/bin/sh", "/usr/bin/id"].map(PathBuf::from));

    let (input, output) = io::pipe().unwrap();
    let streams = [input.as_fd(), output.as_fd(), output.as_fd()];
    let mut absent = shell("");
    absent.program = "/usr/absent".into();
    let reason = launcher.start(&absent, streams, NoGate).unwrap().wait().unwrap();
    assert_eq!(reason, ExitReason::NotStarted { errno: Errno::ENOENT as i32 });

    let folder = File::open("/").unwrap();
    let refused = launcher.start(&shell(""), [folder.as_fd(), output.as_fd(), output.as_fd()], NoGate);
    assert_eq!(refused.err().map(|error| error.step), Some(LaunchStep::CheckStreams));
    // It holds both ends of its input, and so would wait for ever.
    launcher.start(&shell("read word"), streams, NoGate).unwrap()
}

struct Piped {
    command: RunningCommand,
    input: io::PipeWriter,
    output: io::PipeReader,
    errors: io::PipeReader,
}

impl Piped {
    fn start(launcher: &Launcher, script: &str, heard: Sender<PathBuf>) -> Self {
        let [(its_input, input), (output, its_output), (errors, its_errors)] = [(); 3].map(|()| io::pipe().unwrap());
        let streams = [its_input.as_fd(), its_output.as_fd(), its_errors.as_fd()];
        Self { command: launcher.start(&shell(script), streams, Recorder(heard)).unwrap(), input, output, errors }
    }

    /// With the first line of its errors.
    fn finish(mut self, typed: &str) -> (ExitReason, String, String) {
        self.input.write_all(typed.as_bytes()).unwrap();
        let output = io::read_to_string(self.output).unwrap();
        let errors = io::read_to_string(self.errors).unwrap();
        (self.command.wait().unwrap(), output, errors.split_inclusive('\n').take(1).collect())
    }
}

/// Passes on the name of each program, and refuses `id`.
struct Recorder(Sender<PathBuf>);

impl Watcher for Recorder {
    fn connected(&self, _: TcpStream, destination: GateDestination) {
        panic!("no command dials {destination:?}");
    }

    fn runs(&self, exec: Exec, _: &CallingProcess) -> SyscallVerdict {
        let is_refused = exec.program.ends_with("id");
        self.0.send(exec.program).unwrap();
        if is_refused { SyscallVerdict::Refuse(Some("no id for this one\n".into())) } else { SyscallVerdict::Allow }
    }

    fn warn(&self, message: &str) {
        panic!("{message}");
    }
}
