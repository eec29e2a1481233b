//! A session sees only its own, and no option gives a container more than the session has.

use std::os::unix::net::UnixListener;

use crate::host::Host;
use crate::support::{Finish, Machine};

on_each_engine!(
    the_users_own_containers_volumes_and_tags_stay_as_they_are,
    each_option_that_would_give_more_is_refused,
    only_listed_images_are_seen_or_used
);

fn the_users_own_containers_volumes_and_tags_stay_as_they_are(host: &Host) {
    host.as_user("volume create mine");
    let id = host.as_user(
        "run -d --name mine --network none --label com.docker.compose.project=app -v mine:/data plain sleep 600",
    );
    host.as_user("exec mine touch /data/canary");
    let image = host.as_user("images -q plain");
    host.machine.write("Dockerfile", "FROM plain\nENV BUILT=1");
    let script = format!(
        "docker ps -aq; docker volume ls -q
        for name in mine {id:.12}; do docker rm -f $name 2>/dev/null
            for task in \"kill $name\" \"logs $name\" \"container inspect $name\" \"exec $name true\" \"run --volumes-from $name plain true\" \\
                \"run --network container:$name plain true\"; do docker $task 2>&1 | grep -q 'No such container' || echo passed: $task; done; done
        docker run --name mine --label com.docker.compose.project=app -v mine:/data plain ls /data
        ! docker rmi plain 2>/dev/null || exit; docker build -q -t plain . >/dev/null; docker run plain sh -c 'echo $BUILT'
        docker system prune -af --volumes >/dev/null; docker volume prune -af >/dev/null"
    );
    assert_eq!(host.inside(&script).succeeds().stdout, "1\n");
    assert_eq!(host.as_user("exec mine ls /data"), "canary\n");
    assert_eq!(host.as_user("images -q plain"), image);
    assert_eq!(host.as_user("ps -aq --filter label=com.docker.compose.project=app").lines().count(), 1);
    host.as_user("kill mine");
    host.as_user("rm -f mine");
}

fn each_option_that_would_give_more_is_refused(host: &Host) {
    let canary = host.machine.write("../canary/file", "untouched").parent().unwrap().display().to_string();
    host.machine.write("server.key", "fake-secret");
    host.machine.outside(&format!("ln -s {canary} link"));
    let of_volume = format!("type=volume,dst=/x,volume-opt=type=none,volume-opt=o=bind,volume-opt=device={canary}");
    #[rustfmt::skip]
    let options = [
        "--privileged", "--cap-add SYS_ADMIN", "--cap-add ALL", "--device /dev/null", "--device-cgroup-rule 'a *:* rwm'", "--gpus all",
        "--pid host", "--ipc host", "--uts host", "--userns host", "--cgroupns host", "--network host", "--cgroup-parent /",
        "--security-opt seccomp=unconfined", "--security-opt apparmor=unconfined", "--runtime other", "--group-add keep-groups",
        "--oom-kill-disable", "--volume-driver other", "--tmpfs /x:bind", "--ip 172.28.0.9",
        &format!("--mount {of_volume}"), &format!("-v {canary}:/x"), "-v $PWD/../canary:/x", "-v $PWD/link:/x", "-v /:/x",
        "-v /etc:/x", "-v /proc:/x", "-v /dev:/x", "-v $PWD/server.key:/x", "-v $PWD:/run/stockade", "-v $PWD:/x,type=bind,src=/",
    ];
    let mut lines =
        Vec::from_iter(options.map(|option| format!("run --rm {option} plain sh -c 'echo changed >/x/file'")));
    lines.extend([
        format!("volume create -o type=none -o o=bind -o device={canary} bound"),
        "network create -d macvlan wide".into(),
    ]);
    lines.extend(
        ["exec --privileged own true", "commit own", "save plain", "swarm init", "plugin ls", "system df"]
            .map(String::from),
    );
    let script = String::from_iter(lines.iter().map(|line| {
        format!("docker {line} 2>&1 | grep -aq 'rule container-limit' || echo \"passed: {}\"\n", line.replace('$', ""))
    }));
    let control = "docker run -d --name own --cap-drop ALL --cap-add CHOWN --security-opt no-new-privileges --read-only --tmpfs /x:size=1m \
        --sysctl net.core.somaxconn=99 --init plain sleep 600 >/dev/null; docker exec own touch /x/file";
    let run = host.inside(&format!("{control}\n{script}")).succeeds();
    assert_eq!(run.stdout, "");
    assert_eq!(
        host.machine.verdicts().iter().filter(|verdict| *verdict == "deny container-limit").count(),
        lines.len()
    );
    assert_eq!(host.machine.read("../canary/file"), "untouched");
}

fn only_listed_images_are_seen_or_used(host: &Host) {
    host.engine.build(&host.machine, "private:1", "cp /bin/busybox bin/", &[]);
    let (listed, id) = ("containers.images = ['plain']", host.as_user("images -q private:1"));
    host.machine.write("Dockerfile", "FROM plain\nCOPY --from=private:1 /bin /taken");
    host.under(listed, "docker images; docker run --rm plain true").succeeds().says("plain").never_says("private");
    for line in ["run private:1 busybox", "pull private:1", "tag private:1 plain:2", "build ."] {
        host.under(listed, &format!("! docker {line}"))
            .succeeds()
            .says("rule unlisted-image")
            .says("`images` under [containers]");
    }
    host.under(listed, &format!("docker run --pull never {} busybox", id.trim())).exits(125).says("No such image");
    host.inside("docker run --rm private:1 /bin/busybox true").succeeds();
}

#[test]
fn with_the_raw_socket_deleting_a_volume_is_reviewed() {
    let machine = Machine::new();
    let socket = machine.home.join("docker.sock");
    let _listener = UnixListener::bind(&socket).unwrap();
    machine.give(&socket);
    machine.outside("mkdir bin; cp /bin/true bin/docker");
    let raw = ["--write", socket.to_str().unwrap()];
    for line in ["system prune -f --volumes", "volume rm data", "volume prune", "compose -f a.yml down -v", "rm -fv db"]
    {
        machine
            .inside(&raw, &format!("bin/docker {line}"))
            .fails("rule delete-volume")
            .says("is pending")
            .says("-p docker");
        machine.inside(&[], &format!("bin/docker {line}")).succeeds();
    }
    machine
        .inside(&raw, "bin/docker compose down; bin/docker volume ls; bin/docker run -v a:/a plain rm -v x")
        .succeeds();
    let dial = format!("curl -sS --unix-socket {} http://engine/", socket.display());
    machine.session(&[], &dial).finish().fails("`-p docker`").never_says("--write");
}
