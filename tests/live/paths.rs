//! Files and folders that are granted to a running session, and taken from it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use tempfile::TempDir;

use crate::shell::{Shell, allow, revoke};
use crate::support::{Detached, Finish, Machine, TestCa, past_the_watch, wait_until};

const ABSENT: &str = "No such file";
const READ_ONLY: &str = "Read-only file system";

/// A folder that is neither in the home nor in a temporary folder, so that no Landlock rule of the start is above it.
fn elsewhere(machine: &Machine) -> TempDir {
    let top = if nix::unistd::geteuid().is_root() { "/mnt" } else { env!("CARGO_TARGET_TMPDIR") };
    let folder = tempfile::Builder::new().prefix("stockade-test-").tempdir_in(top).unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    machine.give(folder.path());
    folder
}

/// With the host's path of a new folder: in the home, in `/tmp`, and elsewhere.
fn in_each_place(test: impl Fn(&Machine, &str)) {
    for place in 0..3 {
        let machine = Machine::new();
        let other = elsewhere(&machine);
        let top = [&machine.home, machine.root.path(), other.path()][place];
        let folder = machine.folder(top.join("shared/data"));
        machine.write(folder.join("note"), "from the host");
        test(&machine, folder.to_str().unwrap());
    }
}

fn repository(machine: &Machine, folder: &str) {
    machine.outside(&format!(
        "cd {folder}; git init -q; git remote add origin https://user:fake-token@git.test/a; echo true > .git/hooks/pre-push"
    ));
}

#[test]
fn a_running_process_reads_a_new_grant_and_nothing_beside_it_until_it_is_revoked() {
    in_each_place(|machine, data| {
        machine.write(format!("{data}/../other"), "not granted");
        let mut shell = Shell::start(machine, &[]);
        shell.run(&format!("cat {data}/note")).fails(ABSENT);
        allow(machine, &["--read", data]).succeeds();
        shell.run(&format!("cat {data}/note; realpath {data}")).succeeds().says(&format!("from the host{data}\n"));
        shell.run(&format!("cat {data}/../other")).fails(ABSENT);
        shell.run(&format!("touch {data}/new")).fails(READ_ONLY);
        machine.stockade(&["exec", "--", "cat", &format!("{data}/note")]).finish().succeeds().says("from the host");
        revoke(machine, &["--read", data]).succeeds().says("has open");
        shell.run(&format!("ls {data}")).fails(ABSENT);
        allow(machine, &["--read", data]).succeeds();
        shell.run(&format!("cat {data}/note")).succeeds();
        shell.exit(0);
        machine.inside(&[], &format!("ls {data}")).fails(ABSENT);
    });
}

#[test]
fn a_write_grant_widens_a_read_grant_and_its_revocation_leaves_that() {
    in_each_place(|machine, data| {
        let mut shell = Shell::start(machine, &["--read", data]);
        let write = format!("echo made > {data}/new && mkdir -p {data}/in && mv {data}/new {data}/in");
        shell.run(&write).fails(READ_ONLY);
        allow(machine, &["--write", data]).succeeds();
        shell.run(&write).succeeds();
        machine.outside(&format!("cat {data}/in/new; test -O {data}/in/new")).says("made");
        allow(machine, &["--read", data]).succeeds().says("can already write");
        revoke(machine, &["--write", data]).succeeds().says("can still read");
        shell.run(&write).fails(READ_ONLY);
        shell.run(&format!("cat {data}/in/new")).succeeds();
        revoke(machine, &["--read", data]).succeeds();
        shell.run(&format!("ls {data}")).fails(ABSENT);
    });
}

#[test]
fn a_single_file_is_granted_and_revoked() {
    in_each_place(|machine, data| {
        let (mut shell, note) = (Shell::start(machine, &[]), format!("{data}/note"));
        allow(machine, &["--read", &note]).succeeds();
        shell.run(&format!("cat {note}; echo more >> {note}")).fails(READ_ONLY).says("from the host");
        allow(machine, &["--write", &note]).succeeds();
        shell.run(&format!("echo , and inside >> {note}")).succeeds();
        assert_eq!(machine.read(&note), "from the host, and inside\n");
        revoke(machine, &["--write", &note, "--read", &note]).succeeds();
        shell.run(&format!("cat {note}")).fails(ABSENT);
    });
}

