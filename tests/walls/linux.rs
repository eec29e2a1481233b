//! Inside is an ordinary Linux.

use std::io::Write;
use std::process::Stdio;

use crate::support::{Finish, Machine};

/// It prints the same on the host and inside.
#[track_caller]
fn behaves_as_outside(script: &str) {
    let [outside, inside] = [Machine::new(), Machine::new()];
    let expected = outside.outside(script).stdout;
    assert!(!expected.is_empty());
    assert_eq!(inside.inside(&[], script).succeeds().stdout, expected);
}

#[test]
fn the_user_has_a_name_a_group_and_a_home() {
    let script = r#"test "$(id -un)" = "$USER"; id -gn; test "$(getent passwd "$USER" | cut -d: -f6)" = "$HOME"
        touch made; test "$(stat -c %U made)" = "$USER"; getent hosts "$(hostname)" localhost"#;
    Machine::new().inside(&[], script).succeeds();
}

#[test]
fn links_locks_pipes_and_modes_work_in_each_writable_place() {
    behaves_as_outside(
        r#"for place in . "$HOME" /tmp /var/tmp /dev/shm; do (
            own=$(mktemp -d -p "$place"); mkdir "$own/a" "$own/b"; trap 'rm -r "$own"' EXIT
            echo text > "$own/a/f"; ln "$own/a/f" "$own/b/hard"; ln -s ../a/f "$own/b/soft"; mv "$own/a/f" "$own/a/g"
            mkfifo "$own/pipe"; cat "$own/b/hard" > "$own/pipe" & cat "$own/pipe"
            flock "$own/lock" sh -c 'flock -n "$0" true || echo locked' "$own/lock"
            cp /bin/true "$own/tool"; chmod 700 "$own/tool"; "$own/tool"; truncate -s 9 "$own/a/g"
            stat -c '%h %s %a' "$own/a/g"
        ) done"#,
    );
}

#[test]
fn dev_and_proc_have_what_scripts_use() {
    behaves_as_outside(
        "head -c 3 /dev/zero | od -An; head -c 9 /dev/urandom | wc -c; echo > /dev/full || echo full
        echo through | cat /dev/stdin > /dev/stdout | cat; bash -c 'cat <(echo substituted) <<< here -'
        cat /proc/self/comm; nproc; grep MemTotal /proc/meminfo",
    );
}

#[test]
fn shared_memory_semaphores_and_terminals_work() {
    behaves_as_outside(
        "python3 - <<'END'
import multiprocessing, os, pty
from multiprocessing import shared_memory
block = shared_memory.SharedMemory(create=True, size=1)
with multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(abs, [-1, -2]))
block.close(); block.unlink()
main, other = pty.openpty(); os.write(other, b'typed'); print(os.read(main, 9))
END",
    );
}

#[test]
fn debuggers_work_on_their_own_children() {
    let machine = Machine::new();
    machine.write("main.c", "int answer = 42; int main(void) { return 0; }");
    let script = "cc -g main.c; gdb -batch -ex 'break main' -ex run -ex 'print answer' a.out; strace -f ./a.out";
    machine.inside(&[], script).succeeds().says("$1 = 42").says("exit_group(0)");
}

#[test]
fn a_headless_browser_renders_a_page() {
    let machine = Machine::new();
    machine.write("page.html", "<script>document.write('rendered ' + 6 * 7)</script>");
    machine.inside(&[], "timeout 100 chromium --headless --dump-dom page.html").succeeds().says("rendered 42");
}

#[test]
fn ssh_accepts_its_surroundings() {
    Machine::new().inside(&[], "ssh -G git.test").succeeds().says("hostname git.test");
}

#[test]
fn a_device_is_absent_until_it_is_granted() {
    let machine = Machine::new();
    // A second /dev/null, if this user may make one.
    let own = machine.root.path().join("gpu").display().to_string();
    std::process::Command::new("mknod").args(["-m", "666", &own, "c", "1", "3"]).finish();
    let open = |device: &str| format!("test -c {device}; exec 3<> {device}");
    let opens = |device: &&str| machine.command("sh").args(["-ec", &open(device)]).finish().status == Some(0);
    let device =
        [&own, "/dev/fuse", "/dev/net/tun"].into_iter().find(opens).expect("a spare device that this user can open");
    let script = open(device);
    machine.inside(&[], &script).fails("unlisted-path");
    machine.inside(&["--write", device], &script).succeeds();
}

#[test]
fn a_mount_beneath_a_read_grant_is_visible_and_read_only() {
    let machine = Machine::new();
    machine.folder("../drives/c");
    let mount = r#"mount -t tmpfs none ../drives/c; echo mounted > ../drives/c/file; unshare --map-user=1000 --map-group=1000 "$@""#;
    let session = machine.session(&["--read", "../drives"], "cat ../drives/c/file; touch ../drives/c/new");
    let mut unshare = machine.command("unshare");
    unshare.args(["--map-root-user", "--mount", "sh", "-ec", mount, "sh"]).arg(session.get_program());
    unshare.args(session.get_args()).finish().fails("mounted").says("Read-only");
}

#[test]
fn settings_are_saved_by_lock_and_rename_and_last() {
    let machine = Machine::new();
    machine.write("../.tool.json", "the host's");
    machine
        .inside(&[], "cd; mkdir .tool.lock; echo saved > .tool.tmp; mv .tool.tmp .tool.json; rmdir .tool.lock")
        .succeeds();
    machine.inside(&[], "cat ~/.tool.json").succeeds().says("saved");
    assert_eq!(machine.read("../.tool.json"), "the host's");
}

#[test]
fn pipes_carry_every_byte_and_keep_the_streams_apart() {
    let (machine, bytes) = (Machine::new(), (0..=255).cycle().take(1 << 20).collect::<Vec<u8>>());
    let mut session = machine.session(&[], "cat > /tmp/all; cat /tmp/all; printf 'other\\r\\n' >&2");
    let mut child = session.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&bytes).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.stdout == bytes);
    assert_eq!(output.stderr, b"other\r\n");
}

#[test]
fn a_provided_file_gives_way_to_the_hosts_own() {
    let machine = Machine::new();
    machine.write("../p.toml", "[files]\nread_if_present = ['~/.tool']\nprovide = { '~/.tool/settings' = 'provided' }");
    let read = || machine.inside(&["-p", "../p.toml"], "cat ~/.tool/settings").succeeds().stdout;
    assert_eq!(read(), "provided");
    machine.write("../.tool/settings", "own");
    assert_eq!(read(), "own");
}
