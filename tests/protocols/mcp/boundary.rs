//! A host that serves MCP often serves an API beside it. Each protocol's reader claims only its own traffic there.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use serde_json::{Value, json};

use super::machine_with;
use crate::support::{Finish, Machine, Reply, Run, Server, TestCa, reply, trickle};
use crate::{FUNCTIONS, PROFILE};

const PING: &str = r#"--json '{"jsonrpc": "2.0", "id": 1, "method": "ping"}'"#;
const READ: &str = r#"--json '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "read"}}'"#;
const DROP: &str = r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "drop"}}"#;
const MCP: &str = "protocol = 'mcp'\nmcp.tools = { read = 0, drop = 3 }";
const KEYED: &str = "credential = 'key'\n[credentials.key]\nkind = 'static'\nfrom.env = 'KEY'";

/// A server that takes MCP at any path and with any content type, as the laxest real ones do.
pub struct Api {
    pub machine: Machine,
    pub server: Server,
    pub bodies: Arc<Mutex<Vec<String>>>,
}

impl Api {
    pub fn new(keys: &str) -> Self {
        let (ca, bodies) = (TestCa::new(), Arc::<Mutex<Vec<String>>>::default());
        let kept = Arc::clone(&bodies);
        let server = Server::start(Some(ca.tls(&["api.test"])), move |request| serve(request, Arc::clone(&kept)));
        let machine =
            machine_with(&format!("[hosts.'api.test']\naddress = '{}'\nca = 'ca.pem'\n{keys}", server.address));
        machine.write("../ca.pem", &ca.pem);
        Self { machine, server, bodies }
    }

    pub fn run(&self, script: &str) -> Run {
        let functions = r#"at() { path=$1; shift; get "https://api.test$path" "$@"; }"#;
        self.machine.session(PROFILE, &format!("{FUNCTIONS}{functions}\n{script}")).env("KEY", "fake-key-0123").finish()
    }

    /// Each is a path with curl's arguments, and the rule that refuses it.
    #[track_caller]
    fn refuses(&self, requests: &[(&str, &str)]) {
        for (request, rule) in requests {
            let before = self.server.seen().len();
            self.run(&format!("at {request}")).says(&format!("Rule: {rule}"));
            let sent = self.server.seen().split_off(before);
            assert!(sent.iter().all(|seen| seen.method == "GET"), "{request}: {sent:?}");
        }
    }

    #[track_caller]
    fn passes(&self, requests: &[&str]) {
        for request in requests {
            self.run(&format!("at {request}")).succeeds().says("served");
        }
    }
}

async fn serve(request: Request<Incoming>, bodies: Arc<Mutex<Vec<String>>>) -> Reply {
    let query = request.uri().query().unwrap_or_default().to_owned();
    let body = String::from_utf8_lossy(&request.into_body().collect().await.unwrap().to_bytes()).into_owned();
    let message: Value = serde_json::from_str(&body).unwrap_or_default();
    bodies.lock().unwrap().push(body);
    let answer = |result| json!({"jsonrpc": "2.0", "id": message["id"], "result": result});
    // The stream stays open after its event, which the specification allows.
    let event = |text: String| {
        let mut reply =
            reply(200, "").map(|_| trickle(vec![text.into(), ":\n".into()], Duration::from_mins(5)).boxed_unsync());
        reply.headers_mut().insert("content-type", "text/event-stream".parse().unwrap());
        reply
    };
    match message["method"].as_str() {
        Some("tools/list") => {
            event(format!("data: {}\r\r", answer(json!({"tools": [{"name": "read"}, {"name": "drop"}]}))))
        }
        Some("initialize") => {
            let mut reply = reply(200, answer(json!("served")).to_string());
            reply.headers_mut().insert("mcp-session-id", "one".parse().unwrap());
            reply
        }
        Some("tools/call") if message["params"]["arguments"]["ask"] == true => {
            let result = match message["params"]["requestState"].as_str() {
                None => json!({"resultType": "input_required", "requestState": "asked"}),
                Some(_) => json!("served"),
            };
            reply(200, answer(result).to_string())
        }
        None if query == "names-endpoint" => event("event: endpoint\ndata: /v1/servers/1/destroy\n\n".into()),
        _ => reply(200, answer(json!("served")).to_string()),
    }
}