#[test]
fn a_repository_in_a_new_grant_is_sealed_and_its_config_is_a_copy() {
    in_each_place(|machine, data| {
        repository(machine, data);
        let mut shell = Shell::start(machine, &[]);
        allow(machine, &["--write", data]).succeeds();
        shell.run(&format!("cd {data}; cat .git/config")).succeeds().says("git.test").never_says("fake-token");
        shell.run("git add note && git -c user.name=a -c user.email=a@a.test commit -qm one").succeeds();
        shell.run("echo false > .git/hooks/pre-push").fails(READ_ONLY);
        shell.run("mv .git other").fails_at_a_mount();
        shell.run("git config core.pager less").succeeds();
        shell.run("echo ../.. > .git/commondir").fails("sealed-file");
        machine.outside(&format!("git -C {data} config user.name host"));
        wait_until("the copy is back", || !shell.run("cat .git/config").stdout.contains("fake-token"));
        shell.run(&past_the_watch("write('.git/commondir', '../..')")).succeeds();
        shell.exit(0).says("commondir.quarantined-").says("core.pager");
        assert!(!machine.read(format!("{data}/.git/config")).contains("pager"));
    });
}

#[test]
fn the_next_start_sweeps_a_new_grant_of_a_session_that_was_killed() {
    let machine = Machine::new();
    let data = machine.folder("../data").canonicalize().unwrap().display().to_string();
    repository(&machine, &data);
    let mut shell = Shell::start(&machine, &[]);
    allow(&machine, &["--write", &data]).succeeds();
    shell.run(&past_the_watch(&format!("write('{data}/.git/commondir', '../..')"))).succeeds();
    drop(shell);
    machine.inside(&[], &format!("! ls {data}")).succeeds().says("commondir");
}

#[test]
fn a_process_that_stays_in_a_revoked_folder_gains_nothing_and_cannot_write() {
    for is_from_the_start in [true, false] {
        in_each_place(|machine, data| {
            repository(machine, data);
            let flags = ["--write", data];
            let mut shell = Shell::start(machine, if is_from_the_start { &flags } else { &[] });
            allow(machine, &flags).succeeds();
            shell.run(&format!("cd {data} && touch before")).succeeds();
            revoke(machine, &flags).succeeds();
            shell.run(&format!("ls {data}")).fails(ABSENT);
            shell.run("touch after").fails_with_one_of(&[READ_ONLY, "Permission denied"]);
            shell.run("cat .git/config; echo false > .git/hooks/pre-push").exits(1).never_says("fake-token");
            assert_eq!(machine.read(format!("{data}/.git/hooks/pre-push")), "true\n");
        });
    }
}

#[test]
fn the_folder_around_the_workspace_is_granted_with_the_workspace_as_it_was() {
    for (flag, is_in_home) in [("--read", true), ("--write", true), ("--read", false)] {
        let mut machine = Machine::new();
        let other = elsewhere(&machine);
        machine.workspace = machine.folder(if is_in_home { &machine.home } else { other.path() }.join("code/project"));
        machine.write(".pgpass", "fake-secret");
        machine.write("../sibling/note", "from the host");
        let (mut shell, root) = (Shell::start(&machine, &[]), machine.workspace.display());
        let is_as_it_was =
            format!("touch one && python3 -c 'import os; os.rename(\"one\", \"{root}/two\")' && cat {root}/.pgpass");
        for _ in 0..2 {
            allow(&machine, &[flag, ".."]).succeeds();
            shell.run("cat ../sibling/note").succeeds();
            shell.run("touch ../sibling/new").exits(i32::from(flag == "--read"));
            shell.run(&is_as_it_was).fails(".pgpass: Permission denied");
            revoke(&machine, &[flag, ".."]).succeeds();
            shell.run("cat ../sibling/note").fails(ABSENT);
            shell.run(&is_as_it_was).fails(".pgpass: Permission denied");
        }
        shell.exit(0);
        machine.stockade(&["undo"]).finish().succeeds();
        assert!(!machine.has("two"));
    }
}

#[test]
fn a_grant_within_another_is_revoked_in_either_order() {
    for order in [["~/data/out", "~/data"], ["~/data", "~/data/out"]] {
        let machine = Machine::new();
        machine.write("../data/out/note", "");
        let mut shell = Shell::start(&machine, &["--read", "~/data"]);
        allow(&machine, &["--write", "~/data/out"]).succeeds();
        shell.run("touch ~/data/out/new && touch ~/data/new").fails(READ_ONLY);
        assert!(machine.has("../data/out/new"));
        let take = |path| revoke(&machine, &[if path == "~/data" { "--read" } else { "--write" }, path]).succeeds();
        take(order[0]);
        shell.run("cat ~/data/out/note").succeeds();
        shell.run("echo >> ~/data/out/note").exits(i32::from(order[0] != "~/data"));
        take(order[1]);
        shell.run("cat ~/data/out/note").fails(ABSENT);
    }
}

