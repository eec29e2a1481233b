//! SIGKILL for the supervisor or init, at a seeded moment from before the walls to after the command.

use std::fs;
use std::process::Stdio;
use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::site::{Site, is_running};
use crate::support::{Finish, wait_until};

#[test]
fn a_kill_at_any_moment_leaves_no_child_litter_unrecorded_effect_or_second_spending() {
    let (site, mut random, mark) =
        (Site::new(600, ""), fastrand::Rng::with_seed(10), format!("mark-{}", std::process::id()));
    let (machine, before, mut whole) = (&site.machine, site.status(), None);
    let mut outcomes = std::collections::BTreeMap::new();
    for round in 0..=crate::scaled("STOCKADE_KILLS", 16) {
        let deploy = format!("get -X POST https://api.test/deploy/{round}");
        site.run(&deploy).says("is pending");
        machine.review_latest("approve").succeeds();
        let script = format!(
            "setsid sh -c 'sleep 600; : {mark}' & echo more >>a; mkdir -p new/deep; get -d 1 https://api.test/{round}/first
            mv b new/deep/b; {deploy}; for n in 1 2 3 4 5; do echo $n >new/$n; done; get -d 2 https://api.test/{round}/last; chmod +x a"
        );
        let (known, started) = (site.logs().len(), Instant::now());
        let mut session = site.session(&script).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        // The first round is not killed, and says how long a whole one takes.
        if let Some(whole) = whole {
            std::thread::sleep(std::time::Duration::mul_f64(whole, random.f64() * 1.05));
            let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", session.id())).unwrap();
            let init = children.split_whitespace().next().filter(|_| round % 2 == 0);
            let _ = kill(Pid::from_raw(init.map_or(session.id() as i32, |id| id.parse().unwrap())), Signal::SIGKILL);
        }
        session.wait().unwrap();
        whole.get_or_insert(started.elapsed());
        wait_until("no process of it is left", || !is_running(&mark));

        let (result, records) = site.logs().into_iter().nth(known).unwrap_or(("none".into(), Vec::new()));
        assert_ne!(result, "broken", "round {round}: {records:?}");
        *outcomes.entry(result).or_insert(0) += 1;
        for seen in site.api.seen().iter().filter(|seen| seen.target.split('/').any(|part| part == round.to_string())) {
            let resource = format!("https://api.test{}", seen.target);
            assert!(
                records.iter().any(|record| record["verdict"] == "allow" && record["action"]["resource"] == resource),
                "{resource}"
            );
        }
        machine.review_latest("execute");
        let deploys = site.api.seen().iter().filter(|seen| seen.target == format!("/deploy/{round}")).count();
        let proposal = machine.latest_proposal();
        let state = &proposal["state"];
        // The client can die between the claim of its approval and the gate's receipt of it.
        let was_not_sent = state == "failed" && deploys == 0 && proposal.to_string().contains("its client had gone");
        assert!(
            deploys <= 1 && (state == "unknown" || was_not_sent || (state == "done" && deploys == 1)),
            "round {round}: {deploys} and {proposal}"
        );

        if site.status() != before {
            machine.stockade(&["undo", "--yes", records[0]["session"].as_str().unwrap()]).finish().succeeds();
        }
        assert_eq!(site.status(), before, "round {round}");
        assert!(!machine.has("new"), "round {round}");
    }
    // The next start finishes the journal of the last that was killed.
    site.run("true").succeeds();
    assert_eq!(
        machine.outside("find ../.local -type d -name '*.open' -exec ls {} +").stdout.matches("header").count(),
        0
    );
    println!("the logs of the killed sessions: {outcomes:?}");
    assert!(outcomes.contains_key("unfinished"));
}
