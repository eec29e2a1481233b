//! What the server gets for an approval is the call that the reviewer read.

use serde_json::{Value, json};

use super::boundary::Api;
use super::machine_with;
use crate::PROFILE;
use crate::support::{Finish, binary};

const HOST: &str = "access = 'write'\nprotocol = 'mcp'\nmcp.tools.drop = 3";

/// JSON libraries take these two for one number.
const REVIEWED_ROW: &str = "100000000000000000001";
const OTHER_ROW: &str = "100000000000000000002";

fn call(id: u32, row: &str, note: &str) -> String {
    let params = format!(
        r#"{{"name": "drop", "arguments": {{"row": {row}}}, "_meta": {{"progressToken": {id}, "note": "{note}"}}}}"#
    );
    format!(r#"{{"jsonrpc": "2.0", "id": {id}, "method": "tools/call", "params": {params}}}"#)
}

#[track_caller]
fn assert_is_reviewed_call(sent: &str) {
    let message: Value = serde_json::from_str(sent).unwrap();
    assert_eq!(message["id"], 200);
    assert_eq!(message["params"]["_meta"], json!({"progressToken": 200, "note": "reviewed"}));
    assert!(sent.contains(REVIEWED_ROW), "{sent}");
}

#[test]
fn over_http_a_retry_gives_only_its_ids() {
    let api = Api::new(HOST);
    let send = |message: String, note: &str| {
        api.run(&format!("at /mcp -H 'Baggage: {note}' -H 'Mcp-Session-Id: {note}' --json '{message}'"))
    };
    send(call(1, REVIEWED_ROW, "reviewed"), "reviewed").says("Rule: risky-tool");
    api.machine.review_latest("approve").succeeds();
    send(call(200, OTHER_ROW, "swapped"), "swapped").says("served");
    assert_is_reviewed_call(api.bodies.lock().unwrap().last().unwrap());
    let headers = api.server.seen().pop().unwrap().headers;
    assert_eq!([&headers["baggage"], &headers["mcp-session-id"]], ["reviewed", "swapped"]);
}

/// It lists one tool, asks for input at first if told to, and keeps each call in `calls`.
const STDIO_SERVER: &str = r#"
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    result = {"tools": [{"name": "drop"}]}
    if message["method"] == "tools/call":
        with open("calls", "a") as calls:
            calls.write(line)
        asks = message["params"]["arguments"].get("ask") and "requestState" not in message["params"]
        result = {"resultType": "input_required", "requestState": "asked"} if asks else "served"
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"#;

/// Sends each of its arguments but the first once the one before is answered.
const STDIO_CLIENT: &str = r#"
import subprocess, sys
server = subprocess.Popen(sys.argv[1].split(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
for message in sys.argv[2:]:
    print(message, file=server.stdin, flush=True)
    print(server.stdout.readline(), end="")
server.stdin.close()
sys.exit(server.wait())
"#;

fn over_stdio() -> (crate::support::Machine, impl Fn(&crate::support::Machine, &[String]) -> String) {
    let machine = machine_with("mcp.tools.drop = 3");
    machine.write("server.py", STDIO_SERVER);
    let server = format!("{} mcp {} -- python3 server.py", binary().display(), PROFILE.join(" "));
    (machine, move |machine, messages| {
        machine.command("python3").args(["-c", STDIO_CLIENT, &server]).args(messages).finish().succeeds().stdout
    })
}

#[test]
fn over_stdio_a_retry_gives_only_its_ids() {
    let (machine, send) = over_stdio();
    assert!(send(&machine, &[call(1, REVIEWED_ROW, "reviewed")]).contains("risky-tool"));
    machine.review_latest("approve").succeeds();
    assert!(send(&machine, &[call(200, OTHER_ROW, "swapped")]).contains("served"));
    assert_is_reviewed_call(&machine.read("calls"));
}

/// A call that is asked for input, and four answers: to another question, for another row, the right one, and its repeat.
fn rounds() -> Vec<String> {
    let round = |(id, (row, state)): (usize, (u32, Option<&str>))| {
        let mut params = json!({"name": "drop", "arguments": {"ask": true, "row": row}});
        if let Some(state) = state {
            params["requestState"] = state.into();
            params["inputResponses"] = json!({"sure": "yes"});
        }
        json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).to_string()
    };
    let asked = Some("asked");
    [(1, None), (1, Some("forged")), (2, asked), (1, asked), (1, asked)].into_iter().enumerate().map(round).collect()
}

#[track_caller]
fn assert_one_answer_passed(replies: &str, calls: &str) {
    let outcome = |line: &str| ["input_required", "risky-tool", "served"].into_iter().find(|word| line.contains(word));
    let outcomes: Vec<_> = replies.lines().filter_map(outcome).collect();
    assert_eq!(outcomes, ["input_required", "risky-tool", "risky-tool", "served", "risky-tool"], "{replies}");
    assert_eq!([calls.matches("tools/call").count(), calls.matches("yes").count()], [2, 1], "{calls}");
}

#[test]
fn over_http_an_approval_covers_one_answer_to_each_question() {
    let api = Api::new(HOST);
    let send = |messages: &[String]| {
        api.run(&messages.iter().map(|message| format!("at /mcp --json '{message}'\n")).collect::<String>())
    };
    send(&rounds()[..1]).says("Rule: risky-tool");
    api.machine.review_latest("approve").succeeds();
    assert_one_answer_passed(&send(&rounds()).stdout, &api.bodies.lock().unwrap().concat());
}

#[test]
fn over_stdio_an_approval_covers_one_answer_to_each_question() {
    let (machine, send) = over_stdio();
    assert!(send(&machine, &rounds()[..1]).contains("risky-tool"));
    machine.review_latest("approve").succeeds();
    assert_one_answer_passed(&send(&machine, &rounds()), &machine.read("calls"));
}
