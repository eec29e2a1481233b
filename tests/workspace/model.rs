//! Two sessions and a person edit, commit, switch, stash, reset and run `git gc`, in a seeded order.
//!
//! `STOCKADE_SEEDS=FIRST..END` runs other seeds.

use std::collections::HashSet;

use crate::alongside::{THOROUGH_GC, UNASKED};
use crate::project::Project;
use crate::support::{Detached, Finish};
use crate::timeline::checkpoint;

const FILES: [&str; 3] = ["a", "b", "c"];
const STEPS: usize = 24;
const START: &str = "git init -q -b main --template=; git config user.name T; git config user.email t@example.test
for name in a b c; do seq 9 > $name; done; git add .; git commit -qm first; git commit -q --allow-empty -m second";

/// Git refuses some of these, which is as good as any other outcome.
fn step(random: &mut fastrand::Rng, actor: &str, number: usize) -> String {
    let (file, branch) = (FILES[random.usize(..3)], ["main", "x", "y"][random.usize(..3)]);
    match random.u8(..16) {
        0..=3 => format!("sed -i '{}a {actor}-{number}' {file}", random.u8(1..9)),
        4 => format!("echo {actor}-{number} > {file}"),
        5..=7 => format!("git add -A; git commit -qm {actor}-{number}"),
        8 => format!("git add {file}"),
        9 => format!("git switch -q {branch} || git switch -qc {branch}"),
        10 => "git stash -q".into(),
        11 => ["git stash pop -q", "git stash drop -q"][random.usize(..2)].into(),
        12 => format!("git reset -q --hard {}", ["HEAD", "HEAD~", branch][random.usize(..3)]),
        13 => format!("git branch -qD {branch}"),
        14 => format!("rm {file}"),
        _ => THOROUGH_GC.into(),
    }
}

fn contents(project: &Project) -> [Option<String>; 3] {
    FILES.map(|name| project.has(name).then(|| project.read(name)))
}

fn persons_commits(project: &Project) -> HashSet<String> {
    project.outside("git log --branches --format=%s --grep=^person").stdout.lines().map(str::to_owned).collect()
}

fn play(seed: u64) {
    let (project, mut random) = (Project::empty(), fastrand::Rng::with_seed(seed));
    project.outside(START);
    project.write("../p.toml", UNASKED);
    let sessions = [(); 2].map(|()| Detached::start(&project, &["-p", "../p.toml"]));
    let (mut replaced, mut checkpoints) = (Vec::new(), [Vec::new(), Vec::new()]);
    let undo = |session: &Detached<'_>, arguments: &[&str]| {
        println!("undo {} {arguments:?}", session.id);
        let commits = persons_commits(&project);
        session.call("undo", &[arguments, &["--yes"]].concat()).succeeds();
        project.outside("git fsck --no-progress --no-dangling");
        commits.difference(&persons_commits(&project)).cloned().collect::<Vec<_>>()
    };
    for number in 0..STEPS {
        let actor = random.usize(..3);
        let script = step(&mut random, ["first", "second", "person"][actor], number);
        println!("seed {seed}, actor {actor}: {script}");
        let Some(session) = sessions.get(actor) else {
            project.command("sh").args(["-c", &script]).finish();
            continue;
        };
        let (id, state, before) = (checkpoint(session), project.state(), contents(&project));
        session.exec(&script);
        let changed = FILES.into_iter().zip(before).zip(contents(&project)).filter(|((_, old), new)| old != new);
        replaced.extend(changed.filter_map(|((name, old), _)| Some((session, id.clone(), name, old?))));
        checkpoints[actor].push(id.clone());
        match random.u8(..8) {
            0 => {
                undo(session, &["--to", &id]);
                assert_eq!(project.state(), state, "with nobody else in between, an undo is exact");
            }
            1 => assert_eq!(undo(session, &["--to", random.choice(&checkpoints[actor]).unwrap()]), [""; 0]),
            _ => {}
        }
    }
    sessions[1].call("stop", &[]).succeeds();
    project.outside(THOROUGH_GC);
    for session in &sessions {
        assert_eq!(undo(session, &[]), [""; 0], "these commits of the person's are lost");
    }
    for (session, id, name, content) in replaced {
        assert_eq!(
            session.call("timeline", &["--path", name, "--at", &id]).succeeds().stdout,
            content,
            "{name} at {id}"
        );
    }
}

#[test]
fn every_replaced_version_can_be_had_and_no_undo_harms_the_repository_or_the_person_s_commits() {
    let seeds = std::env::var("STOCKADE_SEEDS").unwrap_or("0..6".into());
    let (first, end) = seeds.split_once("..").unwrap();
    (first.parse().unwrap()..end.parse().unwrap()).for_each(play);
}
