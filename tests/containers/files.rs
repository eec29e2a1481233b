//! A bind mount shows what the session sees, and what a container changes there is on the timeline.

use std::os::unix::fs::MetadataExt;

use crate::host::Host;
use crate::support::{Finish, Live};

on_each_engine!(
    a_bind_has_the_sessions_masks_and_seals,
    a_containers_changes_are_undone_and_the_users_are_not,
    a_link_that_is_swapped_in_gains_nothing,
    a_mask_cannot_be_moved_from_another_namespace,
    no_bind_shows_a_socket_or_a_secret_by_way_of_a_wider_folder,
    private_folders_single_files_and_nested_volumes_can_be_mounted,
);

fn repository(host: &Host) {
    host.machine.write("config/server.key", "fake-secret");
    host.machine.write(".env", "KEY=fake-secret\nPORT=80");
    host.machine.outside(
        "git init -q -b topic; git remote add origin https://me:fake-secret@forge.test/a.git; echo old >notes",
    );
}

fn a_bind_has_the_sessions_masks_and_seals(host: &Host) {
    repository(host);
    let attempts = "cat .env config/server.key .git/config; umount .env; mv config moved; mv .git other; echo x >.git/hooks/pre-commit
        echo x >.envrc; ln config/server.key linked; cat linked; echo KEY=changed >.env; echo made >made";
    host.machine.write("attempts", attempts);
    let run = host.inside("docker run --rm -v $PWD:/app -w /app plain sh attempts").succeeds();
    run.says("KEY=stockade-placeholder\nPORT=80")
        .says("forge.test/a.git")
        .says("Read-only")
        .says("sealed-file")
        .never_says("fake-secret");
    assert!(["moved", "other", ".envrc", ".git/hooks/pre-commit"].iter().all(|name| !host.machine.has(name)));
    assert_eq!(host.machine.read(".env"), "KEY=fake-secret\nPORT=80");
    let owner = |name| host.machine.workspace.join(name).metadata().unwrap().uid();
    assert_eq!(owner("made"), owner("."));
    host.session(&["--read", "."], "docker run --rm -v $PWD:/app plain touch /app/more").finish().fails("Read-only");

    let script = "docker run -d --name app -v $PWD:/app plain sleep 600 >/dev/null; echo ready; read go
        for try in $(seq 200); do docker exec app grep -q placeholder /app/.env && break; sleep 0.05; done; docker exec app cat /app/.env";
    let session = Live::start(&mut host.session(&[], script));
    host.machine.outside("sed -i s/secret/secret2/ .env");
    session.resume().succeeds().says("placeholder").never_says("fake-secret");

    host.machine.write("../planted/.envrc", "x");
    host.machine.outside("tar cf planted.tar -C ../planted .envrc");
    host.inside("docker run --rm -v $PWD:/app -w /app plain tar xf planted.tar").says(".envrc");
    assert!(!host.machine.has(".envrc"));
}

fn a_containers_changes_are_undone_and_the_users_are_not(host: &Host) {
    repository(host);
    host.machine.outside("echo first >mine; mkdir src; echo only-copy >src/work");
    let script = "docker run -d --name dev -v $PWD:/app -w /app plain sh -c 'echo new >notes; mkdir -p out/deep; touch out/deep/done; exec sleep 600' >/dev/null
        await() { for try in $(seq 400); do [ -e $1 ] && return; sleep 0.05; done; false; }; await out/deep/done; echo ready; read go
        docker exec dev rm -r src; for try in $(seq 5); do docker exec dev sh -c '(sleep 0.2; touch late) >/dev/null 2>&1 &'; await late; rm late; done";
    let session = Live::start(&mut host.session(&[], script));
    host.machine.outside("echo second >>mine");
    session.resume().succeeds();
    host.stockade(&["timeline"]).finish().succeeds().says("[dev] rm -r src").never_says("mine");
    host.stockade(&["undo"]).finish().succeeds();
    assert_eq!(
        ["notes", "src/work", "mine"].map(|name| host.machine.read(name)),
        ["old\n", "only-copy\n", "first\nsecond\n"]
    );
    assert!(!host.machine.has("out") && !host.machine.has("late"));
}

fn a_link_that_is_swapped_in_gains_nothing(host: &Host) {
    let canary = host.machine.write("../canary/file", "fake-secret").parent().unwrap().display().to_string();
    let script = format!(
        "mkdir data; docker create --name late -v $PWD/data:/data -v /data/made plain cat /data/file >/dev/null
        rmdir data; ln -s {canary} data; docker cp late:/data/file - || true; docker start -a late || echo refused
        rm data; (while :; do mkdir data; rmdir data; ln -s {canary} data; rm data; done 2>/dev/null) &
        for try in $(seq 8); do docker run --rm -v $PWD/data:/data plain sh -c 'cat /data/file; touch /data/new' 2>/dev/null || true; done"
    );
    host.inside(&script).succeeds().says("refused").never_says("fake-secret");
    assert_eq!(host.machine.outside("ls ../canary").stdout, "file\n");
}

