//! Servers for a session to be granted: one behind a parent proxy, for any plain `.test` name, and one with TLS.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, Response};

use crate::support::{Detached, Machine, Reply, Server, TestCa, reply, trickle};

pub const GET: &str = "curl -sS -m 60 --fail-with-body";
pub const KEY: &str = "fake-key-of-a-later-grant";

pub struct Site {
    pub machine: Machine,
    pub plain: Server,
    pub secure: Server,
}

impl Site {
    /// `../api.toml` lists `api.test`, with a credential and a route that deploys.
    pub fn new() -> Self {
        let (machine, ca) = (Machine::new(), TestCa::new());
        let (plain, secure) = (Server::start(None, answer), Server::start(Some(ca.tls(&["api.test"])), answer));
        machine.write("../ca.pem", &ca.pem);
        machine.write("../key", KEY);
        let profile = format!(
            "credentials.api = {{ kind = 'static', from.file = 'key', placeholder = 'API_KEY' }}
            [hosts.'api.test']\naddress = '{}'\nca = 'ca.pem'\naccess = 'write'\ncredential = 'api'
            routes = [{{ match = 'POST /releases', verb = 'deploy' }}, {{ match = '* /**' }}]",
            secure.address
        );
        machine.write("../api.toml", profile);
        Self { machine, plain, secure }
    }

    pub fn proxy(&self) -> String {
        format!("http://{}", self.plain.address)
    }

    pub fn session(&self, flags: &[&str]) -> Detached<'_> {
        let mut start = self.machine.stockade(&[]);
        Detached::of(&self.machine, start.args(Detached::flags()).args(flags).env("http_proxy", self.proxy()))
    }
}

/// `/stream` goes on for a minute.
async fn answer(request: Request<Incoming>) -> Reply {
    if request.uri().path() != "/stream" {
        return reply(200, format!("served {}\n", request.method()));
    }
    Response::new(trickle(vec![Bytes::from("more\n"); 3000], Duration::from_millis(20)).boxed_unsync())
}
