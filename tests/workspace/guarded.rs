//! The finished change to CI and deployment files.

use nix::sys::signal::Signal;

use crate::project::Project;
use crate::support::{Finish, Live, Terminal};

const CI: &str = ".github/workflows/ci.yml";
const EDIT: &str =
    "echo 'run: two' >> .github/workflows/ci.yml; mkdir infra; echo new > infra/main.tf; echo plain > plain";

fn with_ci() -> Project {
    let project = Project::clean();
    project.write(CI, "run: one\n");
    project.write(".vscode/settings.json", "{}");
    project.outside("echo 'See ci.yml.' > docs/ci.md; git add .; git commit -qm ci");
    project
}

fn is_set_aside(project: &Project) -> bool {
    project.read(CI) == "run: one\n" && !project.has("infra") && project.has("plain")
}

#[test]
fn it_is_one_proposal_and_waits_there_until_it_is_approved() {
    let project = with_ci();
    project.run(&format!("{EDIT}; grep two {CI}")).succeeds().says("set aside");
    assert!(is_set_aside(&project) && project.states() == ["pending"]);
    project.review("show").says("+run: two").says("infra/main.tf").says("- docs/ci.md").never_says("plain");
    project.review("approve").succeeds().says("applied");
    assert_eq!([CI, "infra/main.tf"].map(|path| project.read(path)), ["run: one\nrun: two\n", "new\n"]);
    project.call("undo").succeeds();
    assert!(is_set_aside(&project));
}

#[test]
fn it_is_not_applied_over_newer_work() {
    let project = with_ci();
    project.run(EDIT).succeeds();
    project.write(CI, "newer");
    project.review("approve").exits(1).says("ci.yml has changed since");
    assert!(project.read(CI) == "newer" && !project.has("infra"));
    project.review("show").says("+run: two");
}

#[test]
fn two_edits_of_different_lines_can_both_be_approved() {
    let project = with_ci();
    project.outside(&format!("seq 9 > {CI}; git commit -qam lines"));
    for edit in ["s/1/first/", "s/9/last/"] {
        project.run(&format!("sed -i {edit} {CI}")).succeeds().says("set aside");
    }
    for proposal in project.proposals() {
        let [id, digest] = ["id", "digest"].map(|key| proposal[key].as_str().unwrap());
        project.call(&format!("review approve {id} --digest {digest}")).succeeds().says("applied");
    }
    assert_eq!(project.proposals().iter().filter(|done| done.to_string().contains("merged with later")).count(), 1);
    assert_eq!(project.read(CI), "first\n2\n3\n4\n5\n6\n7\n8\nlast\n");
}

#[test]
fn what_an_unfinished_merge_holds_stays_and_is_reported() {
    for start in ["git merge other", "git cherry-pick other", "git rebase other"] {
        let project = with_ci();
        project.outside(&format!(
            "git switch -qc other; echo theirs > {CI}; echo clean > Procfile; git add .; git commit -qm theirs
            git switch -q feature; echo ours > {CI}; echo clean > Jenkinsfile; git add .; git commit -qm ours"
        ));
        let run = project.run(&format!("! {start}; echo '{{ }}' > .vscode/settings.json; git add .vscode"));
        run.succeeds().says("an unfinished merge or rebase").says(CI);
        assert!(project.read(CI).contains("<<<<<<<"), "{start}");
        assert!(project.has("Procfile") && project.has("Jenkinsfile"), "{start}");
        assert_eq!(project.proposals()[0]["action"]["resource"], ".vscode/settings.json", "{start}");
        project.run(&format!("echo both > {CI}")).succeeds().says("an unfinished merge or rebase");
        assert_eq!(project.read(CI), "both\n");
    }
}

#[test]
fn a_conflict_stays_in_a_worktree_and_after_a_stash_too() {
    let project = with_ci();
    project.outside(
        "git worktree add -q .worktrees/side; cd .worktrees/side; echo base > Procfile; git add .; git commit -qm base
        echo theirs > Procfile; git stash -q; echo ours > Procfile; git commit -qam ours",
    );
    project.run("! git -C .worktrees/side stash pop").succeeds().says("an unfinished merge or rebase");
    assert!(project.read(".worktrees/side/Procfile").contains("<<<<<<<") && project.proposals().is_empty());
}

