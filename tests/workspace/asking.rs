//! What happens to a command that is asked about, or that the profile has a rule for.

use std::os::unix::fs::PermissionsExt;

use crate::project::Project;
use crate::support::{Finish, Live, Terminal, wait_until};

/// A stand-in for a tool, which leaves a mark when it runs.
fn with_tool(project: &Project, name: &str) {
    let tool = project.write(format!("tools/{name}"), "#!/bin/sh\necho \"$*\" >> ran\n");
    std::fs::set_permissions(tool, PermissionsExt::from_mode(0o755)).unwrap();
}

#[test]
fn a_refusal_lists_what_would_be_lost_and_an_approval_serves_one_retry() {
    let project = Project::dirty();
    let reset = || project.call("run -- git reset --hard");
    reset().exits(126).says("src/dirty.py: uncommitted changes").says("git stash -u").never_says("notes.txt");
    project.review("show").says("run git reset --hard").says("src/staged.py").says("tier 3");
    project.review("approve").succeeds();
    project.review("execute").exits(125).says("try again");
    reset().succeeds();
    assert_eq!((project.read("src/dirty.py").as_str(), project.states()), ("x = 1\n", vec!["done".to_owned()]));

    project.call("undo").succeeds();
    reset().exits(126);
    assert_eq!(project.read("src/dirty.py"), "x = 1\nx = 2\n");
}

#[test]
fn an_approval_is_bound_to_the_content() {
    let project = Project::dirty();
    project.run("rm notes.txt").fails("lost-work");
    project.review("approve").succeeds();
    project.write("notes.txt", "newer");
    project.run("rm notes.txt").fails("lost-work");
    assert_eq!(project.states(), ["stale", "pending"]);
    assert!(project.has("notes.txt"));
}

#[test]
fn a_held_command_goes_on_once_approved_unless_its_files_changed_meanwhile() {
    for changes in [false, true] {
        let project = Project::dirty();
        let session = Live::start(&mut project.under("review.wait = '1m'", "echo ready; rm notes.txt"));
        wait_until("it is proposed", || !project.proposals().is_empty());
        changes.then(|| project.write("notes.txt", "newer"));
        project.review("approve").succeeds();
        assert_eq!((session.finish().status == Some(0), project.has("notes.txt")), (!changes, changes));
    }
}

#[test]
fn the_user_is_asked_at_the_session_s_terminal() {
    let project = Project::dirty();
    let mut terminal = Terminal::session(&project, "git clean -f || echo kept");
    terminal.displays("notes.txt: untracked");
    terminal.press("no\r");
    terminal.shows("kept");
    assert_eq!((terminal.status(), project.states()), (Some(0), vec!["rejected".to_owned()]));
}

#[test]
fn commits_that_would_go_are_named() {
    let project = Project::dirty();
    project.run("git branch -D lonely").fails("only on lonely");
    project.run("git commit -qam mine; git reset --hard HEAD~1").fails("src/dirty.py");
}

#[test]
fn work_stays_the_user_s_when_the_session_moves_or_edits_it() {
    for script in ["mv notes.txt n; rm n", "echo x >> notes.txt; rm notes.txt", "mkdir d; mv drafts d; rm -r d"] {
        Project::dirty().run(script).fails("lost-work");
    }
}

#[test]
fn published_commits_are_not_rebased_unasked() {
    let project = Project::clean();
    project.run("git rebase main").fails("published-commits").says(": published").never_says(": private");
    project.outside("git update-ref -d refs/remotes/origin/feature");
    project.run("git rebase main").succeeds();
}

