//! The user's key signs their commits and tags from outside, and nothing else.

use crate::support::{Daemon, Finish, GpgKey, Machine};

const SIGNS: [&str; 2] = ["-p", "../sign.toml"];
const WORK: &str = "git commit -q --allow-empty -m one; git commit -q --amend --allow-empty --no-edit --author 'A <a@example.test>'; git tag -sm v1 v1";

fn signer(settings: &str) -> Machine {
    let machine = Machine::with_an_account();
    machine
        .write("../.gitconfig", format!("[user]\nname = Dev\nemail = dev@example.test\n[commit]\ngpgSign\n{settings}"));
    machine.write("../sign.toml", "git.sign = true");
    machine.outside("git init -qb work");
    machine
}

fn with_an_ssh_key() -> Machine {
    let machine = signer(
        "[gpg]\nformat = ssh\n[gpg \"ssh\"]\nallowedSignersFile = ~/signers\n[user]\nsigningKey = ~/.ssh/key.pub",
    );
    machine.outside("mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/key; echo dev@example.test $(cat ~/.ssh/key.pub) > ~/signers");
    machine
}

#[test]
fn an_ssh_key_signs_from_its_file_or_from_the_agent_in_each_mode() {
    for mode in ["full", "landlock"] {
        let machine = with_an_ssh_key();
        machine
            .inside(
                &[&SIGNS[..], &["--isolation", mode]].concat(),
                &format!("{WORK}; ! cat {}/.ssh/key", machine.home.display()),
            )
            .succeeds();
        machine.outside("git verify-commit HEAD; git verify-tag v1");
        machine.stockade(&["log"]).finish().says("sign commit").says("sign tag");
    }
    let machine = with_an_ssh_key();
    let socket = machine.home.join("agent");
    let _agent = Daemon::start_until(machine.command("ssh-agent").arg("-Da").arg(&socket), || socket.exists());
    machine.outside("SSH_AUTH_SOCK=~/agent ssh-add ~/.ssh/key; rm ~/.ssh/key; git config user.signingKey \"key::$(cat ~/.ssh/key.pub)\"");
    machine.inside(&SIGNS, WORK).fails("did not sign");
    machine.session(&SIGNS, WORK).env("SSH_AUTH_SOCK", socket).finish().succeeds();
    machine.outside("git verify-commit HEAD; git verify-tag v1");
}

#[test]
fn an_openpgp_key_signs_too() {
    let machine = signer("");
    let _key = GpgKey::of(&machine, "Dev <dev@example.test>");
    machine.inside(&SIGNS, WORK).succeeds();
    machine.outside("git verify-commit HEAD; git verify-tag v1");
}

#[test]
fn nothing_but_a_commit_or_tag_of_the_users_is_signed() {
    let machine = with_an_ssh_key();
    let head = "tree 4b825dc642cb6eb9a060e54bf8d69288fbee4904\\nauthor Dev <dev@example.test> 1 +0000";
    let (own, other) = ("committer Dev <dev@example.test> 1 +0000", "committer Boss <boss@example.test> 1 +0000");
    let sign = |payload: &str| machine.inside(&SIGNS, &format!("printf '{payload}' | stockade-sign -bsau key"));
    sign(&format!("{head}\\n{own}\\n\\nmessage")).succeeds().says("BEGIN SSH SIGNATURE");
    for payload in [
        "I owe you a million".to_owned(),
        format!("{head}\\n{other}\\n\\n{own}"),
        format!("{head}\\n{own}\\n{other}\\n\\nmessage"),
        format!("preface\\n{head}\\n{own}\\n\\nmessage"),
        "certificate version 0.1\\npusher Dev <dev@example.test> 1 +0000\\n\\n".to_owned(),
    ] {
        sign(&payload).fails("unsignable").never_says("BEGIN");
    }
    machine
        .inside(&SIGNS, "git -c user.email=boss@example.test commit --allow-empty -m x")
        .fails("Dev <dev@example.test>");
    machine.inside(&SIGNS, "head -c 9M /dev/zero | stockade-sign -bsau key").fails("larger than the limit");
}

#[test]
fn unsigned_commits_of_someone_who_signs_are_noted() {
    let machine = with_an_ssh_key();
    machine.inside(&[], "git status").succeeds().never_says("not signed");
    machine.inside(&[], "git commit --allow-empty -m x").succeeds().says("are not signed");
    machine.stockade(&["init", "--yes"]).finish().succeeds();
    machine.inside(&[], "git commit --allow-empty -m x").succeeds().never_says("not signed");
    machine.outside("git verify-commit HEAD");
}
