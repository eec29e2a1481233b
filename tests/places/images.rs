//! What is particular to `--image`: the image's own settings, the engine's faults, and covers that cannot be put back.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;

use crate::engine::Engine;
use crate::site::Site;
use crate::support::{Finish, Live, Machine, binary};

fn busybox() -> (Machine, Engine) {
    let machine = Machine::new();
    let engine = Engine::podman(&machine);
    engine.build(&machine, "plain", "busybox", &[]);
    (machine, engine)
}

#[test]
fn an_image_with_one_static_program_and_no_library_runs_its_own_command() {
    let machine = Machine::new();
    let engine = Engine::podman(&machine);
    let settings = [r#"ENTRYPOINT ["./busybox", "echo"]"#, r#"CMD ["its-own"]"#, "WORKDIR /bin"];
    engine.build(&machine, "bare", "cp /bin/busybox bin/", &settings);
    let run = |arguments: &[&str]| engine.session(&machine, "bare", arguments).finish();
    assert_eq!(run(&[]).succeeds().stdout, "its-own\n");
    let layers = &machine.records("start")[0]["layers"];
    assert!(layers["isolation"] == "container" && layers["image"].is_string());
    assert_eq!(run(&["--", "given"]).succeeds().stdout, "given\n");
    run(&["--entrypoint", "", "--", "absent"]).exits(127);
    run(&["--entrypoint", ""]).exits(125).says("no command");

    run(&[]).succeeds();
    engine.build(&machine, "bare", "cp /bin/busybox bin/", &[r#"CMD ["/bin/busybox", "echo", "built-anew"]"#]);
    assert_eq!(run(&[]).succeeds().stdout, "built-anew\n");
    engine.command(&machine, &["rmi", "bare"]).finish().succeeds();
    run(&[]).exits(125).says("has no image");
}

/// An ordinary user may have no ids but its own, so only root's run has the image name another.
#[test]
fn the_images_user_and_environment_hold_and_its_files_are_the_users() {
    let machine = Machine::new();
    let (engine, id) = (Engine::podman(&machine), if machine.is_root() { 1234 } else { 0 });
    let root = format!(
        "busybox; echo app:x:{id}:{id}::/srv/app:/bin/sh >etc/passwd; mkdir -pm777 srv/app; echo built-in >srv/app/tool"
    );
    engine.build(&machine, "app", &root, &["USER app", "ENV OWN=image", "ENV PATH=/srv/app:/bin", "ENV CI=image"]);
    machine.write("../profile.toml", "files.provide = { '~/.tool/config' = 'in-home ', '/etc/tool.conf' = 'in-etc' }");
    let script = "echo $(id -u) $USER $HOME $OWN $PATH $CI ${LANG:-none}; cat ~/tool ~/.tool/config /etc/tool.conf; touch made ~/own";
    let mut session = engine.session(&machine, "app", &["-p", "../profile.toml", "--", "sh", "-ec", script]);
    let said = session.env("CI", "host").finish().succeeds().stdout;
    assert_eq!(said, format!("{id} app /srv/app image /srv/app:/bin host none\nbuilt-in\nin-home in-etc"));
    assert_eq!(machine.workspace.join("made").metadata().unwrap().uid(), machine.workspace.metadata().unwrap().uid());
}

#[test]
fn files_move_between_pinned_folders_of_any_name() {
    let (machine, engine) = busybox();
    machine.write("a,\"b\":c=d/deep/.pgpass", "fake-secret");
    machine.write("a,\"b\":c=d/deep/file", "");
    let script = "cd a*; ln deep/file linked; ! (mv deep moved || cat deep/.pgpass || ls /run/stockade/hidden/0 || chmod 700 /run/stockade/hidden)";
    engine.inside(&machine, "plain", script).succeeds().never_says("fake-secret");
}

#[test]
fn the_session_ends_when_the_host_replaces_a_sealed_link() {
    let (machine, engine) = busybox();
    machine.outside("touch one two; ln -s one .envrc");
    let start = |script| Live::start(&mut engine.session(&machine, "plain", &["--", "sh", "-c", script]));
    let session = start("echo ready; read go");
    machine.outside("touch other");
    session.resume().succeeds();
    let session = start("echo ready; sleep 60");
    machine.outside("ln -sf two .envrc");
    session.finish().exits(125).says(".envrc").says("was replaced");
}

#[test]
fn with_no_watch_the_gate_is_a_proxy() {
    let machine = Machine::new();
    let (engine, site) = (Engine::podman(&machine), Site::start(&machine));
    engine.build(&machine, "curl", "add /usr/bin/curl", &[]);
    machine.write("../online.toml", site.profile("ca.pem"));
    let arguments =
        ["--no-watch", "-p", "../online.toml", "--", "curl", "-sS", "https://api.test/", "https://other.test/"];
    engine.session(&machine, "curl", &arguments).finish().succeeds().says("welcome").says("unlisted-host");
}

#[test]
fn what_cannot_work_is_refused_with_its_fix() {
    let (machine, engine) = busybox();
    let refused =
        |image, flags: &[&str]| engine.session(&machine, image, flags).args(["--", "touch", "ran"]).finish().exits(125);
    refused("absent", &[]).says("podman pull absent");
    engine.command(&machine, &["import", "--arch", "riscv64", "../image.tar", "foreign"]).finish().succeeds();
    refused("foreign", &[]).says("linux/riscv64").says("--platform");
    refused("plain", &["--isolation", "landlock"]).says("cannot be used with");
    let socket = machine.home.join("podman.sock");
    let _listener = UnixListener::bind(&socket).unwrap();
    machine.give(&socket);
    refused("plain", &["--write", "../podman.sock"]).says("engine's socket");

    let mut stopped = engine.session(&machine, "plain", &["--engine", "docker", "--", "true"]);
    stopped
        .env("DOCKER_HOST", format!("unix://{}/stopped.sock", machine.home.display()))
        .finish()
        .exits(125)
        .says("Start the engine");
    machine
        .command(binary())
        .args(["run", "--image", "plain"])
        .env("PATH", "/absent")
        .finish()
        .exits(125)
        .says("podman or docker");
    assert!(!machine.has("ran") && engine.containers(&machine) == 0);
    assert_eq!(fs::read_dir(machine.state.join("containers")).unwrap().count(), 0);
    engine.inside(&machine, "plain", "touch ran").succeeds();
}

/// As Yama does, for a process that a daemon has started.
#[test]
#[ignore = "only root can start the daemon"]
fn docker_works_where_the_supervisor_may_not_trace_the_command() {
    let machine = Machine::new();
    let (engine, site) = (Engine::docker(&machine), Site::start(&machine));
    engine.build(&machine, "curl", "busybox; add /usr/bin/curl", &[]);
    machine.write("../online.toml", site.profile("ca.pem"));
    machine.write("draft", "mine");
    let mut strace = machine.command("strace");
    engine
        .lend(&mut strace)
        .args(["-f", "-o", "/dev/null", "--inject=process_vm_readv,pidfd_getfd:error=EPERM"])
        .arg(binary());
    strace.args([
        "run",
        "--image",
        "curl",
        "-p",
        "../online.toml",
        "--",
        "sh",
        "-ec",
        "whoami; curl -fsS https://api.test/; /bin/rm draft",
    ]);
    strace.finish().fails("welcome").says("It destroys");
    engine.session(&machine, "absent", &[]).finish().exits(125).says("docker pull absent");
}