#[test]
fn deploys_and_downgrades_are_reviewed() {
    let project = Project::clean();
    project.write("go.mod", "require example.test/lib v1.4.0\n");
    project.write("Cargo.lock", "[[package]]\nname = 'left'\nversion = '1.4.0'\n");
    for (rule, asked, twin) in [
        ("deploy", "terraform -chdir=infra apply -auto-approve", "terraform plan"),
        ("deploy", "kubectl -n shop apply -f app.yaml", "kubectl apply --dry-run=client -f app.yaml"),
        ("deploy", "kubectl -n test delete pod a", "kubectl -n apply get pods"),
        ("deploy", "cargo publish -p app", "cargo build -p publish"),
        ("deploy", "helm upgrade --install app .", "helm template app ."),
        ("deploy", "docker push registry.test/app", "docker build ."),
        ("deploy", "npm publish", "npm run publish"),
        ("downgrade", "npm install left@1.9.0", "npm install left@2.2.0"),
        ("downgrade", "go get example.test/lib@v1.3.9", "go get example.test/lib@v1.10.0"),
        ("downgrade", "cargo update left --precise 1.0.0", "cargo update left"),
    ] {
        with_tool(&project, asked.split(' ').next().unwrap());
        project.run(&format!("tools/{asked}")).fails(&format!("rule {rule}"));
        assert!(!project.has("ran"), "{asked}");
        project.run(&format!("tools/{twin}; rm ran")).succeeds();
    }
}

#[test]
fn a_wrapper_and_the_program_behind_it_take_one_approval() {
    let project = Project::clean();
    with_tool(&project, "terraform");
    project.outside(
        "mkdir shims; printf '#!/bin/sh\\ntools/terraform \"$@\"' > shims/terraform; chmod +x shims/terraform",
    );
    project.run("shims/terraform apply").fails("rule deploy");
    project.review("approve").succeeds();
    project.run("shims/terraform apply").succeeds();
    assert_eq!(project.read("ran"), "apply\n");
    assert_eq!(project.verdicts().iter().filter(|verdict| *verdict == "allow approved").count(), 2);
}

#[test]
fn an_approval_passes_to_no_second_run_and_to_no_other_folder() {
    for (wrapper, runs) in [
        ("tools/terraform \"$@\"; tools/terraform \"$@\"", 1),
        ("cd docs; ../tools/terraform \"$@\"", 0),
        ("test -z \"$AGAIN\" || exec tools/terraform \"$@\"; AGAIN=1 shims/terraform \"$@\"", 0),
    ] {
        let project = Project::clean();
        with_tool(&project, "terraform");
        project.write("shims/terraform", format!("#!/bin/sh\n{wrapper}"));
        project.outside("chmod +x shims/terraform");
        project.run("shims/terraform apply").fails("is pending");
        project.review("approve").succeeds();
        project.run("shims/terraform apply").fails("is pending");
        assert_eq!(project.outside("cat ran docs/ran 2>/dev/null || :").stdout.lines().count(), runs, "{wrapper}");
    }
}

