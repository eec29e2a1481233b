//! Whatever an unknown program does, `undo` gives back the same tree, and `apply` gives the one that it saw.

use crate::project::Project;
use crate::support::Finish;

const PROGRAM: &str = include_str!("havoc.py");

fn scrambled(seed: u32) -> Project {
    let project = Project::empty();
    project.command("python3").args(["-c", PROGRAM, &format!("tree {seed}")]).finish().succeeds();
    project
}

#[test]
fn undo_gives_back_the_same_tree() {
    for seed in 0..30 {
        let project = scrambled(seed);
        let before = project.tree();
        project.stockade(&["run", "--", "python3", "-c", PROGRAM, &seed.to_string()]).finish().succeeds();
        let after = project.tree();
        assert_ne!(after, before, "seed {seed}");
        project.call("undo").succeeds();
        assert_eq!(project.tree(), before, "seed {seed}");
        project.call("undo").succeeds();
        assert_eq!(project.tree(), after, "seed {seed}");
    }
}

#[test]
fn apply_gives_the_tree_that_the_staged_session_saw() {
    for seed in 0..15 {
        let project = scrambled(seed);
        let before = project.tree();
        project.write("../havoc.py", PROGRAM);
        let script = format!("python3 ../havoc.py {seed}\n{}", crate::project::TREE);
        let seen = project.inside(&["--staged", "--read", "../havoc.py"], &script).succeeds().stdout;
        assert_eq!(project.tree(), before, "seed {seed}");
        project.call("apply --yes").succeeds();
        assert_eq!(project.tree(), seen, "seed {seed}");
    }
}
