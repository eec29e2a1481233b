//! The everyday commands work, and all that a session has made goes with it.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::host::Host;
use crate::support::{Finish, Live, Machine, Terminal, binary, wait_until};

on_each_engine!(
    run_exec_logs_and_cp_work_and_leave_nothing,
    a_container_has_a_terminal_and_hears_ctrl_c,
    a_named_volume_lasts_and_only_its_own_session_may_delete_it,
    a_health_check_runs_and_a_stop_gives_time,
    a_killed_session_leaves_no_container,
    the_sessions_limits_cover_its_containers,
);

fn run_exec_logs_and_cp_work_and_leave_nothing(host: &Host) {
    let script = "docker version >/dev/null; docker info >/dev/null
        echo piped | docker run --rm -i -e OWN=set -w /tmp plain sh -c 'cat; echo $OWN $PWD $$'
        docker run --rm plain sh -c 'exit 7' || echo status $?; docker run --rm plain absent 2>/dev/null || echo status $?
        docker run -d --name web --label role=web -v /anonymous plain sh -c 'echo logged; exec sleep 600' >/dev/null
        echo sent >note; tar c --owner 0 --group 0 note | docker cp -q - web:/; docker exec web sh -c 'tr a-z A-Z </note >/back'; docker cp -q web:/back .; cat back
        echo typed | docker exec -i web cat; docker exec web false || echo status $?; docker logs web
        docker ps --filter label=role=web --format '{{.Names}} {{.Image}}'; docker ps -q --filter label=role=other
        docker inspect web --format '{{.Name}} {{.Path}} {{.State.Running}} {{.Config.Labels.role}}'
        docker restart -t 0 web; docker rename web site; docker exec site hostname -i | cut -d. -f1-3; docker stop -t 0 site; docker wait site
        docker start site; docker run --name site plain true 2>&1 | grep -c 'already in use'";
    let expected = "piped\nset /tmp 1\nstatus 7\nstatus 127\nSENT\ntyped\nstatus 1\nlogged\nweb plain\n/web sh true web\n\
        web\n172.28.0\nsite\n137\nsite\n1\n";
    assert_eq!(host.inside(script).succeeds().stdout, expected);
    host.assert_no_container();
    assert_eq!(host.as_user("volume ls -q"), "");
    host.stockade(&["log"]).finish().says("docker-api POST /containers/create web plain sh -c");
}

fn a_container_has_a_terminal_and_hears_ctrl_c(host: &Host) {
    let mut lent = host.machine.command("env");
    let variables = Vec::from_iter(
        host.engine
            .lend(&mut lent)
            .get_envs()
            .map(|(name, value)| format!("{}={}", name.display(), value.unwrap().display())),
    );
    let script = "trap 'echo interrupted; exit 3' INT; tty; read line; echo got-$line; while :; do sleep 0.1; done";
    let (binary, mount) = (binary().display().to_string(), format!("{}:/work", host.machine.workspace.display()));
    let command = [
        &binary, "run", "-p", "docker", "--", "docker", "run", "--rm", "-it", "-v", &mount, "plain", "sh", "-c", script,
    ];
    let mut terminal = Terminal::start(
        &host.machine,
        &Vec::from_iter(["env"].into_iter().chain(variables.iter().map(String::as_str)).chain(command)),
    );
    terminal.shows("/dev/pts/");
    terminal.press("keys\r");
    terminal.shows("got-keys");
    terminal.press("\x03");
    terminal.shows("interrupted");
    assert_eq!(terminal.status(), Some(3));
}

fn a_named_volume_lasts_and_only_its_own_session_may_delete_it(host: &Host) {
    let read = "docker run --rm -v data:/data plain cat /data/row";
    host.inside("docker run --rm -v data:/data plain sh -c 'echo kept >/data/row'; docker volume create brief; docker volume rm brief").succeeds();
    host.inside("docker volume rm data").fails("rule delete-data");
    host.inside(&format!("docker volume prune -af; docker system prune -f --volumes; {read}")).succeeds().says("kept");

    let first = Live::start(&mut host.session(&[], &format!("{read} >/dev/null; echo ready; read go")));
    host.inside(read).fails("No such file");
    first.resume().succeeds();
    host.session(&[], "docker volume ls -q")
        .current_dir(host.machine.folder("../other"))
        .finish()
        .succeeds()
        .never_says("data");

    let remove = || host.under("review.ask = ['delete-data']", "docker volume rm data");
    remove().fails("is pending");
    host.machine.review_latest("approve").succeeds();
    remove().succeeds();
    host.inside(read).fails("No such file");
}

