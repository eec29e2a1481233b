//! A client of the control socket as an automatic reviewer.

use serde_json::{Value, json};

use crate::client::Client;
use crate::support::{Detached, Machine};

const PROFILE: &str = r#"
commands = [{ match = "touch *", verdict = "review" }]
review.reviewers = { bot = { sdk = true }, other = { sdk = true }, script = { command = ["false"] } }
"#;

/// Starts a command that needs review, and returns it with its proposal.
fn held(session: &Detached<'_>, file: &str) -> (Client, Value) {
    let mut events = Client::call(session, json!({"call": "events"}));
    events.next();
    let command = Client::exec(session, &format!("touch {file}"));
    let asked = std::iter::repeat_with(|| events.next()).find(|event| event["record"]["verdict"] == "review").unwrap();
    let call = json!({"call": "proposal", "proposal": asked["record"]["proposal"]});
    (command, Client::call(session, call).succeeds()["proposal"].take())
}

fn decide(session: &Detached<'_>, proposal: &Value, reviewer: &str, decision: &str) -> Client {
    let (id, digest) = (&proposal["id"], &proposal["digest"]);
    Client::call(
        session,
        json!({"call": "decide", "proposal": id, "digest": digest, "reviewer": reviewer, "decision": decision}),
    )
}

fn start<'a>(machine: &'a Machine, authority: &str) -> Detached<'a> {
    machine.write("../review.toml", format!("{PROFILE}review.authority = [{authority}]"));
    Detached::start(machine, &["-p", "../review.toml"])
}

#[test]
fn it_approves_and_rejects_under_its_own_name() {
    let machine = Machine::new();
    let session = start(&machine, "{ reviewers = ['bot', 'script'] }");
    let (command, proposal) = held(&session, "wanted");
    decide(&session, &proposal, "other", "approve").fails("refused", "other has no authority");
    decide(&session, &proposal, "script", "approve")
        .fails("refused", "no reviewer \"script\" that a client may act as");
    decide(&session, &json!({"id": proposal["id"], "digest": "0"}), "bot", "approve")
        .fails("refused", "not the digest");
    decide(&session, &json!({"id": "p-0", "digest": "0"}), "bot", "approve").fails("not_found", "no proposal");
    assert!(!machine.has("wanted"));
    assert_eq!(decide(&session, &proposal, "bot", "approve").succeeds()["state"], "approved");
    assert!(command.succeeds()["status"] == 0 && machine.has("wanted"));
    assert!(machine.latest_proposal().to_string().contains(r#""automatic":"bot""#));

    let (command, proposal) = held(&session, "unwanted");
    decide(&session, &proposal, "bot", "reject").succeeds();
    assert!(command.succeeds()["status"] == 126 && !machine.has("unwanted"));
}

#[test]
fn what_the_profile_leaves_to_a_person_stays_theirs() {
    let machine = Machine::new();
    let session = start(&machine, "{ reviewers = ['bot'], environments = ['staging'] }");
    let (command, proposal) = held(&session, "wanted");
    for decision in ["approve", "reject"] {
        decide(&session, &proposal, "bot", decision).fails("refused", "bot has no authority");
    }
    machine.review_latest("approve").succeeds();
    assert_eq!(command.succeeds()["status"], 0);
}
