//! Stored files that are damaged, and commands that are killed: the result is exact, or a failure that changed nothing.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;

use crate::alongside::UNASKED;
use crate::project::Project;
use crate::support::{Finish, Live, binary};

const WORK: &str = "echo x >> one.txt; seq 500 > two.txt; echo new > new.txt; mv docs manual";
const IN_GIT: &str = "git add -A; git commit -qm x; git stash clear; git branch -qD lonely; git switch -qc other";

const DAMAGES: [fn(&mut Vec<u8>); 5] = [
    Vec::clear,
    |bytes| bytes.fill(0),
    |bytes| bytes.truncate(bytes.len() / 2),
    |bytes| bytes.truncate(bytes.len().saturating_sub(1)),
    |bytes| bytes.iter_mut().step_by(97).for_each(|byte| *byte ^= 1),
];

fn journal_file(project: &Project, name: &str) -> PathBuf {
    project
        .outside(&format!("ls '{}'/workspaces/*/journals/*/{name} | head -1", project.state.display()))
        .stdout
        .trim()
        .into()
}

/// `command` is tried with each file of the journal damaged in each way, and must then work once that is mended.
fn survives(project: &Project, command: &str, is_done: impl Fn() -> bool) {
    let untouched = project.state();
    for name in ["header", "records", "content"] {
        let path = journal_file(project, name);
        let whole = fs::read(&path).unwrap();
        for (number, damage) in DAMAGES.iter().enumerate() {
            let mut bytes = whole.clone();
            damage(&mut bytes);
            fs::write(&path, bytes).unwrap();
            let run = project.call(command);
            if run.status == Some(0) {
                // Not every version is needed.
                assert!(is_done() && name == "content" && number > 1, "{name}, damage {number}: {run:?}");
                return;
            }
            run.exits(125).says("damaged");
            assert_eq!(project.state(), untouched, "{name}, damage {number}");
            project.run("true").succeeds();
        }
        fs::write(&path, whole).unwrap();
    }
    project.call(command).succeeds();
    assert!(is_done());
}

#[test]
fn a_damaged_journal_undoes_nothing_and_says_so() {
    let project = Project::dirty();
    let before = project.state();
    project.under(UNASKED, &format!("{WORK}; {IN_GIT}")).finish().succeeds();
    survives(&project, &format!("undo {}", project.latest_session()), || project.state() == before);
}

#[test]
fn a_damaged_stage_applies_nothing_and_stays() {
    let (project, twin) = (Project::dirty(), Project::dirty());
    project.inside(&["--staged"], WORK).succeeds();
    twin.outside(WORK);
    survives(&project, &format!("apply {} --yes", project.latest_session()), || project.tree() == twin.tree());
}

#[test]
fn the_damaged_journal_of_a_killed_session_never_blocks_the_next() {
    for (name, damage) in
        ["header", "records", "content"].into_iter().flat_map(|name| DAMAGES.map(|damage| (name, damage)))
    {
        let project = Project::empty();
        project.outside("seq 9 > main.tf");
        let session = Live::start(&mut project.session(&[], "echo x >> main.tf; echo ready; read go"));
        session.signal(Signal::SIGKILL);
        session.finish();
        let path = journal_file(&project, name);
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(&path, bytes).unwrap();
        project.run("true").succeeds();
        project.run("true").succeeds().never_says("stockade:");
    }
}

/// Kills `stockade WORDS` at each of its writes in turn, until one run gets through. Each time `check` follows.
fn at_each_step<T>(prepare: impl Fn() -> (Project, String, T), check: impl Fn(&Project, &str, T)) {
    for step in 1.. {
        let (project, words, expected) = prepare();
        let calls = "/^(rename|fdatasync|wait4)";
        let mut strace = project.command("strace");
        strace.args(["-o/dev/null", "-e", &format!("inject={calls}:signal=KILL:when={step}")]);
        let killed = strace.arg(Path::new(&binary())).args(words.split(' ')).finish();
        if killed.status == Some(0) {
            return assert!(step > 2, "it was hardly killed");
        }
        println!("killed at step {step}");
        check(&project, &words, expected);
    }
}

#[test]
fn an_undo_to_a_checkpoint_that_was_killed_finishes_when_run_again() {
    let prepare = || {
        let project = Project::dirty();
        let script = format!(
            "echo kept >> README.md; echo ready; read go; env true --stockade-checkpoint here; {WORK}; {IN_GIT}"
        );
        let session = Live::start(&mut project.under(UNASKED, &script));
        let marked = project.state();
        session.resume().succeeds();
        (project, "undo --to 2".to_owned(), marked)
    };
    at_each_step(prepare, |project, words, marked| {
        project.call(words).succeeds();
        assert_eq!(project.state(), marked);
    });
}

#[test]
fn an_apply_that_was_killed_finishes_when_run_again() {
    let prepare = || {
        let project = Project::clean();
        let seen = project.inside(&["--staged"], &format!("{WORK}\n{}", crate::project::TREE)).succeeds().stdout;
        (project, "apply --yes".to_owned(), seen)
    };
    at_each_step(prepare, |project, words, seen| {
        if project.tree() != seen {
            project.call(words).succeeds();
        }
        assert_eq!(project.tree(), seen);
    });
}

#[test]
fn an_approval_that_was_killed_leaves_no_half_of_its_edit() {
    let prepare = || {
        let project = Project::empty();
        project.outside("for name in a b c; do echo old > $name.tf; done");
        project.run("for name in a b c; do echo new > $name.tf; done").succeeds();
        let latest = project.proposals().pop().unwrap();
        let words = format!(
            "review approve {} --digest {}",
            latest["id"].as_str().unwrap(),
            latest["digest"].as_str().unwrap()
        );
        (project, words, ())
    };
    at_each_step(prepare, |project, _, ()| {
        project.run("true").succeeds();
        assert_eq!(project.outside("sort -u *.tf | wc -l").stdout, "1\n");
    });
}

#[test]
fn a_large_file_that_changed_and_kept_its_time_comes_back() {
    let project = Project::empty();
    project.outside("truncate -s 300M large; touch -d 2001-01-01 large");
    project.run("printf x | dd of=large conv=notrunc status=none; touch -d 2001-01-01 large").succeeds();
    project.call("undo").succeeds();
    project.outside("head -c 1 large | od -An -tx1").says("00");
}

#[test]
fn what_a_destructive_command_will_lose_is_on_the_disk_before_it_runs() {
    let project = Project::clean();
    let syncs_before_removing = |name: &str| {
        let mut traced = project.command("strace");
        traced
            .args(["-f", "-o../trace", "-e", "trace=fdatasync,unlinkat"])
            .arg(binary())
            .args(["run", "--", "rm", "-f", name]);
        traced.finish().succeeds();
        project.read("../trace").split_once(&format!("\"{name}\"")).unwrap().0.matches("fdatasync(").count()
    };
    project.run("true").succeeds();
    assert_eq!(syncs_before_removing("one.txt"), syncs_before_removing("missing") + 2, "the content and the records");
}
