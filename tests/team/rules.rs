//! The team's rules narrow each session, follow the server, and outlast an outage for a stated time.

use crate::scene::{RELEASE, Scene};
use crate::support::{DATABASE_PASSWORD, Finish, Live, Postgres, wait_until};
use crate::team::{Team, logs};

const NO_B: &str = r#"@id("no-b") @why("Not b.") forbid (principal, action, resource) when { resource.name like "https:*/b" };
@id("anything") @why("It widens nothing.") permit (principal, action, resource);"#;

fn reader(team: &Team) -> Scene {
    let job = team.job("0s");
    job.edit_profile("routes = [", "routes = [{ match = 'GET /*' },");
    job
}

#[test]
fn they_narrow_a_profile_and_never_widen_it() {
    let mut team = Team::start();
    team.restart_with("shop.cedar", NO_B);
    let job = reader(&team);
    job.run("get https://api.test/a; get https://api.test/b; get https://other.test/").says("the team's shop.cedar");
    assert_eq!(job.machine.verdicts(), ["allow granted-host", "deny no-b", "deny unlisted-host"]);
    job.machine
        .stockade(&["explain", "-p", "../profile.toml", "--url", "GET https://api.test/b"])
        .finish()
        .says("no-b");

    job.machine.write("../own.cedar", NO_B.replace("*/b", "*/c"));
    job.edit_profile("[server]", "[policy]\nfiles = ['own.cedar']\n[server]");
    job.run("get https://api.test/b; get https://api.test/c");
    assert_eq!(job.machine.verdicts(), ["deny no-b#2", "deny no-b"]);
}

#[test]
fn in_an_outage_work_goes_on_and_review_and_identity_are_refused() {
    let mut team = Team::start();
    team.restart_with("shop.cedar", NO_B);
    let (job, fresh) = (reader(&team), reader(&team));
    job.run("true").succeeds().never_says("stockade:");
    team.stop();
    let run = job.run(&format!("get https://api.test/a; get https://api.test/b; {RELEASE}")).succeeds();
    run.says("Its last rules hold for another")
        .says("This needs review, but the team's server at")
        .says("lacks part of this log");
    assert_eq!(job.machine.verdicts(), ["allow granted-host", "deny no-b", "deny review-failed"]);
    job.edit_profile("[identity]", "[identity]\nsource = 'server'");
    job.machine.stockade(&["identity", "token", "-p", "../profile.toml"]).finish().exits(125).says("cannot be reached");
    fresh.run("touch ran").exits(125).says("no recent copy of its rules");
    assert!(!fresh.machine.has("ran"));
}

#[test]
fn a_running_session_follows_them_and_stops_when_they_lapse() {
    let mut team = Team::with("", "offline_for = '3s'");
    let job = reader(&team);
    let until = |path, text| {
        format!("for _ in $(seq 600); do get https://api.test/{path} | grep -q {text} && break; sleep 0.1; done")
    };
    // With no rules, even `sleep` is refused.
    let through_the_lapse = "for _ in $(seq 600); do sleep 0.1 || break; done
        n=0; until sleep 0.1 || [ $((n += 1)) = 50000 ]; do :; done 2>&-";
    let script =
        [&until("b", "200"), "echo ready", &until("b", "no-b"), through_the_lapse, &until("a", "200")].join("\n");
    job.machine.write("script", format!("{}{script}", crate::scene::FUNCTIONS));
    let (session, has) =
        (Live::start(&mut job.session("sh script")), |text: &str| logs(&job.machine)[0].1.contains(text));
    team.restart_with("shop.cedar", NO_B);
    wait_until("the new rule counts", || has("no-b") && has(r#""event":"rules""#));
    team.stop();
    wait_until("the rules lapse", || has("team-rules-lapsed"));
    job.run("true").exits(125).says("no recent copy");
    team.resume();
    session.finish().succeeds();
    let log = logs(&job.machine).remove(0).1;
    assert!(log.rfind("granted-host") > log.rfind("team-rules-lapsed"));
}

#[test]
fn a_session_that_the_server_does_not_know_never_starts() {
    let team = Team::start();
    let job = team.job("0s");
    job.run("true").succeeds();
    job.edit_profile("project = 'shop'", "project = 'bank'");
    job.run("true").exits(125).says("no project \"bank\"");
    job.machine.write("../token/jwt", "");
    job.run("true").exits(125).says("stockade login");
    job.edit_profile("[review]", "[review]\nauthority = [{ reviewers = ['me'] }]");
    job.run("true").exits(125).says("the server says who may approve");
}

#[test]
fn a_token_that_nothing_renews_is_warned_of_if_it_is_short() {
    let team = Team::start();
    let job = team.job("0s");
    job.edit_profile("[identity]\nfile", "[identity]\nenv = 'TOKEN'\n# file");
    let with_life = |seconds: u64| {
        let mut claims = team.claims("shop:job");
        claims["exp"] = (jsonwebtoken::get_current_timestamp() + seconds).into();
        job.session("true").env("TOKEN", crate::team::PLATFORM_KEY.sign(&claims).unwrap()).finish().succeeds()
    };
    with_life(300).says("expires in");
    with_life(3600).never_says("expires in");
}

#[test]
fn a_new_rule_stops_a_read_that_an_open_connection_has_made_before() {
    let mut team = Team::with("", "offline_for = '20s'");
    let job = team.job("0s");
    let postgres = Postgres::start(&job.machine);
    let host = format!("[hosts.'localhost:{}']\nprotocol = 'postgres'\nenvironment = 'test'\n[server]", postgres.port);
    job.edit_profile("[server]", &host);
    let reads = r"for _ in $(seq 600); do printf '%s\n' 'TABLE pg_am \g /dev/null' '\echo ready'; sleep 0.1; done";
    let psql = format!("PGPASSWORD={DATABASE_PASSWORD} psql -Xv ON_ERROR_STOP=1 -h localhost -p {}", postgres.port);
    let session = Live::start(&mut job.session(&format!("{reads} | {psql} -U admin app")));
    team.restart_with("shop.cedar", &NO_B.replace("https:*/b", "postgres:*/pg_am"));
    session.finish().fails("Rule: no-b");
}
