//! Statuses, signals, and the end of every process.

use std::fs::File;

use nix::sys::signal::Signal;

use crate::support::{Finish, Live, Machine, wait_until};

#[test]
fn the_commands_status_is_passed_on() {
    let machine = Machine::new();
    for (script, status) in [("true", 0), ("exit 42", 42), ("kill -KILL $$", 137), ("kill -40 $$", 168)] {
        machine.inside(&[], script).exits(status);
    }
}

#[test]
fn a_command_that_cannot_start_gives_126_or_127() {
    let machine = Machine::new();
    machine.write("plain", "");
    machine.stockade(&["run", "--", "./plain"]).finish().exits(126).says("cannot be run");
    machine.stockade(&["run", "--", "no-such-program"]).finish().exits(127).says("not found");
}

#[test]
fn signals_reach_the_command() {
    let machine = Machine::new();
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        let script = format!("trap 'exit 7' {}; echo ready; sleep 60 & wait", signal as i32);
        let session = Live::start(&mut machine.session(&[], &script));
        session.signal(signal);
        session.finish().exits(7);
    }
}

#[test]
fn a_closed_pipe_ends_a_writer_as_usual() {
    Machine::new().inside(&[], "(yes || echo $? >&2) | head -1").succeeds().says("141");
}

/// The lock is held for as long as the detached child lives.
const DETACH: &str = "exec 9>lock; flock 9; setsid nohup sleep 120 >/dev/null 2>&1 & exec 9>&-; echo ready; read go";

fn child_lives(machine: &Machine) -> bool {
    File::open(machine.workspace.join("lock")).unwrap().try_lock().is_err()
}

#[test]
fn every_child_ends_with_the_session() {
    let machine = Machine::new();
    let session = Live::start(&mut machine.session(&[], DETACH));
    assert!(child_lives(&machine));
    session.resume().succeeds();
    assert!(!child_lives(&machine));
}

#[test]
fn every_child_ends_with_a_killed_supervisor() {
    let machine = Machine::new();
    let session = Live::start(&mut machine.session(&[], DETACH));
    assert!(child_lives(&machine));
    session.signal(Signal::SIGKILL);
    wait_until("the child has ended", || !child_lives(&machine));
}

#[test]
fn the_command_cannot_end_or_stop_init() {
    Machine::new().inside(&[], "test $PPID = 1; kill -KILL 1 || :; kill -STOP 1 || :; exit 9").exits(9);
}
