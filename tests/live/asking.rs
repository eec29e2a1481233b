//! The question about a host that is not listed.

use crate::site::{GET, Site};
use crate::support::{Finish, Terminal, binary, wait_until};

const QUESTION: &str = "which is not listed";

/// With the setting as `init` writes it.
fn site() -> Site {
    let site = Site::new();
    site.machine.stockade(&["init"]).finish().succeeds();
    site.machine.stockade(&["trust"]).finish().succeeds();
    site
}

fn session(site: &Site, flags: &[&str], script: &str) -> Terminal {
    let (proxy, program) = (format!("http_proxy={}", site.proxy()), binary());
    let start = ["env", &proxy, program.to_str().unwrap(), "run"];
    Terminal::start(&site.machine, &[&start, flags, &["--", "sh", "-c", script]].concat())
}

#[track_caller]
fn choose(terminal: &mut Terminal, choice: &str) {
    let view = terminal.displays("Esc: later");
    let line = view.lines().find(|line| line.contains(choice)).unwrap_or_else(|| panic!("{view}"));
    terminal.press(&format!("{}\r", line.split_whitespace().next().unwrap()));
}

#[test]
fn one_answer_serves_every_request_that_waits_and_all_later_ones() {
    let site = site();
    let script = format!(
        "{GET} -Z --parallel-immediate 'http://docs.test/[1-20]' 2>/dev/null | wc -l; {GET} http://docs.test/; \
         {GET} -d x http://docs.test/; read _"
    );
    let mut terminal = session(&site, &[], &script);
    terminal.displays("wants to read from docs.test");
    let waiting = || site.machine.stockade(&["review", "list", "--json"]).finish().json_lines().len();
    wait_until("all of them wait", || waiting() == 20);
    choose(&mut terminal, "this host for the session");
    assert!(terminal.displays("read-only-host").starts_with("20\nserved GET\n"));
    assert_eq!((site.plain.seen().len(), waiting()), (21, 0));
    assert!(!site.machine.read("stockade.toml").contains("docs.test"));
}

#[test]
fn this_request_is_only_that_and_a_no_is_remembered_until_the_host_is_allowed() {
    let site = site();
    let script = format!(
        "{GET} http://docs.test/1; read _; {GET} http://docs.test/2 >/dev/null 2>&1; {GET} http://docs.test/3 | grep Why; \
         read _; {GET} -d x http://docs.test/4"
    );
    let mut terminal = session(&site, &[], &script);
    choose(&mut terminal, "this request");
    terminal.displays("served GET");
    terminal.press("\r");
    choose(&mut terminal, "refuse it");
    terminal.displays("said no");
    site.machine.stockade(&["allow", "--host", "docs.test=write"]).finish().succeeds();
    terminal.press("\r");
    terminal.displays("served POST");
    assert_eq!(site.plain.seen().iter().map(|seen| seen.target.as_str()).collect::<Vec<_>>(), ["/1", "/4"]);
}

#[test]
fn a_saved_host_serves_the_next_session_with_no_question() {
    let site = site();
    let post = format!("{GET} -d x http://docs.test/");
    let mut terminal = session(&site, &[], &post);
    terminal.displays("wants to write to docs.test");
    choose(&mut terminal, "save it");
    terminal.displays("served POST");
    assert_eq!(terminal.status(), Some(0));
    site.session(&[]).exec(&post).succeeds();
}

#[test]
fn allow_in_another_terminal_answers_it_too() {
    let site = site();
    let mut terminal = session(&site, &[], &format!("{GET} http://docs.test/; read _"));
    terminal.displays(QUESTION);
    site.machine.stockade(&["allow", "--host", "docs.test"]).finish().succeeds();
    assert!(!terminal.displays("served GET").contains(QUESTION));
}

#[test]
fn nobody_is_asked_about_telemetry_or_what_would_be_refused_anyway() {
    let site = site();
    site.machine.write("../rules.cedar", r#"@id("no-paste") @why("No.") forbid (principal, action, resource) when { resource.name like "http://paste.test*" };"#);
    site.machine.write("../more.toml", "policy.files = ['rules.cedar']\nnetwork.telemetry = ['*.metrics.test']");
    let script =
        format!("for host in in.metrics.test paste.test docs.test; do {GET} http://$host/ 2>&1 | grep Rule; done");
    let mut terminal = session(&site, &["-p", "../more.toml"], &script);
    terminal.displays("wants to read from docs.test");
    assert_eq!(site.machine.verdicts(), ["deny unlisted-host", "deny no-paste", "review unlisted-host"]);
}

#[test]
fn with_nobody_there_the_refusal_is_immediate_and_names_the_grant() {
    let site = site();
    let get = format!("{GET} http://docs.test/");
    site.machine.inside(&[], &get).fails("`stockade allow --host docs.test`");
    let session = site.session(&["--", "sleep", "300"]);
    session.exec(&get).fails("`stockade allow --host docs.test`");
    session.call("allow", &["--host", "docs.test"]).succeeds();
    session.exec(&get).succeeds();
}