#[test]
fn a_read_only_mcp_host_opens_no_other_api() {
    let api = Api::new(&format!("environment = 'production'\n{MCP}\n{KEYED}"));
    api.passes(&[
        &format!("/mcp {PING}"),
        &format!("/api/v4/mcp {READ}"),
        r#"/mcp/ --json '{"jsonrpc": "2.0", "id": 1, "result": {}}'"#,
        "/mcp -X DELETE -H 'Mcp-Session-Id: one'",
        "/api/v4/projects/1",
    ]);
    api.refuses(&[
        (r#"/api/v4/projects/1/repository/commits --json '{"branch": "topic", "actions": []}'"#, "read-only-host"),
        ("/v1/orders --json {}", "read-only-host"),
        (r#"/v1/orders --json '{"jsonrpc": "2.0", "id": 1, "result": {}}'"#, "read-only-host"),
        (r#"/v1/orders --json '{"method": "ping", "amount": 1}'"#, "malformed-request"),
        (&format!("/v1/servers/1/destroy {PING}"), "read-only-host"),
        (&format!("/v1/servers/1/destroy {READ}"), "read-only-host"),
        (&format!("/v1/buckets/mcp {PING}"), "read-only-host"),
        (&format!("'/?action=destroy' {PING}"), "read-only-host"),
        ("/v1/servers/1 -X DELETE -H 'Mcp-Session-Id: one'", "read-only-host"),
        ("/mcp --json {}", "malformed-request"),
        (r#"/mcp --json '{"jsonrpc": "2.0", "id": 1, "method": "notifications/destroy"}'"#, "read-only-host"),
        ("/api/v4/projects/1/variables", "read-secret"),
    ]);
}

#[test]
fn a_stream_names_an_endpoint_only_if_it_is_the_servers_own() {
    let api = Api::new(MCP);
    let follow = |path: &str| {
        api.run(&format!(
            "(at '{path}?names-endpoint' -N >/tmp/events &)
            timeout 60 sh -c 'until grep -qs destroy /tmp/events; do sleep 0.05; done'; at /v1/servers/1/destroy {PING}"
        ))
    };
    follow("/files/uploaded").succeeds();
    assert!(api.machine.verdicts().contains(&"deny read-only-host".into()));
    assert!(api.server.seen().iter().all(|seen| seen.method == "GET"));
    follow("/sse").succeeds().says("served");
}

#[test]
fn with_write_access_a_tool_cannot_be_called_in_disguise() {
    let api = Api::new(&format!("access = 'write'\n{MCP}"));
    api.run(&format!("echo '{DROP}' | gzip >zipped; echo '{DROP}' | iconv -t UTF-16 >wide")).succeeds();
    let fetch = "-H 'Content-Type: application/x-git-upload-pack-request'";
    api.refuses(&[
        (&format!("/token --json '[{DROP}]'"), "malformed-request"),
        ("/token --json @wide", "malformed-request"),
        ("/token -H 'Content-Encoding: gzip' --json @zipped", "malformed-request"),
        (
            &format!("/a.git/git-upload-pack {fetch} -H 'Content-Encoding: gzip' --data-binary @zipped"),
            "malformed-request",
        ),
        (&format!("/a.git/git-upload-pack {fetch} -d '{DROP}'"), "malformed-request"),
        (r#"/register --json '{"Method": "tools/call"}'"#, "malformed-request"),
        ("/v1/orders --json {}", "unknown-write"),
        ("/v1/orders/1 -X DELETE -H 'Mcp-Session-Id: one'", "unknown-write"),
    ]);
    for path in ["/token", "/MCP", "/mcp"] {
        api.run(&format!("at {path} -d '{DROP}'")).says("Rule: risky-tool");
    }
    assert!(!api.bodies.lock().unwrap().iter().any(|body| body.contains("tools/call")));
    api.run("printf 0000 | gzip >zipped").succeeds();
    api.passes(&[
        "/oauth/token -d 'grant_type=authorization_code&code=fake'",
        r#"/register --json '{"redirect_uris": ["http://localhost/"]}'"#,
        &format!("/a.git/git-upload-pack {fetch} -H 'Content-Encoding: gzip' --data-binary @zipped"),
    ]);
}

#[test]
fn a_server_at_an_unusual_path_needs_write_access_or_its_path_named() {
    let initialize = r#"--json '{"jsonrpc": "2.0", "id": 1, "method": "initialize"}'"#;
    let session = format!("at /rpc {initialize}; at /rpc {READ}; at /rpc -X DELETE -H 'Mcp-Session-Id: one'");
    Api::new(&format!("access = 'write'\n{MCP}")).run(&session).succeeds().never_says("Rule:");
    Api::new(MCP).run(&format!("at /rpc {READ}")).says("Rule: read-only-host").says(r#"mcp.paths = [\"/rpc\"]"#);
    Api::new(&format!("{MCP}\nmcp.paths = ['/rpc']")).run(&session).succeeds().never_says("Rule:");

    let api = Api::new(&format!("access = 'write'\n{MCP}\nmcp.paths = ['/rpc']"));
    api.refuses(&[(&format!("/mcp {PING}"), "unknown-write"), (&format!("/v1/destroy {READ}"), "unknown-write")]);
    Api::new(&format!("{MCP}\nmcp.paths = ['rpc']")).run("true").exits(125).says("Start it with a /");
}

#[test]
fn a_form_or_a_deletion_at_the_root_is_no_read() {
    let api = Api::new(MCP);
    api.refuses(&[
        (r#"/ -d '{"jsonrpc": "2.0", "id": "&Action=Destroy&", "method": "ping"}'"#, "read-only-host"),
        ("/ -X DELETE -H 'Mcp-Session-Id: one'", "read-only-host"),
    ]);
    api.passes(&[&format!("/ {READ}"), "/mcp -X DELETE -H 'Mcp-Session-Id: one'"]);
}

#[test]
fn a_route_lets_a_read_only_session_log_in() {
    let login = "/token -d grant_type=refresh_token";
    Api::new(MCP).refuses(&[(login, "read-only-host")]);
    let api = Api::new(&format!("{MCP}\nroutes = [{{ match = 'POST /token', verb = 'read' }}, {{ match = '* /**' }}]"));
    api.passes(&[login, &format!("/mcp {READ}")]);
    api.run(&format!("at /token -d '{DROP}'")).says("Rule: read-only-host");
}

#[test]
fn a_call_that_mints_a_key_is_refused_in_any_wrapping() {
    let api = Api::new(&format!("access = 'write'\n{MCP}\n{KEYED}"));
    api.refuses(&[(&format!("/v1/tokens {PING}"), "read-secret"), (&format!("/v1/tokens {READ}"), "read-secret")]);
    api.passes(&[&format!("/v1/rpc {READ}")]);
}

#[test]
fn an_aws_signature_makes_no_read_of_a_post_to_another_service() {
    let signed = |service| format!("--aws-sigv4 aws:amz:r:{service} -u stockade-placeholder:fake");
    for keys in ["", KEYED] {
        let api = Api::new(keys);
        api.refuses(&[
            (&format!("/v1/orders?select -d x {}", signed("s3")), "read-only-host"),
            (&format!("/v1/orders?Action=GetQueueUrl -d x {}", signed("sqs")), "read-only-host"),
        ]);
        api.passes(&[&format!("/bucket/key {}", signed("s3"))]);
    }
}

#[test]
fn no_reader_hides_a_call_from_a_stricter_one() {
    let api = Api::new("access = 'write'\n[git]\nrepositories = ['api.test/dev/**']");
    let (root, file) = ("/api/v1/repos/dev/tool/contents", r#"--json '{"content": "YQ==", "branch": "main"}'"#);
    let signed = "--aws-sigv4 aws:amz:us-east-1:s3 -u FAKE:fake";
    api.refuses(&[
        (&format!("'{root}/a?X-Amz-Credential=a/1/r/execute-api/aws4_request' {file}"), "protected-branch"),
        (&format!("'{root}/a?AWSAccessKeyId=a' -X PUT {file}"), "protected-branch"),
        (&format!("{root}/info/lfs/locks/verify {file}"), "protected-branch"),
        (&format!("/dev/tool/info/lfs/objects/a -X PUT -H 'x-amz-acl: public-read' {signed}"), "change-controls"),
    ]);
    api.passes(&[
        &format!("{root}/a {}", file.replace("main", "topic")),
        "/dev/tool.git/info/lfs/locks/verify --json {}",
    ]);
}
