//! MCP: here the reference filesystem server over stdio.

mod boundary;
mod replay;
mod sdk;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::support::{Machine, wait_until};
use crate::{PROFILE, edit_profile};

struct Client {
    server: Child,
    replies: BufReader<ChildStdout>,
    id: u64,
}

impl Client {
    /// The server is told that it may use the whole machine.
    fn start(machine: &Machine) -> Self {
        let mut command = machine.stockade(&[&["mcp"], PROFILE, &["--", "mcp-server-filesystem", "/"]].concat());
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut client = Self { replies: BufReader::new(server.stdout.take().unwrap()), server, id: 0 };
        client.send(
            "initialize",
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}),
        );
        assert!(client.reply()["result"]["serverInfo"].is_object());
        client.write(r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#);
        client
    }

    fn write(&mut self, line: &str) {
        writeln!(self.server.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    fn send(&mut self, method: &str, params: Value) {
        self.id += 1;
        self.write(&json!({"jsonrpc": "2.0", "id": self.id, "method": method, "params": params}).to_string());
    }

    fn reply(&mut self) -> Value {
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    /// The text of its result, or of its error.
    fn call(&mut self, tool: &str, arguments: Value) -> Result<String, String> {
        self.send("tools/call", json!({"name": tool, "arguments": arguments}));
        let reply = self.reply();
        assert_eq!(reply["id"], self.id);
        let text = reply["result"]["content"][0]["text"].as_str().unwrap().to_owned();
        if reply["result"]["isError"] == true { Err(text) } else { Ok(text) }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.server.stdin.take();
        assert!(self.server.wait().unwrap().success() || std::thread::panicking());
    }
}

fn machine_with(profile: &str) -> Machine {
    let machine = Machine::new();
    machine.write("../profile.toml", profile);
    machine.write("notes.txt", "first");
    machine
}

#[test]
fn a_tool_has_its_tier_from_the_profile_and_its_server_is_confined() {
    let machine =
        machine_with("mcp.tools = { 'read_*' = 0, write_file = 1, move_file = 3 }\npolicy.files = ['rules.cedar']");
    let rule = r#"@id("no-locks") @why("Locks are made by tools.") forbid (principal, action, resource) when {
        context has operation && context.operation.arguments.hasTag("path") && context.operation.arguments.getTag("path") like "*.lock" };"#;
    machine.write("../rules.cedar", rule);
    let (outside, at) = (machine.write("../private.txt", "private"), |name: &str| machine.workspace.join(name));
    let mut client = Client::start(&machine);
    assert_eq!(client.call("read_text_file", json!({"path": at("notes.txt")})).unwrap(), "first");
    assert!(client.call("read_text_file", json!({"path": outside})).unwrap_err().contains("ENOENT"));
    client.call("write_file", json!({"path": at("new.txt"), "content": "new"})).unwrap();
    assert!(client.call("write_file", json!({"path": at("a.lock"), "content": ""})).unwrap_err().contains("no-locks"));
    assert!(client.call("list_directory", json!({"path": at("")})).unwrap_err().contains("unknown-tool"));

    let moving = json!({"source": at("notes.txt"), "destination": at("moved.txt")});
    assert!(client.call("move_file", moving.clone()).unwrap_err().contains("stockade review"));
    machine.review_latest("show").says("risky-tool").says("moved.txt");
    machine.review_latest("approve").succeeds();
    client.call("move_file", json!({"source": at("notes.txt"), "destination": at("else.txt")})).unwrap_err();
    assert!(machine.has("notes.txt") && !machine.has("a.lock"));
    client.call("move_file", moving).unwrap();
    assert_eq!(machine.read("moved.txt"), "first");

    let twice =
        r#"{"jsonrpc": "2.0", "id": 99, "method": "tools/call", "params": {"name": "read_file", "name": "move_file"}}"#;
    for (line, cause) in [
        (twice, "repeated"),
        ("[]", "one JSON-RPC message"),
        ("{", "cannot be read"),
        (&"x".repeat(17 << 20), "16 MiB"),
    ] {
        client.write(line);
        assert!(client.reply().to_string().contains(cause));
    }
    client.write(&format!(r#"{{"method": "tools/call", "params": {{"name": "{}"}}, "id": 77}}"#, "x".repeat(17 << 20)));
    let reply = client.reply();
    assert!(reply["id"] == 77 && reply["result"]["isError"] == true);
}

#[test]
fn annotations_count_only_if_the_profile_trusts_them() {
    let machine = machine_with("mcp = { trust_annotations = false, tools.get_file_info = 2 }\nreview.wait = '0s'");
    let (notes, folder) =
        (json!({"path": machine.workspace.join("notes.txt")}), json!({"path": machine.workspace.join("made")}));
    assert!(Client::start(&machine).call("read_text_file", notes.clone()).unwrap_err().contains("unknown-tool"));
    edit_profile(&machine, "false", "true");
    edit_profile(&machine, "0s", "1m");
    let mut client = Client::start(&machine);
    client.call("create_directory", folder).unwrap();

    // While one call is held for a person, others go on.
    client.send("tools/call", json!({"name": "get_file_info", "arguments": notes}));
    wait_until("it is proposed", || machine.latest_proposal()["rules"][0] == "risky-tool");
    assert_eq!(client.call("read_text_file", notes).unwrap(), "first");
    machine.review_latest("approve").succeeds();
    assert!(client.reply()["result"]["content"][0]["text"].as_str().unwrap().contains("size: 5"));
}