fn a_health_check_runs_and_a_stop_gives_time(host: &Host) {
    let script = "docker run -d --name db --health-cmd 'test -e /ready' --health-interval 1s --health-retries 60 plain \
            sh -c 'trap \"sleep 0.5; echo saved; exit 0\" TERM; touch /ready; while :; do sleep 0.1; done' >/dev/null
        health() { docker inspect -f '{{.State.Health.Status}}' db; }
        for try in $(seq 200); do [ $(health) != healthy ] || break; sleep 0.1; done; health; docker stop db; docker logs db";
    assert_eq!(host.inside(script).succeeds().stdout, "healthy\ndb\nsaved\n");
}

fn a_killed_session_leaves_no_container(host: &Host) {
    let start = || {
        Live::start(
            &mut host.session(&[], "docker run -d --restart always plain sleep 600 >/dev/null; echo ready; read go"),
        )
    };
    let session = start();
    assert!(host.engine.containers(&host.machine) > 0);
    session.signal(Signal::SIGKILL);
    host.engine.await_no_container(&host.machine);

    let session = start();
    let children = std::fs::read_dir(format!("/proc/{}/task", session.id())).unwrap();
    let children =
        String::from_iter(children.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("children")).ok()));
    let is_janitor =
        |id: &&str| std::fs::read_to_string(format!("/proc/{id}/cmdline")).is_ok_and(|line| line.contains("janitor"));
    kill(Pid::from_raw(children.split_whitespace().find(is_janitor).unwrap().parse().unwrap()), Signal::SIGKILL)
        .unwrap();
    session.signal(Signal::SIGKILL);
    session.finish();
    assert!(host.engine.containers(&host.machine) > 0);
    host.inside("true").succeeds();
    host.assert_no_container();
}

fn the_sessions_limits_cover_its_containers(host: &Host) {
    let hold = |megabytes| {
        format!(
            "docker run --rm plain sh -c 'held=$(head -c {megabytes}000000 /dev/zero | tr \"\\0\" x); sleep 2; echo ${{#held}}'"
        )
    };
    host.under("limits.memory = '150MiB'", &hold(1)).succeeds();
    host.under("limits.memory = '150MiB'", &hold(200)).exits(137).says("`memory` under [limits]");
    let fork = "docker run --rm plain sh -ec 'for n in $(seq 150); do sleep 60 & done; sleep 60'";
    host.under("limits.processes = 100", fork).fails_with_one_of(&["`processes` under [limits]", "can't fork"]);
    host.assert_no_container();
}

/// Rootless podman can pause a container only with cgroups of the user's own.
#[test]
#[ignore = "only root can start the daemon"]
fn a_pause_holds_the_containers_too() {
    let host = Host::with(crate::engine::Engine::docker);
    let session = Live::start(
        &mut host.session(&[], "docker run -d --name idle plain sleep 600 >/dev/null; echo ready; read go"),
    );
    for (task, count) in [("pause", 1), ("resume", 0)] {
        host.stockade(&[task]).finish().succeeds();
        wait_until(task, || host.as_user("ps -q --filter status=paused").lines().count() == count);
    }
    session.resume().succeeds();
}

#[test]
fn with_no_engine_the_client_is_told_what_to_do() {
    let machine = Machine::new();
    machine.outside("mkdir ../bin; ln -s $(which docker sh) ../bin");
    let attempt = |flags: &[&str], variables: &[(&str, String)]| {
        machine.session(flags, "docker ps").envs(variables.to_vec()).finish()
    };
    let no_podman = [("STOCKADE_ENGINE", "podman".into()), ("PATH", machine.home.join("bin").display().to_string())];
    attempt(&["-p", "docker"], &no_podman).fails("this machine has no engine").says("install podman");
    let stopped = [("DOCKER_HOST", format!("unix://{}/stopped.sock", machine.home.display()))];
    attempt(&["-p", "docker"], &stopped).fails("cannot reach the engine").says("Start it");
    attempt(&["-p", "docker"], &[("DOCKER_HOST", "ssh://far.test".into())]).fails("not on a Unix socket");
    attempt(&[], &[]).fails("`-p docker`");
    for mode in [&["--isolation", "landlock"][..], &["--no-watch"]] {
        attempt(&[&["-p", "docker"], mode].concat(), &stopped).exits(125).says("cannot give a session containers");
    }
}
