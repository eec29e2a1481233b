//! Checkpoints, and `timeline`, `diff` and `undo` over a part of a session, while it runs and after it.

use std::time::Duration;

use serde_json::Value;

use crate::project::Project;
use crate::support::{Detached, Finish, Live, Terminal, binary, wait_until};

pub fn checkpoint(session: &Detached<'_>) -> String {
    session.call("checkpoint", &[]).succeeds().stdout.trim().to_owned()
}

fn rows(project: &Project, more: &str) -> Vec<Value> {
    project.call(&format!("timeline --json{more}")).succeeds().json_lines()
}

fn row_of(project: &Project, command: &str) -> String {
    let row = rows(project, "")
        .into_iter()
        .find(|row| row["commands"].to_string().contains(&format!("\"{command}")))
        .unwrap();
    row["checkpoint"].as_str().unwrap().to_owned()
}

#[test]
fn a_session_that_wipes_its_own_work_loses_none_of_it() {
    let project = Project::clean();
    let before = project.state();
    project.run("echo good >> README.md; echo good > new.py; git reset -q --hard; rm new.py").succeeds();
    assert_eq!(project.state(), before);
    project.call("timeline").succeeds().says("$ git reset -q --hard").says("~ README.md").says("- new.py");
    project.call(&format!("timeline --path new.py --at {}", row_of(&project, "rm new.py"))).succeeds().says("good");
    project.call(&format!("undo --to {}", row_of(&project, "git reset"))).succeeds();
    assert_eq!(["README.md", "new.py"].map(|path| project.read(path)), ["read\nmore\ngood\n", "good\n"]);

    // The undo is on the timeline, and can be gone back from like any other row.
    assert_eq!(rows(&project, "").pop().unwrap()["checkpoint"], "u1");
    project.call("undo --to u1").succeeds();
    assert_eq!(project.state(), before);
}

#[test]
fn a_running_session_is_paused_for_an_undo_and_goes_on() {
    let project = Project::dirty();
    let session = Detached::start(&project, &[]);
    session.exec("echo first >> one.txt; git add one.txt; git commit -qm first").succeeds();
    let (marked, id) =
        (project.state(), session.call("checkpoint", &["-m", "it works"]).succeeds().stdout.trim().to_owned());
    session
        .exec(
            "echo second >> one.txt; mkdir new; echo x > new/x; git switch -qc other; git add .; git commit -qm second",
        )
        .succeeds();
    let broken = project.state();
    project.call(&format!("diff --from {id}")).succeeds().says("+second").never_says("+first");
    project.call(&format!("diff --from {id} --stat")).succeeds().says("changed  one.txt  +1 -0").says("2 files, +2 -0");
    project
        .call(&format!("undo --to {id} --dry-run"))
        .succeeds()
        .says("restore  one.txt")
        .says("remove   new/x")
        .says("refs/heads/other");
    assert_eq!(project.state(), broken);
    project.call(&format!("undo --to {id}")).succeeds();
    assert_eq!(project.state(), marked);
    assert!(rows(&project, "").iter().any(|row| row["checkpoint"] == id && row["message"] == "it works"));
    assert!(session.records("control").iter().any(|record| record["detail"] == "paused for an undo"));
    wait_until("the session goes on", || session.exec("echo third >> one.txt").status == Some(0));
    project.call(&format!("undo {}", session.id)).succeeds();
    assert_eq!(project.read("one.txt"), "one\n");
}

#[test]
fn an_age_takes_back_only_the_latest_burst() {
    let project = Project::clean();
    let session = Detached::start(&project, &[]);
    session.exec("echo early >> one.txt").succeeds();
    std::thread::sleep(Duration::from_secs(6));
    let late = std::time::Instant::now();
    session.exec("echo late >> one.txt").succeeds();
    project.call("undo --since 1h").exits(125).says("began only").says("leave out --since");
    project.call(&format!("undo --since {}ms", late.elapsed().as_millis() + 3000)).succeeds();
    assert_eq!(project.read("one.txt"), "one\nearly\n");
    project.call("undo --since 0s").succeeds().says("changed nothing in that time");
}

