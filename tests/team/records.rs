//! Logs reach the server whole and once, and a machine cannot take back what it has sent.

use nix::sys::signal::Signal;

use crate::client::Client;
use crate::support::{Finish, Live, Machine, wait_until};
use crate::team::{Team, logs};

pub fn exported(person: &Client, session: &str) -> String {
    person.call(&format!("GET /api/v1/projects/shop/records?session={session}"), "").body
}

#[track_caller]
pub fn assert_has_all(person: &Client, machine: &Machine) {
    logs(machine).iter().for_each(|(id, log)| assert_eq!(&exported(person, id), log));
}

#[test]
fn records_arrive_as_they_are_written_and_outlive_their_machine() {
    let team = Team::start();
    let (job, dev) = (team.job("0s"), team.person("dev", "shop"));
    let session = Live::start(&mut job.session("get 'http://other.test/[1-700]' >/dev/null; echo ready; read go"));
    let (id, log) = logs(&job.machine).remove(0);
    wait_until("the server has them", || exported(&dev, &id) == log);
    session.signal(Signal::SIGKILL);
    drop((session, job));
    dev.get(&format!("/sessions/{id}")).never_says("exit ").says("700 refused").says("cursor=200");
    dev.get("/report").says("unlisted-host").says("credential");
    assert_eq!(dev.get("/api/v1/projects/shop/report").json()["refused"], 700);
    assert_eq!(dev.get("/api/v1/projects/shop/records?since=2020-01-01").body, log);
    assert_eq!(dev.get("/api/v1/projects/shop/records?since=2999-01-01").body, "");
}

#[test]
fn what_an_outage_held_back_is_sent_later_with_no_loss_and_no_copy() {
    let mut team = Team::start();
    let (job, dev) = (team.job("0s"), team.person("dev", "shop"));
    let cut =
        Live::start(&mut job.session("get http://one.test/ >/dev/null; echo ready; read go; get http://two.test/"));
    wait_until("the start is there", || exported(&dev, &logs(&job.machine)[0].0).contains("one.test"));
    team.stop();
    cut.resume().succeeds().says("stockade upload");
    job.run("get http://three.test/").succeeds();
    let upload = || job.machine.stockade(&["upload", "-p", "../profile.toml"]).finish();
    upload().exits(1).says("cannot be reached");
    team.resume();
    job.run("true").succeeds();
    assert_has_all(&dev, &job.machine);
    upload().succeeds().says("Sent 0 logs");
}

#[test]
fn a_log_is_sent_only_as_whoever_ran_it() {
    let mut team = Team::start();
    let laptop = team.job("0s");
    team.log_in(&laptop.machine, "dev", "shop");
    laptop.run("true").succeeds();
    team.stop();
    laptop.run("true").succeeds();
    team.resume();
    let upload = || laptop.machine.stockade(&["upload", "-p", "../profile.toml"]).finish();
    team.log_in(&laptop.machine, "lead", "release");
    upload().exits(1).says("it ran as dev");
    team.log_in(&laptop.machine, "dev", "shop");
    upload().succeeds().says("Sent 1 log");
}

#[test]
fn after_a_restore_no_approval_or_login_stands_and_the_logs_come_again() {
    let team = Team::start();
    let (job, lead, sender) = (team.job("0s"), team.person("lead", "release"), team.workload("shop:job"));
    let id = sender.propose("shop", "a");
    lead.approve(&id).is(200);
    job.run("true").succeeds();
    team.sql("DELETE FROM sessions; DELETE FROM records");
    assert!(team.operate(&["restored"]).contains("1 proposal"));
    sender.step(&id, "approved", "executing").is(409);
    lead.call("GET /api/v1/proposals", "").is(401);
    job.machine.stockade(&["upload", "--all", "-p", "../profile.toml"]).finish().succeeds().says("Sent 1 log");
    assert_has_all(&team.person("lead", "release"), &job.machine);
}

#[test]
fn a_rewritten_log_is_turned_away_and_marked() {
    let team = Team::start();
    let (job, dev, sender) = (team.job("0s"), team.person("dev", "shop"), team.workload("shop:job"));
    job.run("get http://one.test/").succeeds();
    let (id, log) = logs(&job.machine).remove(0);
    let send = |id: &str, lines: &str| sender.call(&format!("POST /api/v1/projects/shop/sessions/{id}/records"), lines);
    send(&id, &log).is(200);
    dev.get(&format!("/sessions/{id}")).never_says("differs");
    send(&id, &log.replace("one.test", "two.test")).is(409).says("sent again with other content");
    send(&id, &(log.clone() + log.lines().next().unwrap())).is(409).says("follows the signed end");
    assert_eq!(exported(&dev, &id), log);
    dev.get(&format!("/sessions/{id}")).says("sent a log that differs");

    send("20200101-other", &log).is(400).says("another session");
    send("20200101-other", "not JSON\n").is(400);
    send("29990101-other", "").is(400).says("clock");
    team.sql("DELETE FROM sessions; DELETE FROM records");
    let gap: String =
        log.split_inclusive('\n').enumerate().filter(|(index, _)| *index != 1).map(|(_, line)| line).collect();
    send(&id, &gap).is(409).says("removed, added or moved");
    assert_eq!(exported(&dev, &id).lines().count(), 1);
}

#[test]
fn the_retention_deletes_old_records_and_ended_proposals_and_no_open_one() {
    let mut team = Team::start();
    let (job, lead, sender) = (team.job("0s"), team.person("lead", "release"), team.workload("shop:job"));
    job.run("true").succeeds();
    let [open, ended] = ["a", "b"].map(|target| sender.propose("shop", target));
    sender.step(&ended, "pending", "stale").is(200);
    team.sql("UPDATE sessions SET changed = 1; UPDATE proposals SET changed = 1");
    job.run("true").succeeds();
    let keeping = format!("retention = '1d'\n{}", team.machine.read("server.toml"));
    team.restart_with("server.toml", &keeping);
    let recent = logs(&job.machine).remove(1).1;
    wait_until("the old log is gone", || lead.get("/api/v1/projects/shop/records").body == recent);
    lead.get("/api/v1/proposals").says(&open).never_says(&ended);
}
