//! Large workspaces: few mounts, one search, and no secret missed for what was remembered.

use std::time::Duration;

use crate::support::{Finish, Machine, binary};

fn mounts(machine: &Machine, flags: &[&str]) -> usize {
    machine.inside(flags, "cat /proc/self/mountinfo").succeeds().stdout.lines().count()
}

/// How often planning a session opens a folder of that name. `run` plans the same way, but is closed to strace.
fn listings(machine: &Machine, flags: &[&str], folder: &str) -> usize {
    let mut strace = machine.command("strace");
    strace.arg("--trace=openat").arg(binary()).arg("explain").args(flags).args(["--", "true"]);
    strace.finish().succeeds().stderr.matches(&format!("/{folder}\"")).count()
}

#[test]
fn a_secret_folder_takes_one_mount_and_many_patterns_one_search() {
    let machine = Machine::new();
    machine.write("src/main.c", "");
    let before = mounts(&machine, &[]);
    machine.outside("mkdir vault; cd vault; seq 20000 | xargs touch");
    for folder in ["vault/", "vault/**", "vault/*"] {
        let patterns: String = (0..15).map(|number| format!("'**/*.kind{number}', ")).collect();
        machine.write("../p.toml", format!("files.secret = [{patterns}'{folder}']"));
        let flags = ["-p", "../p.toml"];
        assert!(listings(&machine, &flags, "src") <= 1);
        assert_eq!(mounts(&machine, &flags), before + 1, "{folder}");
        machine.inside(&flags, "cat vault/7").fails("Permission denied");
    }
    machine.inside(&[], "cat vault/7").succeeds();
}

#[test]
fn an_unchanged_folder_is_not_listed_again_and_a_new_secret_is_still_found() {
    let machine = Machine::new();
    machine.outside("mkdir -p deep/quiet deep/busy; cd deep/quiet; seq 600 | xargs touch");
    // A folder that changed a moment ago is never remembered.
    std::thread::sleep(Duration::from_millis(200));
    assert_eq!([(); 2].map(|()| listings(&machine, &[], "quiet")), [1, 0]);

    machine.outside("touch -r deep/busy ../times; echo fake-secret > deep/busy/.pgpass; touch -r ../times deep/busy");
    machine.inside(&[], "cat deep/busy/.pgpass").fails("Permission denied").never_says("fake-secret");
    machine.write("../p.toml", "files.secret = ['7']");
    machine.inside(&["-p", "../p.toml"], "cat deep/quiet/7").fails("Permission denied");
    machine.outside("for memory in ../.local/state/stockade/workspaces/*/folders.bin; do truncate -s 99 $memory; done");
    machine.inside(&[], "cat deep/quiet/7; ! cat deep/busy/.pgpass").succeeds();
}
