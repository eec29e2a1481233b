//! Too much: on the disk, in the log, and in the table of processes.

use crate::site::{Site, usage};
use crate::support::{Finish, Live};

#[test]
fn with_a_full_disk_nothing_happens_unrecorded_or_unsaved_and_work_goes_on_once_there_is_room() {
    let site = Site::new(600, "");
    let machine = &site.machine;
    machine.write("large", "x".repeat(200_000));
    // The home is on the disk of the state, so the session can fill it and free it itself. The padding crosses a page.
    let script = "get https://api.test/before; head -c 9000000 /dev/zero >~/filler || true
        get \"https://api.test/full-$(printf %05000d 0)\" || true; (echo more >>large) || echo unchanged
        : >~/filler; get https://api.test/after; echo more >>a";
    let mount = r#"mount -t tmpfs -o size=2m none "$STOCKADE_HOME"; cp ../.local/state/stockade/identity.json "$STOCKADE_HOME""#;
    let mut session = site.session(script);
    // A start that finds it full leaves nothing there.
    let script = r#""$@" && "$1" verify && "$1" undo --yes && cd "$STOCKADE_HOME" && ! cat /dev/zero >full &&
        cd - && ! "$1" run -- true && ! ls "$STOCKADE_HOME"/sessions/*.open"#;
    let mut both = machine.with_mounts(mount, script, &mut session);
    let run = both.env("STOCKADE_HOME", machine.folder("../small")).finish().succeeds();
    run.says("unchanged").says("No space left").says("intact");
    assert_eq!(site.api.seen().iter().map(|seen| &seen.target).collect::<Vec<_>>(), ["/before", "/after"]);
    assert_eq!((machine.read("large").len(), machine.read("a")), (200_000, "a\n".into()));
}

#[test]
fn a_flood_of_refusals_is_counted_and_hides_no_other_record() {
    let site = Site::new(600, "");
    let flood = "curl -s \"http://other.test/$(printf %030000d 0)/[1-400]\" >/dev/null";
    let session = Live::start(&mut site.session(&format!("{flood}; echo ready; read go; {flood}; {flood}; echo ready; read go; get -k https://api.test/a/../b --path-as-is; get https://api.test/")));
    let early = usage(session.id());
    let session = session.resume_until_ready();
    assert!(usage(session.id()).0 < early.0 + 2048, "{early:?} and {:?}", usage(session.id()));
    session.resume().succeeds().says("[200]");

    let (result, records) = site.logs().remove(0);
    assert!(result == "intact" && serde_json::json!(records).to_string().len() < 10 << 20);
    assert!(site.machine.verdicts().ends_with(&["deny malformed-request".into(), "allow granted-host".into()]));
    assert_eq!(site.machine.stockade(&["report", "--json"]).finish().json_lines()[0]["refused"], 1201);
    site.machine.stockade(&["log"]).finish().says("more refusals by the rule unlisted-host");
}

#[test]
fn so_is_a_flood_of_retries_or_of_long_methods_and_a_new_proposal_is_still_written() {
    let site = Site::new(600, "");
    site.run(
        r#"long=$(printf %030000d 0 | tr 0 A); curl -s --http1.1 -X $long "http://other.test/[1-400]" >/dev/null
        curl -s --http1.1 -X POST "https://api.test/deploy/$long#[1-400]" >/dev/null; get -X POST https://api.test/deploy/new"#,
    )
    .says("is pending");
    let omitted = site.machine.records("omitted");
    assert!(["unlisted-host", "deploy"].iter().all(|rule| omitted.iter().any(|record| record["rule"] == *rule)));
    let log = serde_json::json!(site.logs()).to_string();
    assert!(log.len() < 18 << 20 && log.contains("/deploy/new"));
}

#[test]
fn past_the_log_s_limit_all_is_refused_and_the_log_still_ends() {
    let site = Site::new(600, "[limits]\nlog = '1MB'");
    site.run("curl -s --http1.1 \"https://api.test/$(printf %030000d 0)/[1-60]\"").says("`log` under [limits]");
    let (result, records) = site.logs().remove(0);
    let allowed = records.iter().filter(|record| record["rule"] == "granted-host").count();
    assert!(
        result == "intact" && (20..40).contains(&allowed) && site.api.seen().len() == allowed,
        "{result}, {allowed}"
    );
    site.run("get https://api.test/").says("[200]");
}

#[test]
fn a_fork_loop_meets_its_limit_and_the_session_goes_on() {
    let site = Site::new(600, "[limits]\nprocesses = 40");
    let program = "import os, signal
made = []
try:
    for _ in range(2000):
        made.append(os.fork() or signal.pause())
except BlockingIOError:
    print('stopped' if len(made) < 40 else 'late')
for child in made:
    os.kill(child, 9), os.waitpid(child, 0)";
    site.machine.write("loop.py", program);
    site.run("python3 loop.py; get https://api.test/").succeeds().says("stopped").says("[200]");
}