#[test]
fn an_unknown_checkpoint_and_an_ended_session_each_get_their_own_message() {
    let project = Project::clean();
    project.run("echo x >> one.txt").succeeds();
    for wanted in ["0", "7", "u1", "one"] {
        project.call(&format!("undo --to {wanted}")).exits(125).says("has no checkpoint").says("stockade timeline");
    }
    project.call("checkpoint").exits(125).says("no session is running");
    project.call("timeline --path two.txt").exits(125).says("did not change two.txt");
    project.call("undo --to 1").succeeds();
    assert_eq!(project.read("one.txt"), "one\n");
}

#[test]
fn a_turn_is_marked_with_its_prompt_as_masked_text() {
    let project = Project::clean();
    let hook = r#"env true --stockade-checkpoint '{"prompt": "fix\nthe \u001b[2J bug with password=hunter2hunter2"}'; echo x >> one.txt"#;
    project.run(hook).succeeds();
    project.call("timeline").succeeds().says("fix the").never_says("\u{1b}").never_says("hunter2");
}

#[test]
fn at_a_terminal_an_undo_shows_its_plan_and_waits() {
    let project = Project::clean();
    project.run("echo x >> one.txt").succeeds();
    for (answer, status, content) in [("no\n", 1, "one\nx\n"), ("yes\n", 0, "one\n")] {
        let mut terminal = Terminal::start(&project, &[binary().to_str().unwrap(), "undo"]);
        terminal.shows("restore  one.txt");
        terminal.shows("Type yes");
        terminal.press(answer);
        assert_eq!((terminal.status(), project.read("one.txt").as_str()), (Some(status), content));
    }
}

#[test]
fn no_unreviewed_version_of_a_guarded_or_sealed_file_comes_back_after_the_end() {
    let project = Project::clean();
    project.outside(
        "echo first > main.tf; git add .; git commit -qm x; echo run > .envrc; tar cf envrc.tar --remove-files .envrc",
    );
    project
        .run("echo unreviewed > main.tf; tar xf envrc.tar; echo good >> one.txt; git checkout -q one.txt main.tf")
        .succeeds();
    project.call(&format!("undo --to {}", row_of(&project, "git checkout"))).succeeds().says("nobody has reviewed");
    assert_eq!(["main.tf", "one.txt"].map(|path| project.read(path)), ["first\n", "one\ngood\n"]);
    assert!(!project.has(".envrc"));
}

#[test]
fn a_guarded_version_that_an_undo_brings_back_is_judged_at_the_end() {
    let project = Project::clean();
    project.outside("echo first > main.tf; git add .; git commit -qm x");
    let session = Detached::start(&project, &[]);
    session.exec("echo unreviewed > main.tf").succeeds();
    let id = checkpoint(&session);
    session.exec("git checkout -q main.tf").succeeds();
    project.call(&format!("undo --to {id}")).succeeds();
    assert_eq!(project.read("main.tf"), "unreviewed\n");
    session.call("stop", &[]).succeeds();
    assert_eq!((project.read("main.tf").as_str(), project.states()), ("first\n", vec!["pending".to_owned()]));
}

#[test]
fn source_in_a_folder_with_a_scratch_name_is_kept_unless_git_ignores_it() {
    let project = Project::clean();
    project.outside("mkdir -p src/target node_modules; echo mine > src/target/x86.rs; echo cached > node_modules/a");
    project.run("git clean -qfd").fails("lost-work").says("src/target/x86.rs");
    project.run(": > src/target/x86.rs; rm -r node_modules").succeeds();
    project.call("undo").succeeds();
    assert_eq!((project.read("src/target/x86.rs").as_str(), project.has("node_modules/a")), ("mine\n", false));
    project.inside(&["--staged"], "mkdir src/venv; echo new > src/venv/a.py").succeeds();
    project.call("apply").succeeds();
    assert_eq!(project.read("src/venv/a.py"), "new\n");
}

