//! The gate as a process of its own: confined in every mode, and missed in the log if it dies.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::scene::{Fault, RELEASE, Scene};
use crate::support::{Live, wait_until};

/// The gate refuses it, and so shows that it is there.
const READ: &str = "curl -sS -m 20 https://api.test/status";

fn gate_of(session: &Live) -> Option<Pid> {
    let threads = fs::read_dir(format!("/proc/{}/task", session.id())).unwrap().flatten();
    let children: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    let is_gate =
        |id: &&str| fs::read_to_string(format!("/proc/{id}/cmdline")).is_ok_and(|line| line.contains("gate-process"));
    children.split_whitespace().find(is_gate).map(|id| Pid::from_raw(id.parse().unwrap()))
}

#[test]
fn it_starts_at_the_first_connection_and_is_confined_in_every_mode() {
    for (variable, value) in
        [("STOCKADE_ISOLATION", "full"), ("STOCKADE_ISOLATION", "landlock"), ("STOCKADE_NO_WATCH", "1")]
    {
        let scene = Scene::new("");
        let script = format!("echo ready; read go; {READ} >/dev/null; echo ready; read go");
        let session = Live::start(scene.session(&script).env(variable, value));
        assert_eq!(gate_of(&session), None);
        let session = session.resume_until_ready();
        let gate = gate_of(&session).unwrap();
        let status = fs::read_to_string(format!("/proc/{gate}/status")).unwrap();
        for line in ["Seccomp:\t2", "NoNewPrivs:\t1", "CapEff:\t0000000000000000", "CapPrm:\t0000000000000000"] {
            assert!(status.contains(line), "{status}");
        }
        assert!(!status.contains("Uid:\t0\t"), "{status}");
        session.resume().succeeds();
        assert!(!fs::exists(format!("/proc/{gate}")).unwrap());
    }
}

#[test]
fn if_it_dies_the_network_is_refused_and_a_call_in_flight_is_unknown() {
    let scene = Scene::new("");
    let id = scene.approved(RELEASE);
    scene.service().fault = Some(Fault::SilentAfterEffect);
    let script = format!("{RELEASE} & echo ready; read go; {READ} || echo no network; echo still running");
    let session = Live::start(&mut scene.session(&script));
    wait_until("it has taken effect", || scene.effects() == 1);
    scene.service().fault = None;

    kill(gate_of(&session).unwrap(), Signal::SIGKILL).unwrap();
    wait_until("its outcome is unknown", || scene.state(&id) == "unknown");
    assert!(scene.machine.verdicts().iter().any(|verdict| verdict.contains("gate-failed")));
    session.resume().succeeds().says("no network").says("still running").says("the gate failed").says("SIGKILL");
    assert_eq!(scene.server.seen().len(), 1);
    scene.run(READ).succeeds().says("no-route");
}

#[test]
fn its_death_is_on_the_record_even_if_that_ends_the_command() {
    let scene = Scene::new("");
    let holds_a_connection = "exec 3<>/dev/tcp/api.test/443; echo ready; cat <&3";
    for _ in 0..8 {
        let session = Live::start(&mut scene.session(&format!("bash -c '{holds_a_connection}'")));
        kill(gate_of(&session).unwrap(), Signal::SIGKILL).unwrap();
        session.finish().says("the gate has failed");
        assert!(scene.machine.verdicts().iter().any(|verdict| verdict.contains("gate-failed")));
    }
}
