//! When a wall cannot go up, the command does not run.

use crate::support::{Finish, Machine, Run, binary};

/// Runs a session in which `call` fails, as `strace --inject` spells it.
fn with_failing(machine: &Machine, call: &str) -> Run {
    let name = call.split(':').next().unwrap();
    let mut strace = machine.command("strace");
    strace.args(["-f", "-o", "/dev/null", &format!("--trace={name}"), &format!("--inject={call}:error=EPERM")]);
    strace.arg(binary()).args(["run", "--", "touch", "marker"]).finish()
}

#[track_caller]
fn stops_at(step: &str, calls: &[&str]) {
    let machine = Machine::new();
    machine.write(".env", "fake-secret");
    for call in calls {
        println!("failing {call}");
        with_failing(&machine, call).exits(125).says(step);
        assert!(!machine.has("marker"));
    }
}

#[test]
fn a_failure_that_no_step_meets_stops_nothing() {
    let machine = Machine::new();
    with_failing(&machine, "swapon").succeeds();
    assert!(machine.has("marker"));
}

#[test]
fn nothing_runs_without_the_namespaces() {
    stops_at("cannot create the namespaces", &["clone", "unshare", "sethostname"]);
    stops_at("apparmor_parser", &["clone"]);
}

#[test]
fn nothing_runs_without_the_user_mapping() {
    // The supervisor's first write may be to the state folder, so each early one fails in turn.
    let runs = (1..=5).map(|nth| {
        let machine = Machine::new();
        let run = with_failing(&machine, &format!("write:when={nth}")).exits(125);
        assert!(!machine.has("marker"));
        run.stderr
    });
    let messages: String = runs.collect();
    assert!(messages.contains("cannot map the user"), "{messages}");
}

#[test]
fn nothing_runs_without_loopback() {
    stops_at("cannot set up the loopback network", &["bind", "listen"]);
}

#[test]
fn nothing_runs_with_inherited_descriptors() {
    stops_at("cannot close inherited descriptors", &["close_range"]);
}

#[test]
fn nothing_runs_without_the_new_root() {
    stops_at("cannot open", &["open_tree", "mount_setattr"]);
    stops_at("cannot mount", &["mount", "fsopen", "fsmount", "move_mount"]);
    stops_at("cannot enter the new root", &["pivot_root", "umount2"]);
}

#[test]
fn nothing_runs_without_a_fresh_proc() {
    // The root, the copies, /dev/pts and /dev/shm come first.
    stops_at("cannot mount a fresh /proc", &["fsmount:when=5"]);
}

#[test]
fn nothing_runs_without_the_masks() {
    stops_at("cannot mask or seal", &["mknodat"]);
}

#[test]
fn nothing_runs_with_capabilities() {
    stops_at("cannot drop capabilities", &["capset"]);
}

#[test]
fn nothing_runs_without_landlock() {
    stops_at("cannot enforce Landlock", &["landlock_create_ruleset", "landlock_add_rule", "landlock_restrict_self"]);
}

#[test]
fn nothing_runs_without_seccomp() {
    stops_at("cannot install the seccomp filter", &["seccomp"]);
}

#[test]
fn nothing_runs_with_a_grant_that_is_missing() {
    let machine = Machine::new();
    machine.inside(&["--read", "../data"], "touch marker").exits(125).says("does not exist");
    assert!(!machine.has("marker"));
    machine.folder("../data");
    machine.inside(&["--read", "../data"], "touch marker").succeeds();
}

#[test]
fn a_session_inside_another_fails_with_advice() {
    let (machine, binary) = (Machine::new(), binary().display().to_string());
    machine
        .inside(&["--read", &binary], &format!("{binary} run -- touch marker"))
        .exits(125)
        .says("already a Stockade session");
    assert!(!machine.has("marker"));
}
