//! The command holds no privilege, whoever started it.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use crate::support::{Finish, Machine};

#[test]
fn the_command_has_no_capabilities_and_can_gain_none() {
    let machine = Machine::new();
    let mut status = machine.inside(&[], "cat /proc/self/status").succeeds().says("NoNewPrivs:\t1").says("Seccomp:\t2");
    for set in ["Inh", "Prm", "Eff", "Bnd", "Amb"] {
        status = status.says(&format!("Cap{set}:\t0000000000000000"));
    }
    machine.outside("unshare --user true");
    machine.inside(&[], "unshare --user true").fails("Operation not permitted");
}

#[test]
fn every_namespace_is_the_sessions_own() {
    let machine = Machine::new();
    let script = "cd /proc/self/ns; readlink user mnt pid ipc uts net";
    let (host, session) = (machine.outside(script).stdout, machine.inside(&[], script).succeeds().stdout);
    assert_eq!(host.lines().zip(session.lines()).filter(|(host, session)| host != session).count(), 6);
}

#[test]
fn the_command_is_never_root() {
    let script = "test $(id -u) != 0; test -r /proc/sys/kernel/core_pattern; test ! -w /proc/sys/kernel/core_pattern
        test ! -e /etc/shadow";
    Machine::new().inside(&[], script).succeeds();
}

#[test]
fn private_system_files_stay_private_when_root_starts_the_session() {
    let machine = Machine::new();
    let tools = machine.folder(machine.root.path().join("tools/bin"));
    machine.write(tools.join("public"), "visible");
    let private = machine.write(tools.join("private"), "fake-secret");
    fs::set_permissions(&private, fs::Permissions::from_mode(0o600)).unwrap();
    // A folder on PATH is shown as a part of the system.
    let mut session = machine.session(&[], &format!("cd {}; cat public private", tools.display()));
    let run = session.env("PATH", format!("/usr/bin:/bin:{}", tools.display())).finish();
    assert_eq!(run.says("visible").stdout.contains("fake-secret"), !machine.is_root());
}

#[test]
fn new_files_belong_to_the_owner_of_the_workspace() {
    let machine = Machine::new();
    let check = |name: &str| {
        machine.inside(&[], &format!("mkdir {name}; touch {name}/file; tar c {name} | tar x -C /tmp")).succeeds();
        let owner = |path| machine.workspace.join(path).metadata().map(|status| (status.uid(), status.gid())).unwrap();
        assert_eq!(owner(format!("{name}/file")), owner(".".into()));
    };
    check("first");
    if machine.is_root() {
        chown(&machine.workspace, Some(54322), Some(54323)).unwrap();
        check("second");
    }
}

#[test]
fn no_set_user_id_file_of_roots_can_be_made() {
    let machine = Machine::new();
    let create = "python3 -c \"import os; os.open('created', os.O_CREAT, 0o4755)\"";
    let script = format!("touch user group; chmod 755 user; chmod u+s user || :; chmod g+s group || :; {create} || :");
    machine.inside(&[], &script).succeeds();
    let marked = machine.outside("find . -type f -perm /6000").stdout;
    assert_eq!(marked.lines().count(), if machine.is_root() { 0 } else { 3 }, "{marked}");
}