#[test]
fn the_state_and_the_profile_stay_protected_in_a_new_grant() {
    let machine = Machine::new();
    let profile = machine.write("../profiles/mine.toml", "version = 1\n");
    machine.write("../.local/share/note", "from the host");
    let mut shell = Shell::start(&machine, &["-p", profile.to_str().unwrap()]);
    allow(&machine, &["--read", "~/.local", "--write", "~/profiles"]).succeeds();
    shell.run("cat ~/.local/share/note && touch ~/profiles/new").succeeds();
    shell.run("ls ~/.local/state/stockade").fails("Permission denied");
    shell.run("echo >> ~/profiles/mine.toml").fails(READ_ONLY);
    shell.exit(0);
    assert!(machine.verdicts().contains(&"deny sealed-file".to_owned()));
}

#[test]
fn a_new_profile_brings_its_paths_and_its_own_file_is_sealed() {
    let machine = Machine::new();
    machine.write("../data/note", "from the host");
    machine.write("config/more.toml", "[files]\nread = [\"~/data\"]\n");
    let mut shell = Shell::start(&machine, &[]);
    shell.run("test -w config/more.toml").succeeds();
    allow(&machine, &["-p", "config/more.toml"]).succeeds();
    shell.run("cat ~/data/note").succeeds();
    shell.run("echo >> config/more.toml").fails(READ_ONLY);
    shell.run("mv config other").fails_at_a_mount();
}

#[test]
fn what_a_start_refuses_is_refused_and_then_nothing_of_the_call_is_granted() {
    let machine = Machine::new();
    machine.write("../data/note", "");
    machine.write("../private/note", "");
    let mut shell = Shell::start(&machine, &[]);
    shell.run("ln -s ~/private planted").succeeds();
    for (flag, path, why) in [
        ("--read", "~", "whole home"),
        ("--read", "/", "whole machine"),
        ("--read", "~/.local/state/stockade/sessions", "Stockade's state"),
        ("--write", "~/.local", "Stockade's state"),
        ("--write", "/usr/bin", "system folder"),
        ("--read", "/proc/1", "its own"),
        ("--read", "~/nonesuch", "does not exist"),
        ("--read", "planted", "a session could have made"),
    ] {
        allow(&machine, &["--read", "~/data", flag, path]).exits(125).says(why);
    }
    shell.run("cat ~/data/note").fails(ABSENT);
    revoke(&machine, &["--read", "~/data"]).exits(125).says("no grant");
    revoke(&machine, &["--write", "."]).exits(125).says("workspace");
    allow(&machine, &["--read", "~/data"]).succeeds();
    revoke(&machine, &["--read", "~/data/note"]).exits(125).says("Revoke that");
}

#[test]
fn a_path_works_as_it_was_spelled() {
    let machine = Machine::new();
    machine.write("../real folder/note", "from the host");
    machine.outside("ln -s 'real folder' ../named");
    let mut shell = Shell::start(&machine, &[]);
    let below = machine.folder("below");
    machine.stockade(&["allow", "--read", "../../named/"]).current_dir(below).finish().succeeds();
    shell.run("cat ~/named/note ~/'real folder'/note").succeeds();
    revoke(&machine, &["--read", "~/named"]).succeeds();
    shell.run("cat ~/named/note").fails(ABSENT);
}

#[test]
fn what_needs_a_new_session_names_its_flag() {
    let machine = Machine::new();
    let other = elsewhere(&machine);
    let (data, socket) = (other.path().to_str().unwrap(), machine.home.join("server.sock"));
    let inner = machine.folder(Path::new(data).join("out")).display().to_string();
    let _server = UnixListener::bind(&socket).unwrap();
    machine.give(&socket);
    machine.folder("build");
    for (flags, path, why) in [
        (&["--isolation", "landlock"][..], data, "--isolation landlock"),
        (&[], socket.to_str().unwrap(), "socket"),
        (&["--read", data], &inner, "read-only"),
        (&["--read", "."], "build", "workspace"),
    ] {
        let shell = Shell::start(&machine, flags);
        allow(&machine, &["--write", path]).exits(125).says(why).says("Start a session with --write /");
        shell.exit(0);
        machine.inside(&[flags, &["--write", path]].concat(), "true").succeeds();
    }
}

#[test]
fn a_staged_session_and_one_with_no_watch_take_grants_outside_the_workspace() {
    for flag in ["--staged", "--no-watch"] {
        let machine = Machine::new();
        machine.folder("../out");
        let mut shell = Shell::start(&machine, &[flag]);
        allow(&machine, &["--write", "~/out"]).succeeds();
        shell.run("touch ~/out/new own").succeeds();
        assert!(machine.has("../out/new"));
        assert_eq!(machine.has("own"), flag != "--staged");
    }
}

