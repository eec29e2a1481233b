//! The console finds things, counts exactly, and says who decided what.

use serde_json::json;

use crate::client::Client;
use crate::scene::RELEASE;
use crate::support::Finish;
use crate::team::{Team, logs};

/// A log with a real session's start, and then that many refusals by each rule.
fn upload(team: &Team, start: &str, refusals: &[(&str, usize)]) -> String {
    let mut start: serde_json::Value = serde_json::from_str(start.lines().next().unwrap()).unwrap();
    let id = format!("{}-many", start["session"].as_str().unwrap());
    start["session"] = id.clone().into();
    let mut lines = vec![start.to_string()];
    for rule in refusals.iter().flat_map(|(rule, count)| std::iter::repeat_n(rule, *count)) {
        let resource = format!("https://{}.test/", lines.len() % 1500);
        let action = json!({"verb": "read", "kind": "host", "resource": resource, "environment": "test", "reversible": true, "own": false, "tier": 0});
        let previous = ledger::digest(lines.last().unwrap().as_bytes());
        let record = json!({"seq": lines.len(), "time": start["time"], "session": id, "prev": previous, "event": "decision", "verdict": "deny", "rule": rule, "why": "", "action": action});
        lines.push(record.to_string());
    }
    for batch in lines.chunks(4000) {
        team.workload("shop:job")
            .call(&format!("POST /api/v1/projects/shop/sessions/{id}/records"), batch.join("\n") + "\n")
            .is(200);
    }
    id
}

#[test]
fn counts_are_exact_past_every_cap_and_lead_to_their_rows() {
    let team = Team::start();
    let (job, dev) = (team.job("0s"), team.person("dev", "shop"));
    job.run("true").succeeds();
    let id = upload(&team, &logs(&job.machine)[0].1, &[("early", 10_499), ("late", 1601)]);
    let report = dev.get("/api/v1/projects/shop/report").json();
    assert_eq!([&report["refused"], &report["by_rule"][1]["refused"]], [12_100, 1601]);
    assert!(report["cut_short"].as_array().unwrap().contains(&"by_target".into()));
    dev.get("/report").says("1,601").says("/records?rule=late").says("<svg");
    dev.get("/records?rule=late").says("This page has 100 of 1,601").says("/sessions?rule=late");
    dev.get("/records?host=7.test").says("<b>9</b> refused");
    dev.get("/sessions?rule=late").says(&id).says("12,100 refused");

    let (mut rows, mut cursor) = (0, String::new());
    for _ in 0..2 {
        let page = dev.get(&format!("/api/v1/near-misses?rule=late&limit=1000{cursor}")).json();
        rows += page["items"].as_array().unwrap().len();
        cursor = format!("&cursor={}", page["next"].as_str().unwrap_or_default().replace(' ', "+"));
    }
    assert_eq!(rows, 1601);
}