#[test]
fn the_user_is_asked_at_the_end() {
    for approves in [true, false] {
        let project = with_ci();
        let mut terminal = Terminal::session(&project, EDIT);
        let screen = terminal.displays(" to approve");
        let code = screen.split_once(" to approve").unwrap().0.rsplit(' ').next().unwrap();
        terminal.press(&if approves { format!("{code}\r") } else { "\x1b".into() });
        assert_eq!((terminal.status(), is_set_aside(&project), terminal.is_raw()), (Some(0), !approves, false));
    }
}

#[test]
fn a_committed_edit_is_reported_and_one_that_git_only_checks_out_is_not() {
    let project = with_ci();
    project
        .run(&format!("{EDIT}; git add .; git commit -qm x"))
        .succeeds()
        .says("committed changes to guarded")
        .says(CI);
    project.run("git switch -q lonely").succeeds().never_says("stockade");
    project.run("git switch -q feature").succeeds().never_says("stockade");
    project.run(&format!("echo x >> {CI}; git restore {CI}")).succeeds().never_says("stockade");
    assert!(project.proposals().is_empty());
    project.run(&format!("echo x >> {CI}; git add {CI}")).succeeds().says("index still holds");
}

#[test]
fn tracked_editor_settings_are_guarded_and_a_profile_adds_paths() {
    let project = with_ci();
    project.under("files.guarded = ['Makefile']", "echo x >> .vscode/settings.json; rm Makefile").finish().succeeds();
    assert_eq!(project.proposals()[0]["action"]["resource"], ".vscode/settings.json, Makefile");
    assert!(project.read(".vscode/settings.json") == "{}" && project.has("Makefile"));
}

#[test]
fn one_that_a_rule_denies_is_kept_beside_the_file() {
    let project = with_ci();
    project.write(
        "../r.cedar",
        r#"@id("no-ci") @why("Never.") forbid (principal, action, resource) when { resource.kind == "ci_config" };"#,
    );
    project.under("policy.files = ['r.cedar']", EDIT).finish().succeeds().says("no-ci").says("ci.yml.quarantined-");
    assert!(project.read(CI) == "run: one\n" && !project.has("infra/main.tf"));
}

#[test]
fn after_a_crash_it_is_set_aside_at_the_next_start() {
    let project = with_ci();
    let before = project.state();
    let session = Live::start(&mut project.session(&[], &format!("{EDIT}; echo ready; read go")));
    session.signal(Signal::SIGKILL);
    session.finish();
    project.call("diff").succeeds().says("set aside").says("+plain");
    assert!(is_set_aside(&project));
    project.call("undo").succeeds();
    assert_eq!(project.state(), before);
}

#[test]
fn a_commit_is_reported_on_any_branch_and_at_apply_but_not_the_user_s_own_edit() {
    let project = with_ci();
    let commit = format!(
        "git switch -qc $$$(date +%N); {EDIT}; git commit -qam $(date +%N); git switch -q feature; rm -r infra plain"
    );
    project.run(&commit).succeeds().says("committed changes");
    project.inside(&["--staged"], &commit).succeeds();
    project.call("apply").succeeds().says("committed changes");
    project
        .run("git switch -q lonely; git commit -q --allow-empty -m x; git switch -q feature")
        .succeeds()
        .never_says("stockade");
    project.outside(&format!("echo mine >> {CI}; git stash -q"));
    project.run("git stash pop; mkdir build; touch build/Procfile").succeeds().never_says("stockade");
}

#[test]
fn what_a_hook_manager_runs_is_guarded() {
    let project = Project::clean();
    project.run("mkdir -p .husky/_; touch .husky/_/stub .husky/pre-commit .pre-commit-config.yaml").succeeds();
    assert_eq!(project.proposals()[0]["action"]["resource"], ".husky/pre-commit, .pre-commit-config.yaml");
}

#[test]
fn a_committed_edit_is_held_at_the_push() {
    let project = with_ci();
    project.outside("git clone -q --bare . ../remote.git; git remote set-url origin ../remote.git; git fetch -q");
    let run = |script: &str| project.inside(&["--write", "../remote.git"], script);
    let pushed = || project.outside("git -C ../remote.git log -1 --format=%s feature").stdout;
    run("echo x >> README.md; git commit -qam plain; git push origin feature").succeeds().never_says("stockade");
    run(&format!("echo x >> {CI}; git commit -qam guarded")).succeeds();
    for push in ["git push --all origin", "git push origin +HEAD:feature", "git push origin feature"] {
        run(push).fails("change-controls").says("ci.yml, in commit");
        assert_eq!(pushed(), "plain\n");
    }
    project.review("approve").succeeds();
    run("git push origin feature").succeeds();
    assert_eq!(pushed(), "guarded\n");
}
