//! `stockade exec`: a further command is one of the session's own. `tests/walls_through_exec` checks its walls.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use nix::sys::signal::Signal;

use crate::support::{Detached, Finish, Live, Machine, Server, reply, wait_until};

const MODES: [&[&str]; 3] = [&[], &["--isolation", "landlock"], &["--no-watch"]];

#[test]
fn it_exits_as_run_does_in_each_mode() {
    let machine = Machine::new();
    machine.write("plain", "");
    for mode in MODES {
        let session = Detached::start(&machine, mode);
        for (script, status) in [("true", 0), ("exit 42", 42), ("kill -KILL $$", 137), ("kill -40 $$", 168)] {
            session.exec(script).exits(status);
        }
        session.call("exec", &["--", "./plain"]).exits(126).says("cannot be run");
        session.call("exec", &["--", "no-such-program"]).exits(127).says("not found");
    }
}

#[test]
fn it_has_its_own_streams_and_they_carry_any_bytes() {
    let machine = Machine::new();
    let session = Detached::start(&machine, &[]);
    let run = session.exec("echo out; echo error >/dev/stderr; cat").succeeds();
    assert_eq!((run.stdout.as_str(), run.stderr.as_str()), ("out\n", "error\n"));

    let mut random = fastrand::Rng::with_seed(7);
    let bytes: Vec<u8> = (0..3 << 20).map(|_| random.u8(..)).collect();
    let input = std::fs::File::open(machine.write("../input", &bytes)).unwrap();
    assert!(session.script("cat").stdin(input).output().unwrap().stdout == bytes);

    let word = OsStr::from_bytes(b"caf\xe9\n");
    assert_eq!(session.command("exec", &["--", "printf", "%s"]).arg(word).output().unwrap().stdout, word.as_bytes());
}