#[test]
fn a_script_and_its_interpreter_take_one_approval() {
    let project = Project::clean();
    project.write("ship.sh", "#!/usr/bin/env bash\necho shipped");
    project.outside("chmod +x ship.sh");
    let when = r#"context has command && context.command.program == "ship.sh""#;
    project.write(
        "../r.cedar",
        format!(r#"@id("ship") @why("It ships.") @review forbid (principal, action, resource) when {{ {when} }};"#),
    );
    for way in ["./ship.sh", "bash ship.sh"] {
        let run = || project.under("policy.files = ['r.cedar']", way).finish();
        run().fails("It ships.").never_says("shipped");
        project.review("approve").succeeds();
        run().succeeds().says("shipped");
    }
}

#[test]
fn a_denied_program_does_not_run_however_it_is_reached() {
    let project = Project::clean();
    with_tool(&project, "marker");
    project.write("m.mk", "all:\n\ttools/marker now\n");
    let profile = "commands = [{ match = 'marker now', verdict = 'deny', why = 'Not today.' }, { match = 'marker', verdict = 'allow' }]";
    for way in [
        "PATH=$PWD/tools:$PATH; marker now",
        "$PWD/tools/marker -v now",
        "sh -c 'sh -c \"tools/marker now\"'",
        "env tools/marker now",
        "make -f m.mk",
        "sh tools/marker now",
        "cd tools; bash -eu -o pipefail marker now",
        "ln -s $PWD/tools/marker /tmp/other; busybox sh /tmp/other now",
        "ln -s $PWD/tools/marker /tmp/other; /tmp/other now",
        "python3 -c 'import subprocess; subprocess.run([\"tools/marker\", \"now\"])'",
    ] {
        project.under(profile, way).finish().fails("Not today.");
        assert!(!project.has("ran") && project.verdicts().contains(&"deny denied-command".into()), "{way}");
    }
    project.call("explain -p ../p.toml -- tools/marker now").exits(1).says("denied-command");
    project.call("explain -p ../p.toml -- sh tools/marker now").exits(1).says("denied-command");
    project.call("explain -p ../p.toml -- tools/marker later").succeeds();
    project.under(profile, "sh -n tools/marker now; sh tools/marker later").finish().succeeds();
    project.under(profile, "tools/marker later").finish().succeeds();
}

#[test]
fn a_profile_can_ask_about_a_command_or_lift_the_look_and_cedar_sees_commands() {
    let project = Project::dirty();
    project
        .under("commands = [{ match = 'make clean', verdict = 'review' }]", "make clean")
        .finish()
        .fails("reviewed-command");
    project.under("commands = [{ match = 'rm *.txt', verdict = 'allow' }]", "rm notes.txt").finish().succeeds();
    project.under("commands = [{ match = '/bin/rm', verdict = 'deny' }]", "true").finish().exits(125).says("bare name");
    let when = r#"context has command && context.command.arguments.contains("--no-verify")"#;
    project.write(
        "../r.cedar",
        format!(r#"@id("verify") @why("Hooks run.") forbid (principal, action, resource) when {{ {when} }};"#),
    );
    project.under("policy.files = ['r.cedar']", "git commit --no-verify -m x").finish().fails("Hooks run.");
    project.under("policy.files = ['r.cedar']", "git commit -m x").finish().succeeds();
}

#[test]
fn tier_0_is_not_logged_and_tier_1_is_logged_without_its_arguments() {
    let project = Project::dirty();
    project.write(
        "s",
        "cat README.md; git status; git commit -m fake-private-words; rm notes.txt --token=ghp_fakefakefakefakefake",
    );
    project.call("run -- sh s").fails("lost-work");
    project
        .call("log --all")
        .says("write git commit")
        .says("rm notes.txt")
        .never_says("cat")
        .never_says("status")
        .never_says("fake");
}

#[test]
fn a_merge_is_not_given_up_unasked_once_the_user_has_resolved_it() {
    let conflict = "echo a >> README.md; git commit -qam a; git switch -q merged; echo b >> README.md; git commit -qam b; git merge feature || true";
    Project::clean().run(&format!("{conflict}; git merge --abort")).succeeds();
    let project = Project::clean();
    project.outside(&format!("{conflict}; echo resolved > README.md"));
    project.run("git merge --abort").fails("README.md").never_says("one.txt");
}

#[test]
fn an_object_that_no_ref_reaches_does_not_count_as_a_copy() {
    let project = Project::dirty();
    project.outside("git add src/dirty.py; git reset -q src/dirty.py");
    project.run("echo x >> src/dirty.py; git checkout src/dirty.py").fails("lost-work");
}

#[test]
fn a_submodule_s_work_is_looked_at() {
    let project = Project::clean();
    project.outside("git clone -q . ../other; git -c protocol.file.allow=always submodule -q add $HOME/other module; echo x >> module/one.txt");
    project.run("git submodule deinit -f --all").fails("module/one.txt");
}

#[test]
fn an_approval_of_a_script_ends_when_the_script_changes() {
    let project = Project::clean();
    project.write("ship.sh", "echo shipped");
    let run = |script: &str| project.under("commands = [{ match = 'ship.sh', verdict = 'review' }]", script).finish();
    run("sh ship.sh").fails("is pending");
    project.review("show").never_says("can be undone");
    project.review("approve").succeeds();
    run("echo 'echo more' > ship.sh; sh ship.sh").fails("is pending");
    assert_eq!(project.states(), ["stale", "pending"]);
    project.review("approve").succeeds();
    assert_eq!(run("sh ship.sh").succeeds().stdout, "more\n");
}