#[test]
fn work_that_leaves_the_workspace_is_named_at_the_end() {
    let project = Project::dirty();
    let run =
        project.run("mv drafts /tmp/x; mv notes.txt ~/notes; mv one.txt /tmp/one; mv /tmp/one one.txt").succeeds();
    run.says("- drafts, to ").says("- notes.txt, to ").never_says("one.txt");
    project.call("undo drafts").succeeds();
    assert_eq!(project.read("drafts/idea.txt"), "idea\n");
}

#[test]
fn the_safe_ways_that_refusals_name_work() {
    let project = Project::dirty();
    project.write(".vscode/settings.json", "{}");
    project.run("git stash -qu; git reset -q --hard; git stash pop -q").succeeds();
    assert_eq!([".vscode/settings.json", "notes.txt"].map(|path| project.read(path)), ["{}", "notes\n"]);
    project.run("rm -rf .git").fails("lost-work").says("git bundle").never_says("git stash");
}

#[test]
fn staged_work_follows_a_renamed_workspace_and_does_not_bring_back_a_renamed_file() {
    let project = Project::clean();
    let session = Detached::start(&project, &["--staged"]);
    session.exec("echo x >> one.txt; echo x >> two.txt").succeeds();
    project.outside("mv two.txt second.txt");
    session.call("stop", &[]).succeeds();
    let renamed = project.workspace.with_file_name("renamed");
    std::fs::rename(&project.workspace, &renamed).unwrap();
    let there = |words: &[&str]| project.stockade(words).current_dir(&renamed).finish();
    there(&["apply"]).exits(1).says("- two.txt");
    there(&["apply", "one.txt"]).succeeds();
    assert_eq!((project.read(renamed.join("one.txt")).as_str(), renamed.join("two.txt").exists()), ("one\nx\n", false));
}

#[test]
fn a_rebase_can_be_taken_back_to_its_conflict() {
    let project = Project::clean();
    let session = Detached::start(&project, &[]);
    session
        .exec("git switch -q lonely; echo x > later.txt; git add .; git commit -qm x; ! git rebase -q main")
        .succeeds();
    let (id, stopped) = (checkpoint(&session), project.state());
    let resolve = |text: &str| format!("echo {text} > later.txt; git add .; GIT_EDITOR=true git rebase --continue");
    session.exec(&resolve("badly")).succeeds();
    project.call(&format!("undo --to {id}")).succeeds();
    assert_eq!(project.state(), stopped);
    project.outside(&(resolve("well") + "; git show lonely:later.txt")).says("well");
}

#[test]
fn a_file_that_stays_open_across_an_undo_is_named_and_can_still_be_undone_whole() {
    let project = Project::clean();
    let script = "exec 3>> one.txt; echo early >&3; echo ready; read go; echo late >&3; echo ready; read go";
    let running = Live::start(&mut project.session(&[], script));
    let (session, id) = (project.latest_session(), project.call("checkpoint").succeeds().stdout);
    let running = running.resume_until_ready();
    project.call(&format!("undo --to {}", id.trim())).succeeds().says("open for writing");
    assert_eq!(project.read("one.txt"), "one\nearly\n");
    running.resume().succeeds();
    project.call(&format!("undo {session}")).succeeds();
    assert_eq!(project.read("one.txt"), "one\n");
}

#[test]
fn paths_are_undone_one_after_the_other_along_with_what_is_staged_of_them() {
    let project = Project::clean();
    project.run("git rm -q one.txt; echo x >> two.txt; git add two.txt; echo x >> README.md").succeeds();
    project.call("undo one.txt").succeeds();
    project.call("undo two.txt").succeeds();
    assert_eq!(project.outside("git status -s").stdout, " M README.md\n");
}

#[test]
fn a_list_that_ignores_all_makes_a_folder_scratch_only_if_it_has_no_exceptions() {
    for (list, text, is_kept) in [(".gitignore", "*\n!*/\n!*.py\n", true), ("venv/.gitignore", "*\n", false)] {
        let project = Project::clean();
        project.write("venv/a.py", "mine");
        project.write(list, text);
        project.run(": > venv/a.py").succeeds();
        project.call("undo").succeeds();
        assert_eq!(project.read("venv/a.py") == "mine", is_kept, "{list}");
    }
}