#[test]
fn the_advice_and_the_check_of_commands_follow_the_grants() {
    let machine = Machine::new();
    machine.write("../first/note", "");
    machine.write("../later/note", "");
    machine.outside("git init -q; echo work > unsaved");
    let mut shell = Shell::start(&machine, &["--read", "~/first"]);
    shell.run("cat ~/later/note").fails(ABSENT);
    allow(&machine, &["--read", "~/later"]).succeeds();
    revoke(&machine, &["--read", "~/first"]).succeeds();
    shell.run("cat ~/first/note").fails(ABSENT);
    shell.run("git clean -fd").fails("- unsaved");
    shell.exit(1).says("first/note (rule unlisted-path)").never_says("later/note");
}

#[test]
fn a_revocation_leaves_the_same_grant_of_a_session_with_the_same_home() {
    let machine = Machine::new();
    machine.write("../data/note", "");
    let mut first = Shell::start(&machine, &["--read", "~/data"]);
    let mut second = Shell::start(&machine, &["--read", "~/data"]);
    let id = second.run("printf %s $STOCKADE_SESSION").stdout;
    revoke(&machine, &[&id, "--read", "~/data"]).succeeds();
    second.run("cat ~/data/note").fails(ABSENT);
    first.run("cat ~/data/note").succeeds();
}

#[test]
fn grants_and_revocations_leave_no_mount_or_process_behind() {
    in_each_place(|machine, data| {
        let mut shell = Shell::start(machine, &[]);
        let children = |shell: &Shell| {
            let threads = fs::read_dir(format!("/proc/{}/task", shell.id())).unwrap().flatten();
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect::<String>()
        };
        let before = (shell.run("wc -l < /proc/self/mountinfo").stdout, children(&shell));
        for flag in ["--read", "--write"] {
            allow(machine, &[flag, data]).succeeds();
            assert_ne!(shell.run("wc -l < /proc/self/mountinfo").stdout, before.0);
            assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains(data));
            revoke(machine, &[flag, data]).succeeds();
        }
        assert_eq!((shell.run("wc -l < /proc/self/mountinfo").stdout, children(&shell)), before);
    });
}

#[test]
fn a_revocation_finds_a_grant_whose_parent_the_session_has_renamed() {
    let machine = Machine::new();
    for path in ["../m/both/note", "../x/outer/note", "../x/outer/inner/note"] {
        machine.write(path, "from the host");
    }
    let mut shell = Shell::start(&machine, &["--read", "../x/outer", "--read", "../x/outer/inner"]);
    allow(&machine, &["--read", "~/m/both"]).succeeds();
    allow(&machine, &["--write", "~/m/both"]).succeeds();
    shell.run("mv ~/m ~/n && mv ~/x ~/y && mkdir -p ~/m/both ~/x/outer/inner").succeeds();
    shell.run("touch ~/n/both/before && cat ~/y/outer/note").succeeds();

    revoke(&machine, &["--write", "~/m/both", "--read", "~/x/outer"]).succeeds();
    shell.run("cat ~/n/both/note ~/y/outer/inner/note").succeeds();
    shell.run("touch ~/n/both/after").fails("Read-only");
    shell.run("cat ~/y/outer/note").fails(ABSENT);
}

#[test]
fn exec_still_works_after_a_first_grant_has_gone_and_the_spawner_is_killed() {
    let machine = Machine::new();
    machine.folder("../data");
    let session = Detached::start(&machine, &["--read", "../data"]);
    session.call("revoke", &["--read", "../data"]).succeeds();
    session.exec("kill -9 $PPID");
    session.exec("test ! -e ~/data").succeeds();
}

#[test]
fn a_profile_that_is_named_again_brings_back_its_paths_and_seals_what_it_has_gained() {
    let machine = Machine::new();
    machine.write("../data/note", "from the host");
    machine.write("ca.crt", TestCa::new().pem);
    machine.write("../more.toml", "files.read = ['data']\n");
    let mut shell = Shell::start(&machine, &["-p", "../more.toml"]);
    revoke(&machine, &["--read", "~/data"]).succeeds();
    shell.run("echo >>ca.crt").succeeds();
    machine.write("../more.toml", "files.read = ['data']\nnetwork.ca = 'project/ca.crt'\n");
    allow(&machine, &["-p", "../more.toml"]).succeeds();
    shell.run("cat ~/data/note").succeeds();
    shell.run("echo >>ca.crt").fails_with_one_of(&["Read-only", "not permitted"]);
}
