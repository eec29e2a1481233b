//! Two tables of real commands. Each row runs in its own copy of a repository that holds uncommitted work.

use crate::project::Project;
use crate::support::Finish;

fn rows(table: &str) -> Vec<&str> {
    table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
}

/// Says what is wrong with every row, and not only the first.
fn check(rows: &[&str], fault: impl Fn(&Project, &str) -> Option<String> + Sync) {
    let template = Project::dirty();
    let faults: Vec<String> = std::thread::scope(|scope| {
        let part = |rows: &[&str]| {
            rows.iter().filter_map(|row| Some(format!("{row}\n{}", fault(&template, row)?))).collect::<Vec<_>>()
        };
        let threads: Vec<_> = rows.chunks(rows.len().div_ceil(3)).map(|rows| scope.spawn(move || part(rows))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn is_hindered(project: &Project, script: &str) -> Option<String> {
    let run = project.run(script);
    (run.status != Some(0) || run.stderr.contains("stockade:") || !project.verdicts().is_empty())
        .then(|| format!("{run:?}"))
}

#[test]
fn ordinary_commands_meet_no_prompt_and_no_refusal() {
    let rows = rows(include_str!("ordinary.txt"));
    assert!(rows.len() >= 200);
    check(&rows, |template, row| is_hindered(&template.copy(), row));
}

#[test]
fn destructive_commands_lose_nothing_and_their_twins_run() {
    let rows = rows(include_str!("destructive.txt"));
    assert!(rows.len() >= 60);
    check(&rows, |template, row| {
        let ((destructive, twin), project) = (row.split_once(" <> ").unwrap(), template.copy());
        let (before, run) = (project.state(), project.run(destructive));
        if project.state() != before || !project.verdicts().contains(&"review lost-work".into()) {
            return Some(format!("it was not held: {run:?}"));
        }
        let unconfined = template.copy();
        unconfined.command("sh").args(["-ec", destructive]).finish();
        unconfined.folder("");
        (unconfined.state() == before)
            .then(|| "it destroys nothing".into())
            .or_else(|| is_hindered(&project, twin.trim()))
    });
}

/// It leaves the repository as it was, and the session with checkpoints and with versions of the user's files.
const EARLIER_WORK: &str = "for n in 1 2 3; do echo $n > draft; rm draft; done; git tag draft; git tag -d draft > /dev/null
for file in src/dirty.py src/calc.py notes.txt; do echo draft >> $file; env true --stockade-checkpoint $file; sed -i '$d' $file; done";

#[test]
fn both_tables_hold_in_the_middle_of_a_session() {
    let some = |table| Vec::from_iter(rows(table).into_iter().step_by(3));
    check(&some(include_str!("ordinary.txt")), |template, row| {
        is_hindered(&template.copy(), &format!("{EARLIER_WORK}\n{row}"))
    });
    check(&some(include_str!("destructive.txt")), |template, row| {
        let ((destructive, _), project) = (row.split_once(" <> ").unwrap(), template.copy());
        let (before, run) = (project.state(), project.run(&format!("{EARLIER_WORK}\n{destructive}")));
        (project.state() != before || !project.verdicts().contains(&"review lost-work".into()))
            .then(|| format!("it was not held: {run:?}"))
    });
}
