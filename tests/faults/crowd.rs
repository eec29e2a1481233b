use std::process::Stdio;

use crate::site::{Site, is_running};
use crate::support::Run;

#[test]
fn a_hundred_sessions_at_once_in_a_new_workspace_all_succeed_and_leave_nothing() {
    let site = Site::new(600, "");
    let (before, mark) = (site.status(), format!("crowd-{}", std::process::id()));
    let start = |number| {
        let script = format!(
            "setsid sh -c 'sleep 600; : {mark}' & ! cat .env; echo {number} >own-{number}; mktemp >>~/shared; get -d @own-{number} https://api.test/; get -X POST https://api.test/deploy/same"
        );
        site.session(&script).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let sessions: Vec<_> = (0..100).map(start).collect();
    for (number, session) in sessions.into_iter().enumerate() {
        Run::from(session.wait_with_output().unwrap())
            .succeeds()
            .says(&format!("{number} [200]"))
            .says("is pending")
            .never_says("K=fake");
    }
    assert!(!is_running(&mark));
    let logs = site.logs();
    assert!(logs.len() == 100 && logs.iter().all(|(result, _)| result == "intact"));
    assert_eq!((site.api.seen().len(), &site.machine.latest_proposal()["attempts"]), (100, &100.into()));
    site.machine.outside("test $(ls own-* | wc -l) = 100; rm own-*");
    assert_eq!(site.status(), before);
    assert_eq!(
        site.machine.outside("find ../.local -name '*.open' -o -name '.tmp*' -o -name '*.displaced-*'").stdout,
        ""
    );
}
