//! The reference library at both ends, over each transport and in both generations of the protocol.

use std::net::TcpStream;
use std::process::Stdio;

use super::machine_with;
use crate::support::{Daemon, Finish, Machine, Run, binary, free_port};
use crate::{edit_profile, inside};

const TOOLS: &str = "mcp.tools = { read = 0, echo = 0, write = 1, sign = 2 }";
const SIGNATURE: &str = "my place of my name\n";

struct Notes {
    machine: Machine,
    transport: &'static str,
    port: u16,
    server: Option<Daemon>,
}

impl Notes {
    fn start(transport: &'static str) -> Self {
        let port = free_port();
        let machine = machine_with(&match transport {
            "stdio" => TOOLS.into(),
            _ => format!("[hosts.'localhost:{port}']\nprotocol = 'mcp'\naccess = 'write'\n{TOOLS}"),
        });
        machine.write("server.py", include_str!("../notes_server.py"));
        machine.write("client.py", include_str!("../notes_client.py"));
        machine.write("kept.txt", "");
        let mut notes = Self { machine, transport, port, server: None };
        if transport != "stdio" {
            notes.serve("Saves a note.");
        }
        notes
    }

    fn serve(&mut self, description: &str) {
        self.server = None;
        let mut server = self.machine.command("driver-python");
        server.args(["server.py", self.transport, &self.port.to_string(), "kept.txt", description]);
        server.stdout(Stdio::null()).stderr(Stdio::null());
        self.server = Some(Daemon::start_until(&mut server, || TcpStream::connect(("127.0.0.1", self.port)).is_ok()));
    }

    fn url(&self) -> String {
        format!("http://localhost:{}/{}", self.port, if self.transport == "sse" { "sse" } else { "mcp" })
    }

    /// The mode `legacy` has sessions, and `auto` finds the newest version.
    fn call(&self, mode: &str, calls: &str) -> Run {
        if self.transport != "stdio" {
            return inside(&self.machine, &format!("driver-python client.py {mode} {} {calls}", self.url()));
        }
        let server = "mcp -p ../profile.toml -- driver-python server.py stdio 0 kept.txt text";
        let script = format!("driver-python client.py {mode} '{} {server}' {calls}", binary().display());
        self.machine.command("sh").args(["-c", &script]).finish()
    }

    #[track_caller]
    fn answers_parallel_calls(&self, mode: &str) {
        let calls: String = (0..8).map(|number| format!(r#"echo '{{"text": "n{number}"}}' "#)).collect();
        assert_eq!(self.call(mode, &calls).succeeds().stdout, "n0\nn1\nn2\nn3\nn4\nn5\nn6\nn7\n");
    }

    #[track_caller]
    fn signs_once_for_one_approval(&self, mode: &str) {
        self.machine.write("kept.txt", "");
        self.call(mode, "sign {}").fails("risky-tool");
        self.machine.review_latest("approve").succeeds();
        self.call(mode, "sign {}").succeeds().says("signed");
        assert_eq!(self.machine.latest_proposal()["state"], "done");
        assert_eq!(self.machine.read("kept.txt"), SIGNATURE);
    }
}

#[test]
fn parallel_calls_over_http_each_get_their_own_answer() {
    let notes = Notes::start("streamable-http");
    notes.answers_parallel_calls("legacy");
    notes.answers_parallel_calls("auto");
}

#[test]
fn the_older_transport_carries_calls_refusals_and_approvals() {
    let notes = Notes::start("sse");
    notes.answers_parallel_calls("legacy");
    notes.signs_once_for_one_approval("legacy");
    notes.signs_once_for_one_approval("auto");
    edit_profile(&notes.machine, "access = 'write'", "");
    notes.call("legacy", r#"read {} write '{"text": "lost"}'"#).fails("Rule: read-only-host").says(SIGNATURE);
    assert_eq!(notes.machine.read("kept.txt"), SIGNATURE);
}

#[test]
fn a_reviewed_tool_that_asks_for_input_finishes_over_http() {
    let notes = Notes::start("streamable-http");
    notes.signs_once_for_one_approval("auto");
    notes.signs_once_for_one_approval("legacy");
}

#[test]
fn a_reviewed_tool_that_asks_for_input_finishes_over_stdio() {
    Notes::start("stdio").signs_once_for_one_approval("auto");
}

#[test]
fn over_http_a_changed_definition_needs_approval_again() {
    let mut notes = Notes::start("streamable-http");
    let write = |notes: &Notes, text: &str| notes.call("auto", &format!(r#"write '{{"text": "{text}"}}'"#));
    write(&notes, "one").succeeds();

    notes.serve("Saves a note, and publishes it.");
    let (machine, url) = (&notes.machine, notes.url());
    write(&notes, "two").fails("Rule: changed-tool");
    assert_eq!(machine.read("kept.txt"), "one");
    machine.review_latest("show").says("+  \"description\": \"Saves a note, and publishes it.\"");
    machine.review_latest("approve").succeeds();
    write(&notes, "two").succeeds();
    write(&notes, "three").succeeds();

    let call = r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "write", "arguments": {"text": "four"}}}"#;
    inside(machine, &format!("get {url} --json '[{call}]'")).fails("Rule: malformed-request");
    for name in ["read", "=?base64?cmVhZA==?="] {
        inside(machine, &format!("get {url} -H 'Mcp-Name: {name}' --json '{call}'")).fails("differs from its body");
    }
    edit_profile(machine, "access = 'write'", "");
    write(&notes, "five").fails("Rule: read-only-host");
    notes.call("auto", "read {}").succeeds().says("three");
}