#[test]
fn sessions_and_proposals_are_found_by_id_person_day_rule_and_result() {
    let team = Team::start();
    let (job, laptop, lead) = (team.job("0s"), team.job("0s"), team.person("lead", "release"));
    team.log_in(&laptop.machine, "dev", "shop");
    job.run("get http://other.test/100%_sure").succeeds();
    laptop.run(RELEASE).says("is pending");
    let (ci, own, proposal) =
        (logs(&job.machine).remove(0).0, logs(&laptop.machine).remove(0).0, team.await_pending(&lead));
    let day = format!("{}-{}-{}", &own[..4], &own[4..6], &own[6..8]);
    let found = |list: &str, query: &str| {
        let page = lead.get(&format!("/api/v1/{list}?{query}")).json();
        Vec::from_iter(page["items"].as_array().unwrap().iter().map(|item| item["id"].as_str().unwrap().to_owned()))
    };
    for (query, id) in [
        (format!("q={}", &ci[ci.len() - 6..]), &ci),
        ("q=100%25_SURE".into(), &ci),
        ("rule=unlisted-host".into(), &ci),
        (format!("person=dev&day={day}"), &own),
        ("rule=deploy&state=ended".into(), &own),
    ] {
        assert_eq!(found("sessions", &query), std::slice::from_ref(id), "{query}");
        lead.get(&format!("/sessions?{query}")).says(id);
    }
    for query in [
        "person=dev",
        "rule=deploy",
        "state=pending",
        "q=RELEASES",
        &format!("session={own}"),
        &format!("q={}", &proposal[2..8]),
    ] {
        assert_eq!(found("proposals", query), std::slice::from_ref(&proposal), "{query}");
    }
    for nothing in ["person=eve", "day=2001-01-01", "rule=%25", "q=%27%20OR%201=1"] {
        assert!(found("sessions", nothing).is_empty() && found("proposals", nothing).is_empty(), "{nothing}");
    }
    lead.call("GET /sessions?day=yesterday", "").is(400).says("day");
    lead.with("Accept: text/html").call("GET /nowhere", "").is(404).says("<h1>");

    laptop
        .machine
        .write("../new.cedar", r#"@id("none") @why("No.") forbid (principal, action == Action::"deploy", resource);"#);
    let replay = |project| {
        laptop
            .machine
            .stockade(&["policy", "replay", "--rules", "../new.cedar", "--project", project, "--since", "2020-01-01"])
            .finish()
    };
    replay("shop").exits(1).says("would be deny (none)").says("in 2 sessions");
    replay("bank").exits(125).says("no project");
}

#[test]
fn the_pages_say_who_has_decided_and_what_is_mine() {
    let team = Team::start();
    let [ann, bob, cy] = ["ann", "bob", "cy"].map(|name| team.person(name, "release"));
    let mut submission = Client::submission("shop", "role");
    submission["facts"]["action"]["kind"] = "iam_policy".into();
    let id = team.workload("shop:job").call("POST /api/v1/proposals", submission).is(200).json()["proposal"]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    ann.get("/").says("Yours to decide (1)");
    team.person("admin", "admins")
        .get(&format!("/proposals/{id}"))
        .says("value=\"reject\"")
        .never_says("value=\"approve\"");
    ann.approve(&id).is(200);
    ann.get("/").says("Waiting for others (1)").says("1 of 2").never_says("Yours to decide");
    bob.get("/").says("Yours to decide (1)");
    bob.approve(&id).is(200);
    cy.get("/proposals").says("ann").says("bob");
    cy.approve(&id).is(409).says("bob").never_says("cannot become");
}

#[test]
fn a_log_out_ends_the_terminal_that_it_confirmed() {
    let team = Team::start();
    let (lead, elsewhere) = (team.person("lead", "release"), team.person("lead", "release"));
    let terminal = team.stranger().with(&lead.headers[1]);
    terminal.get("/api/v1/login");
    lead.call("POST /logout", lead.csrf()).is(200);
    terminal.call("GET /api/v1/login", "").is(401);
    elsewhere.get("/api/v1/login");
}

#[test]
fn a_guarded_edit_that_is_approved_in_a_browser_is_applied_by_the_next_session() {
    let team = Team::start();
    let (job, lead) = (team.job("0s"), team.person("lead", "release"));
    job.run("echo new >Jenkinsfile").succeeds().says("the next session here applies it");
    let id = team.await_pending(&lead);
    job.run("test ! -e Jenkinsfile").succeeds().never_says("applied");
    lead.approve(&id).is(200);
    lead.get(&format!("/proposals/{id}")).says("The next session in").says(&format!("stockade review execute {id}"));
    job.run("cat Jenkinsfile").succeeds().says("is now applied").says("new");
    assert_eq!(lead.proposal(&id)["state"], "done");
    job.run("true").succeeds().never_says("stockade:");

    job.run("echo other >Jenkinsfile").succeeds();
    let id = team.await_pending(&lead);
    lead.call(&format!("POST /api/v1/proposals/{id}/decisions"), lead.verdict(&id, false)).is(200);
    job.run("grep new Jenkinsfile").succeeds().says("is rejected, and will not be applied");
}

#[test]
fn a_machine_s_report_has_the_prompts_and_decisions_of_the_server() {
    let team = Team::start();
    let (job, lead) = (team.job("0s"), team.person("lead", "release"));
    team.log_in(&job.machine, "dev", "shop");
    job.run(RELEASE).says("is pending");
    lead.approve(&team.await_pending(&lead)).is(200);
    let report = job.machine.stockade(&["report", "--json"]).finish().succeeds().json_lines().remove(0);
    assert_eq!((&report["prompts"], &report["proposals"][0]["reviewers"]), (&json!(1), &json!(["lead"])));
    let id = logs(&job.machine).remove(0).0;
    job.machine.stockade(&["report", "--html", &id]).finish().succeeds().says("<html");
    assert!(!job.machine.has(id));
}
