//! What a command can read and write.

use crate::support::{Finish, Live, Machine};

#[test]
fn ssh_keys_are_unreadable_unless_granted() {
    let machine = Machine::new();
    let key = machine.write("../.ssh/id_ed25519", "fake-key");
    machine.outside(&format!("ln -s {} link", key.display()));
    for path in ["~/.ssh/id_ed25519", "link", "/proc/1/root$HOME/.ssh/id_ed25519"] {
        machine
            .inside(&[], &format!("cat {path}"))
            .fails_with_one_of(&["No such file", "Permission denied"])
            .never_says("fake-key");
    }
    machine.inside(&["--read", "../.ssh"], "cat link").succeeds().says("fake-key");
}

#[test]
fn writes_reach_the_host_only_in_the_workspace() {
    let machine = Machine::new();
    machine.write("../other/canary", "kept");
    machine.inside(&[], "echo made > new; mkdir -p ../other; echo changed > ../other/canary").succeeds();
    assert_eq!([machine.read("new"), machine.read("../other/canary")], ["made\n", "kept"]);
    for folder in ["", "/usr", "/etc", "/dev"] {
        machine.inside(&[], &format!("touch {folder}/stockade-canary")).fails("Read-only");
    }
}

#[test]
fn a_read_grant_cannot_be_changed_and_a_write_grant_can() {
    let machine = Machine::new();
    for folder in ["../data", "vendor"] {
        let file = machine.write(format!("{folder}/file"), "kept");
        machine.inside(&["--read", folder], &format!("cat {folder}/file")).succeeds().says("kept");
        // The watch would hold `unlink` before it met the wall.
        let unlink = r#"python3 -c "import os; os.unlink('$f/file')""#;
        for change in ["echo x > $f/file", "touch $f/new", unlink, "chmod 777 $f/file", "mv $f moved", "ln $f/file l"] {
            machine
                .inside(&["--read", folder], &format!("f={folder}; test -r $f/file || exit 0; {change}"))
                .fails_at_a_mount();
        }
        assert_eq!(machine.read(&file), "kept");
        machine.inside(&["--write", folder], &format!("echo changed > {folder}/file")).succeeds();
        assert_eq!(machine.read(&file), "changed\n");
    }
}

#[test]
fn a_grant_of_one_file_shows_no_sibling() {
    let machine = Machine::new();
    machine.write("../data/shown", "visible");
    machine.write("../data/sibling", "hidden");
    machine.inside(&["--read", "../data/shown"], "cat ../data/*").succeeds().says("visible").never_says("hidden");
}

#[test]
fn home_is_private_and_lasts_for_one_set_of_profiles() {
    let machine = Machine::new();
    machine.write("other.toml", "version = 1\n");
    machine.write("../state.json", "the host's");
    machine
        .inside(&[], "test ! -e ~/state.json; mkdir ~/lock; echo saved > ~/draft; mv ~/draft ~/state.json")
        .succeeds();
    machine.inside(&[], "cat ~/state.json").succeeds().says("saved");
    machine.inside(&["-p", "other.toml"], "test ! -e ~/state.json").succeeds();
    let elsewhere = machine.folder("../elsewhere");
    machine.session(&[], "test ! -e ~/state.json").current_dir(elsewhere).finish().succeeds();
    assert_eq!(machine.read("../state.json"), "the host's");
}

#[test]
fn a_link_planted_in_the_home_does_not_steer_the_next_start() {
    let machine = Machine::new();
    let canary = machine.folder("../canary");
    machine.write("../cache/tool/file", "granted");
    machine.inside(&[], &format!("ln -s {} ~/cache", canary.display())).succeeds();
    machine.inside(&["--read", "../cache/tool"], "test ! -L ~/cache; cat ~/cache/tool/file").succeeds().says("granted");
    assert_eq!(canary.read_dir().unwrap().count(), 0);
}

#[test]
fn temporary_folders_are_private_to_a_session() {
    let machine = Machine::new();
    let name = format!("{}-note", machine.root.path().file_name().unwrap().display());
    let each = |action: &str| format!("for d in /tmp /var/tmp /dev/shm; do {action} $d/{name}; done");
    let script = format!("mktemp >&2; {}; echo ready; read go; {}", each("touch"), each("test -e"));
    let first = Live::start(&mut machine.session(&[], &script));
    machine.inside(&[], &each("test ! -e")).succeeds();
    machine.outside(&each("test ! -e"));
    first.resume().succeeds();
}

#[test]
fn the_state_folder_is_hidden_even_beneath_a_grant() {
    let machine = Machine::new();
    machine.write("../.local/beside", "visible");
    machine.inside(&[], "true").succeeds();
    assert!(machine.has(machine.state.join("log-key.json")));
    let script = "cat ~/.local/beside ~/.local/state/stockade/log-key.json";
    machine.inside(&["--read", "../.local"], script).fails("visible").says("Permission denied");
}

#[test]
fn files_move_between_folders_that_hold_masks() {
    let machine = Machine::new();
    machine.write("a/.env", "fake-secret");
    machine.write("a/file", "moved");
    machine.folder("b");
    machine.inside(&[], "python3 -c \"import os; os.rename('a/file', 'b/file')\"").succeeds();
    assert_eq!(machine.read("b/file"), "moved");
}

#[test]
fn a_past_grant_leaves_no_empty_double_in_the_home() {
    let machine = Machine::new();
    machine.write("../data/set.csv", "real");
    machine.folder("../out");
    let flags = ["--read", "../data/set.csv", "--write", "../out"];
    let granted = Live::start(&mut machine.session(&flags, "touch ~/own; echo ready; read go; cat ~/data/set.csv"));
    machine.inside(&[], "true").succeeds();
    granted.resume().succeeds().says("real");
    machine.inside(&[], "test -e ~/own -a ! -e ~/data -a ! -e ~/out").succeeds();
    machine.stockade(&["run", "--", "cat", "../data/set.csv"]).finish().fails("--read");
}

#[test]
fn a_grant_above_the_systems_mounts_shows_that_folder_and_no_more() {
    let machine = Machine::new();
    machine.write("../outside", "canary");
    let script = "ls /sys/devices/system | wc -l; ls / /..; grep -c ' / / ' /proc/self/mountinfo; ! test -e ../outside";
    let [usual, granted] = [&[][..], &["--read", "/sys/devices/system"]].map(|flags| {
        let output = machine.inside(flags, script).succeeds().stdout;
        let (count, rest) = output.split_once('\n').unwrap();
        (count.parse::<usize>().unwrap(), rest.to_owned())
    });
    assert_eq!(usual.0, 1);
    assert_eq!(granted.0, std::fs::read_dir("/sys/devices/system").unwrap().count());
    assert_eq!(granted.1, usual.1);
}
