//! Keys that a program of the host prints.

use crate::scene::{GET, Scene, searched};
use crate::support::{Finish, reply};

const KEY: &str = "fake-managed-key";

fn with_command(command: &str) -> Scene {
    let scene =
        Scene::new(&format!("kind = 'static'\nplaceholder = 'KEY'\nfrom.command = {command}"), |_, _| reply(500, ""));
    scene.books().valid.push(KEY.into());
    scene.books().secrets.push(KEY.into());
    scene.machine.write("../store", KEY);
    scene
}

fn install(scene: &Scene, path: &str) {
    scene.machine.write(path, "#!/bin/sh\necho \"$PWD $*\" >> ~/ran; cat ~/store");
    scene.machine.outside(&format!("chmod +x {path}"));
}

#[test]
fn a_password_manager_runs_once_on_the_host_and_never_for_a_check() {
    let scene = with_command("['./bin/manager', 'show', 'api; key']");
    install(&scene, "../bin/manager");
    scene.stockade(&["profile", "check"]).succeeds();
    scene.stockade(&["explain", "--url", "https://api.test/"]).succeeds();
    assert!(!scene.machine.has("../ran"));
    scene
        .works_and_leaks_nothing(&format!("{GET}; {GET}; git ls-remote https://api.test/r.git"))
        .says("refs/heads/main");
    assert_eq!(scene.machine.read("../ran"), "/ show api; key\n");
}

#[test]
fn a_command_that_fails_or_floods_stops_the_start_and_is_not_quoted() {
    for (command, reason) in [
        ("['sh', '-c', 'cat ~/store; exit 3']", "exit status: 3"),
        ("['true']", "missing or empty"),
        ("['yes']", "1 MiB"),
        ("['sh', '-c', 'cat ~/store; echo; echo user: me']", "more than one line"),
        ("['no-such-manager']", "not installed"),
        ("['pass show api']", "with no shell"),
    ] {
        let scene = with_command(command);
        scene.run("touch ran").exits(125).says(reason).never_says(KEY);
        assert!(!scene.machine.has("ran"));
    }
}

#[test]
fn a_program_that_a_session_could_have_written_does_not_run() {
    for command in ["['./project/manager']", "['sh', './project/manager']", "['manager']"] {
        let scene = with_command(command);
        install(&scene, "manager");
        let path = format!("{}:/usr/bin:/bin", scene.machine.workspace.display());
        scene.session("true").env("PATH", path).finish().exits(125).says("manager");
        assert!(!scene.machine.has("../ran"));
    }
}

#[test]
fn a_repository_s_own_helper_runs_only_while_it_is_as_it_was_trusted() {
    let scene = with_command("['./manager']");
    let machine = &scene.machine;
    machine.write("stockade.toml", machine.read("../profile.toml").replace("ca.pem", "../ca.pem"));
    install(&scene, "manager");
    machine.inside(&[], "true").succeeds().says("is not trusted");
    machine.stockade(&["trust"]).finish().succeeds().says("On the host, unconfined, it runs: /");
    assert!(!machine.has("../ran"));

    scene.leaks_nothing_in(&mut machine.session(&[], &searched("curl -fsS https://api.test/; ! echo >> manager")));
    machine.outside("echo >> manager; rm ../ran");
    machine.inside(&[], "true").succeeds().says("manager has changed");
    machine.inside(&["-p", "stockade.toml"], "true").exits(125).says("a session could have written");
    assert!(!machine.has("../ran"));
}

#[test]
fn a_variable_that_repeats_a_key_stays_outside() {
    let scene = with_command("['sh', '-c', 'cat ~/store']\n[env]\npass = ['COPY', 'OTHER']");
    let mut session = scene.session(&searched(GET));
    scene.leaks_nothing_in(session.env("COPY", format!("Bearer {KEY}")).env("OTHER", "kept")).says("OTHER=kept");
}
