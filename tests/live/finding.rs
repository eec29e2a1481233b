//! Names, `stockade ps`, and which session a command means.

use nix::sys::signal::Signal;

use crate::support::{Detached, Finish, Live, Machine, wait_until};

#[test]
fn a_session_is_found_by_its_name_its_id_or_a_part_of_that() {
    let machine = Machine::new();
    let (one, other) = (Detached::start(&machine, &["--name", "one"]), Detached::start(&machine, &[]));
    let exec = |session: &[&str]| {
        machine.stockade(&[&["exec"], session, &["--", "printenv", "STOCKADE_SESSION"]].concat()).finish()
    };
    exec(&["one"]).succeeds().says(&one.id);
    exec(&[&other.id]).succeeds().says(&other.id);
    exec(&[&other.id[other.id.len() - 6..]]).succeeds().says(&other.id);
    exec(&[]).exits(125).says("2 sessions are running in this workspace").says("- one  (no command)").says(&other.id);
    exec(&["2"]).exits(125).says("2 sessions match \"2\"");
    exec(&["absent"]).exits(125).says("there is no session \"absent\"");
    exec(&[""]).exits(125).says("there is no session");

    one.call("stop", &[]).succeeds();
    exec(&["one"]).exits(125).says(&format!("the session {} has ended, with status 0", one.id));
    exec(&[]).succeeds().says(&other.id);
    other.call("stop", &[]).succeeds();
    exec(&[]).exits(125).says("no session is running in");
}

#[test]
fn ps_lists_this_workspaces_sessions_and_with_all_every_one() {
    let machine = Machine::new();
    let ps = |flags: &[&str]| machine.stockade(&[&["ps"], flags].concat()).finish().succeeds();
    ps(&[]).says("no session is running");
    let here = Detached::start(&machine, &["--name", "here", "--", "sleep", "300"]);
    let flags = Detached::flags();
    let mut elsewhere = machine.stockade(&flags.each_ref().map(String::as_str));
    let elsewhere = Detached::of(&machine, elsewhere.current_dir(machine.folder("../other")));
    ps(&[]).says(&format!("{}  here  running  sleep 300", here.id)).never_says(&elsewhere.id);
    ps(&["--all"]).says(&here.id).says(&elsewhere.id);
    here.call("pause", &[]).succeeds();
    let listed = ps(&["--json", "here"]).json_lines();
    assert_eq!((&listed[0]["state"], listed[0]["socket"].as_str()), (&"paused".into(), here.socket.to_str()));
}

#[test]
fn a_name_is_used_once_at_a_time() {
    let machine = Machine::new();
    let first = Detached::start(&machine, &["--name", "web"]);
    for detach in [&["--detach"][..], &[]] {
        let second = machine.inside(&[&["--name", "web"], detach].concat(), "touch ran");
        second.exits(125).says(&format!("the name web is in use, by the running session {}", first.id));
    }
    assert!(!machine.has("ran"));
    first.call("stop", &[]).succeeds();
    machine.inside(&["--name", "web"], "touch ran").succeeds();
    machine.stockade(&["log", "web"]).finish().succeeds().says("touch ran");
    for name in ["../web", "", "p-1", "two words", &"n".repeat(65)] {
        machine.inside(&["--name", name], "true").exits(125).says("a name has up to 64 letters");
    }
}

#[test]
fn a_killed_session_is_said_to_be_and_its_socket_and_name_are_freed() {
    let machine = Machine::new();
    let session = Live::start(&mut machine.session(&["--name", "web"], "echo ready; read go"));
    session.signal(Signal::SIGKILL);
    session.finish();
    machine.stockade(&["exec", "web", "--", "true"]).finish().exits(125).says("left a stale socket");
    assert_eq!(machine.state.join("live").read_dir().unwrap().count(), 0);
    machine.stockade(&["stop", "web"]).finish().exits(125).says("was killed");
    machine.inside(&["--name", "web"], "true").succeeds();
}

#[test]
fn a_suspended_session_is_said_to_be() {
    let machine = Machine::new();
    let session = Live::start(&mut machine.session(&[], "echo ready; read go"));
    session.signal(Signal::SIGSTOP);
    let status = format!("/proc/{}/status", session.id());
    wait_until("it has stopped", || std::fs::read_to_string(&status).unwrap().contains("State:\tT"));
    machine.stockade(&["exec", "--", "true"]).finish().exits(125).says("is suspended");
    session.signal(Signal::SIGCONT);
    machine.stockade(&["exec", "--", "true"]).finish().succeeds();
    session.resume().succeeds();
}

#[test]
fn a_state_folder_may_have_a_path_too_long_for_a_socket() {
    let machine = Machine::new();
    let state = machine.home.join("long".repeat(40));
    let stockade = |arguments: &[&str]| machine.stockade(arguments).env("STOCKADE_HOME", &state).finish().succeeds();
    stockade(&Detached::flags().each_ref().map(String::as_str));
    stockade(&["exec", "--", "true"]);
    stockade(&["stop"]);
}
