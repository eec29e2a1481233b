//! A machine, and a service with one item to change and releases to make.

use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use serde_json::Value;

use crate::support::{Finish, Machine, Reply, Run, Server, TestCa, reply, wait_until};

pub const RELEASE: &str = r#"get --json '{"version":"1.2"}' https://api.test/releases"#;
pub const REPLACE: &str = r#"get -X PUT --json '{"name":"a","replicas":5}' https://api.test/items/a"#;
pub const FUNCTIONS: &str = "get() { curl -sS -m 60 -w ' [%{http_code}]\\n' \"$@\"; }\n";
pub const KEY: &str = "fake-brokered-key";

const ROUTES: &str = "routes = [
    { match = 'POST /releases', verb = 'deploy', idempotency = 'Idempotency-Key', effect = 'Ships a version.' },
    { match = '* /items/{name}', verb = 'deploy', reversible = true, state = '/items/{name}' },
]";

#[derive(Default)]
pub struct Service {
    pub item: String,
    /// Each write that was carried out, like `POST /releases BODY`.
    pub effects: Vec<String>,
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy)]
pub enum Fault {
    CutAfterEffect,
    SilentAfterEffect,
    Status(u16),
    /// Somebody else writes just after each read.
    Race,
}

pub struct Scene {
    pub machine: Machine,
    pub server: Server,
    service: Arc<Mutex<Service>>,
}

impl Scene {
    /// `more` ends the profile.
    pub fn new(more: &str) -> Self {
        Self::on(Machine::new(), more)
    }

    pub fn on(machine: Machine, more: &str) -> Self {
        let ca = TestCa::new();
        let service =
            Arc::new(Mutex::new(Service { item: r#"{"name":"a","replicas":2}"#.into(), ..Service::default() }));
        let shared = Arc::clone(&service);
        let server = Server::start(Some(ca.tls(&["api.test"])), move |request| serve(request, Arc::clone(&shared)));
        machine.write("../ca.pem", &ca.pem);
        machine.write("../key", KEY);
        let profile = format!(
            "credentials.api = {{ kind = 'static', from.file = 'key' }}\n[hosts.'api.test']\naddress = '{}'\nca = 'ca.pem'\n\
             access = 'write'\nenvironment = 'staging'\ncredential = 'api'\n{ROUTES}\n{more}\n",
            server.address
        );
        machine.write("../profile.toml", profile);
        Self { machine, server, service }
    }

    #[track_caller]
    pub fn edit_profile(&self, old: &str, new: &str) {
        let profile = self.machine.read("../profile.toml");
        assert!(profile.contains(old));
        self.machine.write("../profile.toml", profile.replace(old, new));
    }

    pub fn service(&self) -> MutexGuard<'_, Service> {
        self.service.lock().unwrap()
    }

    pub fn effects(&self) -> usize {
        self.service().effects.len()
    }

    pub fn session(&self, script: &str) -> Command {
        self.machine.session(&["-p", "../profile.toml"], &format!("{FUNCTIONS}{script}"))
    }

    pub fn run(&self, script: &str) -> Run {
        self.session(script).finish()
    }

    pub fn review(&self, arguments: &[&str]) -> Run {
        self.machine.stockade(&[&["review"], arguments].concat()).finish()
    }

    pub fn all(&self) -> Vec<Value> {
        self.review(&["list", "--all", "--json"]).succeeds().json_lines()
    }

    pub fn latest(&self) -> String {
        self.all().last().unwrap()["id"].as_str().unwrap().into()
    }

    pub fn show(&self, id: &str) -> Value {
        self.review(&["show", id, "--json"]).succeeds().json_lines().remove(0)
    }

    pub fn state(&self, id: &str) -> String {
        self.show(id)["state"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn propose(&self, script: &str) -> String {
        self.run(script).says("is pending").says("[403]");
        self.latest()
    }

    /// Once it has been asked for that many times.
    pub fn await_proposal(&self, attempts: u64) -> String {
        wait_until("it is proposed", || {
            self.all().last().is_some_and(|last| last["state"] == "pending" && last["attempts"] == attempts)
        });
        self.latest()
    }

    pub fn approve(&self, id: &str, flags: &[&str]) -> Run {
        self.review(&[&["approve", id, "--digest", self.show(id)["digest"].as_str().unwrap()], flags].concat())
    }

    #[track_caller]
    pub fn approved(&self, script: &str) -> String {
        let id = self.propose(script);
        self.approve(&id, &[]).succeeds();
        id
    }

    pub fn store(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.machine.state.join("proposals.db")).unwrap()
    }
}

async fn serve(request: Request<Incoming>, service: Arc<Mutex<Service>>) -> Reply {
    let (head, body) = request.into_parts();
    let body = String::from_utf8_lossy(&body.collect().await.unwrap().to_bytes()).into_owned();
    let fault = service.lock().unwrap().fault;
    let reply = act(&head, body, &mut service.lock().unwrap());
    match fault.filter(|_| head.method != "GET") {
        Some(Fault::SilentAfterEffect) => std::future::pending().await,
        Some(Fault::CutAfterEffect) => std::panic::resume_unwind(Box::new(())),
        _ => reply,
    }
}

fn act(head: &Parts, body: String, service: &mut Service) -> Reply {
    let fault = service.fault;
    let tag = format!("\"{}\"", &ledger::digest(service.item.as_bytes())[..8]);
    match fault {
        _ if head.headers["authorization"] != format!("Bearer {KEY}") => return reply(401, ""),
        _ if head.method == "GET" => {
            let mut reply = reply(200, service.item.clone());
            reply.headers_mut().insert("etag", tag.parse().unwrap());
            service.item += if matches!(fault, Some(Fault::Race)) { " " } else { "" };
            return reply;
        }
        _ if head.headers.get("if-match").is_some_and(|wanted| *wanted != tag) => return reply(412, ""),
        Some(Fault::Status(status)) => return reply(status, "trouble"),
        _ => service.effects.push(format!("{} {} {body}", head.method, head.uri.path())),
    }
    if head.method == "PUT" {
        service.item = body;
    }
    reply(201, format!(r#"{{"made": true, "as": "{KEY}", "password": "fake-new-password"}}"#))
}