#[test]
fn in_a_shell_it_keeps_the_order_of_joined_streams_and_ends_at_a_closed_pipe() {
    let machine = Machine::new();
    let session = Detached::start(&machine, &[]);
    let shell = |script| machine.command("sh").args(["-ec", script]).arg(crate::support::binary()).finish().succeeds();
    let joined = shell(r#""$0" exec -- sh -c 'for i in 1 2 3; do echo o$i; echo e$i >&2; done' 2>&1 | xargs"#);
    assert_eq!(joined.stdout, "o1 e1 o2 e2 o3 e3\n");
    shell(r#"("$0" exec -- yes || echo $? >&2) | head -1"#).says("141");
    wait_until("the writer is gone", || session.exec("! grep -qx yes /proc/[0-9]*/comm").status == Some(0));
}

#[test]
fn it_starts_in_the_callers_folder_if_that_is_in_the_workspace() {
    let machine = Machine::new();
    machine.outside("git init -q");
    let (session, below) = (Detached::start(&machine, &[]), machine.folder("a/b"));
    session
        .script("pwd; echo $PWD")
        .current_dir(&below)
        .finish()
        .succeeds()
        .says(&format!("{0}\n{0}\n", below.display()));
    let elsewhere = session.script("pwd").current_dir(machine.folder("../other")).finish().succeeds();
    assert_eq!(elsewhere.stdout.trim(), machine.workspace.to_str().unwrap());
}

#[test]
fn commands_share_files_sockets_ports_and_signals() {
    let machine = Machine::new();
    let server = "import os, socket, time
unix = socket.socket(socket.AF_UNIX); unix.bind('/tmp/own.sock'); unix.listen()
port = socket.create_server(('127.0.0.1', 8123))
open('/tmp/pid', 'w').write(str(os.getpid())); print('ready', flush=True); time.sleep(300)";
    let first = Live::start(&mut machine.stockade(&["run", "--", "python3", "-c", server]));
    let client = "import socket
socket.socket(socket.AF_UNIX).connect('/tmp/own.sock'); socket.create_connection(('127.0.0.1', 8123))";
    machine.stockade(&["exec", "--", "python3", "-c", client]).finish().succeeds();
    machine.stockade(&["exec", "--", "sh", "-c", "ls /proc/$(cat /tmp/pid)/fd"]).finish().succeeds();
    machine.stockade(&["exec", "--", "sh", "-c", "kill -USR1 $(cat /tmp/pid)"]).finish();
    first.finish().exits(128 + Signal::SIGUSR1 as i32);
}

#[test]
fn it_has_the_sessions_rules_hosts_log_and_journal() {
    let (machine, server) = (Machine::new(), Server::start(None, |_| async { reply(200, "served") }));
    let profile =
        format!("commands = [{{ match = 'id', verdict = 'deny' }}]\nhosts.'api.test'.address = '{}'", server.address);
    machine.write("../rules.toml", profile);
    machine.write("kept", "before\n");
    let session = Detached::start(&machine, &["-p", "../rules.toml", "--name", "work"]);
    session.exec("curl -fsS http://api.test/; echo after > kept").succeeds().says("served");
    session.exec("curl -fs http://other.test/").fails("other.test");
    session.call("exec", &["--", "id"]).exits(126).says("denied-command");
    session.call("stop", &[]).succeeds();

    assert!(machine.verdicts().contains(&"deny unlisted-host".into()));
    let calls = session.records("control");
    assert_eq!(calls.iter().map(|record| &record["call"]).collect::<Vec<_>>(), ["exec", "exec", "exec", "stop"]);
    assert_eq!((&calls[2]["detail"], &calls[2]["by"]["program"]), (&"id".into(), &"stockade".into()));
    machine.stockade(&["verify", "work"]).finish().succeeds();
    machine.stockade(&["undo", "work"]).finish().succeeds();
    assert_eq!(machine.read("kept"), "before\n");
}

#[test]
fn a_secret_in_its_arguments_is_masked_in_the_log() {
    let machine = Machine::new();
    let session = Detached::start(&machine, &[]);
    session.call("exec", &["--", "echo", "--password", "fake-hunter2"]).succeeds().says("fake-hunter2");
    session.call("log", &["--json"]).says("echo --password").never_says("fake-hunter2");
}

#[test]
fn many_run_at_once() {
    let machine = Machine::new();
    let session = Detached::start(&machine, &[]);
    let start = |number| Live::start(&mut session.script(&format!("echo ready; read go; echo {number}")));
    let all: Vec<_> = (0..40).map(start).collect();
    for (number, command) in all.into_iter().enumerate().rev() {
        assert_eq!(command.resume().succeeds().stdout, format!("{number}\n"));
    }
}

#[test]
fn signals_reach_it_and_the_clients_death_ends_all_that_it_started() {
    let machine = Machine::new();
    let session = Detached::start(&machine, &[]);
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        let command =
            Live::start(&mut session.script(&format!("trap 'exit 7' {}; echo ready; sleep 60 & wait", signal as i32)));
        command.signal(signal);
        command.finish().exits(7);
    }
    // `timeout` starts a process group of its own.
    let command = Live::start(&mut session.script("timeout 300 flock lock sh -c 'echo ready; exec sleep 300'; true"));
    session.exec("flock -n lock true").exits(1);
    command.signal(Signal::SIGKILL);
    wait_until("the lock is free", || session.exec("flock -n lock true").status == Some(0));
}

#[test]
fn what_it_leaves_in_the_background_runs_on_and_may_still_print() {
    let machine = Machine::new();
    let session = Detached::start(&machine, &[]);
    let server = "(until [ -e go ]; do sleep 0.02; done; head -c 1000000 /dev/zero; touch survived) & echo started";
    session.script(server).stdin(Stdio::null()).finish().succeeds().says("started");
    machine.write("go", "");
    wait_until("it has gone on", || machine.has("survived"));
}

#[test]
fn it_still_works_after_a_command_has_killed_or_stopped_every_other() {
    let machine = Machine::new();
    let session = Detached::start(&machine, &[]);
    session.exec("kill -TERM -1; kill -STOP -1").succeeds();
    session.exec("kill -KILL -1");
    wait_until("a command runs again", || session.exec("touch made").status == Some(0));
    session.exec("touch .envrc").fails("not permitted");
    session.exec("touch /usr/made").fails("Read-only");
}

#[test]
fn it_counts_towards_the_limit_on_processes() {
    let machine = Machine::new();
    machine.write("../few.toml", "limits.processes = 2");
    let session = Detached::start(&machine, &["-p", "../few.toml"]);
    let waiting = [(); 2].map(|()| Live::start(&mut session.script("echo ready; read go")));
    session.exec("true").exits(126).says("too many processes");
    for command in waiting {
        command.resume().succeeds();
    }
    session.exec("true").succeeds();
}