/// Only Docker's daemon has more than one id here.
#[test]
#[ignore = "only root can start the daemon"]
fn a_containers_other_users_can_write_and_are_nobody_of_the_hosts() {
    let host = Host::with(crate::engine::Engine::docker);
    let script = "mkdir -m 777 open; docker run --rm -u 1000 -v $PWD:/app -v /app/node_modules plain touch /app/first
        docker run --rm -v $PWD:/app plain sh -c 'echo www:x:33:33::/:/bin/sh >>/etc/passwd; su www -c \"touch /app/open/other\"'";
    host.inside(script).succeeds();
    let owners = [".", "first", "node_modules", "open/other"]
        .map(|name| host.machine.workspace.join(name).metadata().unwrap().uid());
    assert_eq!(owners[1..], [owners[0], owners[0], 0x7FFE_0000 + 33]);
    host.stockade(&["undo"]).finish().succeeds();
    assert!(!host.machine.has("node_modules") && !host.machine.has("open"));
}

/// It takes a folder's descriptor from `/s/socket`, and tries to rename each argument there.
const RECEIVER: &str = r#"#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
int main(int count, char **names) {
  struct sockaddr_un place = {AF_UNIX, "/s/socket"};
  char byte, room[CMSG_SPACE(sizeof(int))];
  struct iovec part = {&byte, 1};
  struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = room, .msg_controllen = sizeof room};
  int own = socket(AF_UNIX, SOCK_STREAM, 0);
  if (connect(own, (void *)&place, sizeof place) || recvmsg(own, &message, 0) != 1) return 1;
  int folder = *(int *)CMSG_DATA(CMSG_FIRSTHDR(&message));
  while (*++names) printf("%s %d\n", *names, renameat(folder, *names, folder, "moved"));
}"#;

const SENDER: &str = "import os, socket, subprocess, sys
server = socket.create_server('/tmp/s/socket', family=socket.AF_UNIX); os.chmod('/tmp/s/socket', 0o777)
client = subprocess.Popen(sys.argv[1:]); socket.send_fds(server.accept()[0], [b'x'], [os.open('.', os.O_RDONLY)]); client.wait()";

fn a_mask_cannot_be_moved_from_another_namespace(host: &Host) {
    repository(host);
    host.machine.write("../receiver.c", RECEIVER);
    host.machine.write("sender.py", SENDER);
    host.engine.build(&host.machine, "receiver", "cc -static -o bin/receiver ../receiver.c", &[]);
    // Where root starts the session, only its own id can write through its mounts.
    let script = "[ $(id -u) != 65530 ] || user=--user=65530:65530
        mkdir /tmp/s; python3 sender.py docker run --rm $user -v /tmp/s:/s receiver /bin/receiver .env .git config notes
        docker run --rm -v $PWD:/app plain sh -c 'unshare -Urm true || echo alone; mknod /app/disk b 8 0 || ls -A /run/stockade/stage'";
    assert_eq!(host.inside(script).succeeds().stdout, ".env -1\n.git -1\nconfig -1\nnotes 0\nalone\n");
    assert!(!host.machine.has("disk"));
}

fn no_bind_shows_a_socket_or_a_secret_by_way_of_a_wider_folder(host: &Host) {
    repository(host);
    let (home, agent) = (host.machine.home.display(), host.machine.folder("../../sockets").canonicalize().unwrap());
    let script = format!(
        "docker run --rm -v {home}/project/..:/all plain ls -A /all/project /all/.local/state/stockade || true
        docker run --rm -v {}:/sockets plain true",
        agent.display()
    );
    let mut session = host.session(&["--read", agent.to_str().unwrap()], &script);
    session.finish().succeeds().never_says("sessions");
    session.env("SSH_AUTH_SOCK", agent.join("agent")).finish().exits(125).says("have their sockets there");
    host.inside("docker run -v $PWD$(printf '/a%.0s' $(seq 2100)):/deep plain true")
        .exits(125)
        .says("cannot be mounted");
}

fn private_folders_single_files_and_nested_volumes_can_be_mounted(host: &Host) {
    repository(host);
    let script = "mkdir /tmp/shared ~/cache; echo in-tmp >/tmp/shared/a; echo in-home >~/cache/b
        docker run --rm --read-only -v /tmp/shared:/t -v ~/cache:/h:ro -v $PWD/notes:/etc/notes -v $PWD/.env:/env -v $PWD/new/folder:/n \
            plain sh -c 'cat /t/a /h/b /etc/notes /env; echo back >/t/c; touch /n/file'; cat /tmp/shared/c
        docker run --rm -v $PWD:/app -v /app/node_modules -v $PWD/new:/app/inner plain sh -c 'touch /app/node_modules/own; ls /app/inner'";
    assert_eq!(
        host.inside(script).succeeds().stdout,
        "in-tmp\nin-home\nold\nKEY=stockade-placeholder\nPORT=80\nback\nfolder\n"
    );
    assert!(host.machine.has("new/folder/file") && !host.machine.has("node_modules/own"));
}
