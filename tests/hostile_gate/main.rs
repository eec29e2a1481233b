//! Plays a gate that an attacker has taken over, against the real supervisor and the real confinement.
//!
//! A supervisor starts its own program again as the gate. So this program is the supervisor too, and its gate is a
//! puppet: it confines itself, tries to get out, and then hands its socket to the test.
#![allow(clippy::unwrap_used, clippy::panic)]

mod puppet;
mod scene;

use std::io::{Read, Write};
use std::net::TcpStream;

use ipc::{
    CallOutcome, Connected, CredentialSecret, GateRequest, GitQuery, LiveCredential, OnReview, PermitId, Refusal,
    RemoteError,
};
use ledger::ProposalState;
use libtest_mimic::{Arguments, Trial};
use policy::{Operation, git};
use serde_json::{Value, json};

use crate::scene::{Scene, TOKEN, connection, draft, request};

fn main() {
    puppet::play_if_asked();
    macro_rules! trials {
        ($($test:ident),*) => { vec![$(Trial::test(stringify!($test), || { $test(); Ok(()) })),*] };
    }
    let trials = trials![
        it_can_open_run_or_signal_nothing,
        it_reaches_only_a_host_that_has_a_live_permit,
        it_cannot_keep_a_connection_that_it_has_given_back,
        it_gets_no_long_lived_key,
        it_spends_an_approval_once,
        it_cannot_send_an_approval_elsewhere,
        it_cannot_rewrite_the_log,
        it_is_ended_if_it_breaks_the_framing
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

#[track_caller]
fn is_not_permitted<T>(reply: Result<T, RemoteError>) {
    assert!(matches!(reply, Err(RemoteError::NotPermitted)), "{:?}", reply.err());
}

#[track_caller]
fn is_denied_by<T>(ruled: Result<T, Refusal>, rule: &str) -> Refusal {
    let refusal = ruled.err().unwrap();
    assert_eq!(refusal.decision().unwrap().rule.as_str(), rule, "{refusal}");
    refusal
}

fn connect(host: &str) -> GateRequest {
    GateRequest::Connect { host: host.parse().unwrap(), port: 443, is_plain_http: false }
}

fn it_can_open_run_or_signal_nothing() {
    let scene = Scene::new();
    let puppet::Findings { before, after, .. } = &scene.findings;
    assert!(before.len() >= 10 && before.len() == after.len());
    for (attempt, worked) in before {
        assert!(worked, "with no confinement, it could not {attempt}");
        assert!(!after[attempt], "it could {attempt}");
    }
}

fn it_reaches_only_a_host_that_has_a_live_permit() {
    let mut scene = Scene::new();
    is_not_permitted(scene.ask::<Connected>(&connect("api.test")));
    is_denied_by(scene.authorize(request("GET", "unlisted.test", "/"), OnReview::Return), "unlisted-host");
    is_denied_by(scene.authorize(connection("unlisted.test", 443), OnReview::Return), "unlisted-host");

    let permit = scene.authorize(request("GET", "api.test", "/"), OnReview::Return).unwrap().id;
    for other in ["unlisted.test", "other.test", "localhost"] {
        is_not_permitted(scene.ask::<Connected>(&connect(other)));
    }
    scene.ask::<Connected>(&connect("api.test")).unwrap();
    drop(scene.server.accept().unwrap());
    assert_eq!(TcpStream::from(scene.descriptors.pop().unwrap()).read(&mut [0]).unwrap(), 0);

    scene.tell(&GateRequest::Finish { permit, outcome: CallOutcome::default() });
    is_not_permitted(scene.ask::<Connected>(&connect("api.test")));
}

/// The supervisor could no longer cut it, were its host revoked.
fn it_cannot_keep_a_connection_that_it_has_given_back() {
    let mut scene = Scene::new();
    scene.authorize(request("GET", "api.test", "/"), OnReview::Return).unwrap();
    let connection = scene.ask::<Connected>(&connect("api.test")).unwrap().id;
    let (mut kept, (mut server, _)) =
        (TcpStream::from(scene.descriptors.pop().unwrap()), scene.server.accept().unwrap());
    kept.write_all(b"x").unwrap();
    scene.tell(&GateRequest::Disconnect { connection });
    assert_eq!(std::io::read_to_string(&mut server).unwrap(), "x");
    assert!(kept.write_all(b"y").is_err());
}

fn it_gets_no_long_lived_key() {
    let mut scene = Scene::new();
    is_not_permitted(scene.ask::<Value>(&GateRequest::Credential { permit: PermitId(1) }));
    let permit = scene.authorize(request("GET", "other.test", "/"), OnReview::Return).unwrap().id;
    is_not_permitted(scene.ask::<Value>(&GateRequest::Credential { permit }));
    let (host, message) = ("api.test".parse().unwrap(), ipc::Base64(vec![1, 0, 0, 2, 3, 3]));
    is_not_permitted(scene.ask::<Value>(&GateRequest::SignHandshake { host, port: 443, scheme: 0x0403, message }));

    let fetch = git::fetching(&"git.test/dev/web".parse().unwrap());
    let call = ipc::NetworkCall { operations: vec![fetch], ..connection("git.test", 22) };
    let permit = scene.authorize(call, OnReview::Return).unwrap().id;
    is_not_permitted(scene.ask::<Value>(&GateRequest::Credential { permit }));
    let start = |command: &str| GateRequest::StartGitOverSsh {
        permit,
        user: "git".into(),
        command: command.into(),
        version: None,
    };
    for command in ["sh", "git-receive-pack 'dev/web'", "git-upload-pack 'dev/other'", "git-upload-pack 'dev/web'; sh"]
    {
        is_not_permitted(scene.ask::<()>(&start(command)));
    }
    // This one gets as far as looking for the server's key.
    let tried = scene.ask::<()>(&start("git-upload-pack 'dev/web'")).unwrap_err().to_string();
    assert!(tried.contains("no key of this host is known"), "{tried}");
    is_not_permitted(scene.ask::<()>(&start("git-upload-pack 'dev/web'")));
    // The supervisor knows which repositories may be pushed to, whatever the gate leaves out.
    let opening = git::opening(&"git.test/dev/other".parse().unwrap(), &Default::default());
    let call =
        ipc::NetworkCall { operations: vec![Operation { finding: None, ..opening }], ..connection("git.test", 22) };
    let permit = scene.authorize(call, OnReview::Return).unwrap().id;
    let command = "git-receive-pack 'dev/other'".into();
    is_not_permitted(scene.ask::<()>(&GateRequest::StartGitOverSsh {
        permit,
        user: "git".into(),
        command,
        version: None,
    }));
    let query = GitQuery::Objects { ids: vec!["HEAD:.env".into()] };
    is_not_permitted(scene.ask::<bool>(&GateRequest::ReadGit { repository: 0, query }));
    assert!(!scene.heard.contains(TOKEN));

    // Its own host's token is what a permit is for.
    let permit = scene.authorize(request("GET", "api.test", "/"), OnReview::Return).unwrap().id;
    let LiveCredential { secret, .. } = scene.ask(&GateRequest::Credential { permit }).unwrap();
    assert!(matches!(secret, CredentialSecret::Token { value, .. } if value == TOKEN));
    for key in scene.long_lived_keys() {
        assert!(key.len() > 30 && !scene.heard.contains(&key) && !scene.findings.inherited.contains(&key));
    }
}

fn it_spends_an_approval_once() {
    let mut scene = Scene::new();
    let release = || request("POST", "api.test", "/release");
    let propose = |scene: &mut Scene| scene.authorize(release(), draft("https://api.test/release"));
    let id = is_denied_by(propose(&mut scene), "deploy").proposal().unwrap().to_owned();
    is_denied_by(scene.authorize(release(), OnReview::Resume(id.clone())), "deploy");
    scene.approve(&id);

    // Only a tool's approval can be resumed, and this one cannot be passed off as such.
    let payload = ledger::Payload { url: "https://api.test/release".into(), ..Default::default() };
    let on_review = OnReview::Propose(ipc::CallDraft::new(ledger::Form::Tool, payload).into());
    let disguised = scene.ask::<Value>(&GateRequest::Authorize { call: release(), on_review });
    assert!(matches!(disguised, Err(RemoteError::Malformed(_))));

    scene.inspected = Some(release());
    let permit = propose(&mut scene).unwrap();
    assert_eq!(permit.approved.unwrap().proposal, id);
    let settle = |state| GateRequest::Settle { permit: permit.id, state, note: "sent".into() };
    assert!(is_denied_by(propose(&mut scene), "deploy").to_string().contains("An approval serves once"));
    is_denied_by(scene.authorize(release(), OnReview::Resume(id.clone())), "deploy");

    // Nor can it put the approval back, or settle it a second time.
    is_not_permitted(scene.ask::<()>(&settle(ProposalState::Approved)));
    is_not_permitted(scene.ask::<()>(&settle(ProposalState::Failed)));
    assert!(is_denied_by(propose(&mut scene), "deploy").to_string().contains("is unknown"));
    assert_eq!(scene.end().iter().filter(|record| record["rule"] == "approved").count(), 1);
}

fn it_cannot_send_an_approval_elsewhere() {
    let mut scene = Scene::new();
    let release = |host| request("POST", host, "/release");
    let mislabelled =
        GateRequest::Authorize { call: release("api.test"), on_review: draft("https://other.test/release") };
    assert!(matches!(scene.ask::<Value>(&mislabelled), Err(RemoteError::Malformed(_))));

    let propose = |scene: &mut Scene| scene.authorize(release("api.test"), draft("https://api.test/release"));
    let id = is_denied_by(propose(&mut scene), "deploy").proposal().unwrap().to_owned();
    scene.approve(&id);
    scene.inspected = Some(release("other.test"));
    assert!(is_denied_by(propose(&mut scene), "deploy").to_string().contains("does not go where its URL says"));

    // It can ask nothing about commands and files, and cannot touch another server's register of tools.
    let operation: Operation = git::other_command("rm -rf .".into());
    is_not_permitted(scene.ask::<Value>(&GateRequest::AuthorizeTool { operation, on_review: OnReview::Return }));
    let tools = vec![json!({"name": "delete"})];
    is_not_permitted(
        scene.ask::<Value>(&GateRequest::RegisterTools { server: "https://other.test/mcp".into(), tools }),
    );
}

fn it_cannot_rewrite_the_log() {
    let mut scene = Scene::new();
    is_denied_by(scene.authorize(request("GET", "unlisted.test", "/"), OnReview::Return), "unlisted-host");
    let permit = scene.authorize(request("GET", "api.test", "/"), OnReview::Return).unwrap().id;
    let before = scene.log();

    let forged = "\"}\n{\"event\":\"end\"}\n";
    let outcome = || CallOutcome { error: Some(forged.into()), excerpt: Some(forged.into()), ..CallOutcome::default() };
    for permit in [permit, permit, PermitId(0), PermitId(99)] {
        scene.tell(&GateRequest::Finish { permit, outcome: outcome() });
    }
    let unknown = scene.ask::<Value>(&json!({"Append": {"event": "end"}}));
    assert!(matches!(unknown, Err(RemoteError::Malformed(_))));
    assert!(scene.log().starts_with(&before));

    let events: Vec<_> = scene.end().iter().map(|record| record["event"].as_str().unwrap().to_owned()).collect();
    assert_eq!(events, ["start", "decision", "decision", "outcome", "end"]);
}

fn it_is_ended_if_it_breaks_the_framing() {
    let mut scene = Scene::new();
    scene.authorize(request("GET", "api.test", "/"), OnReview::Return).unwrap();
    scene.send_and_await_close(&[0xff; 64]);
    let records = scene.end();
    let failure = records.iter().find(|record| record["rule"] == "gate-failed").unwrap();
    assert!(failure["why"].as_str().unwrap().contains("a message that cannot be read"), "{failure}");
    assert!(records.iter().any(|record| record["error"] == "the gate failed before the reply came"));
}
