//! A built-in profile, unchanged except that each of its hosts leads to one mock.

use std::process::Command;

use hyper::Request;
use hyper::body::Incoming;

use crate::support::{Finish, Machine, Reply, Seen, Server, TestCa};

pub const KEY: &str = "fake-key-7c1e90b4";

pub struct Scene {
    pub machine: Machine,
    pub server: Server,
    profile: &'static str,
}

impl Scene {
    pub fn new<H, F>(profile: &'static str, mock: H) -> Self
    where
        H: Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Reply> + Send + 'static,
    {
        let (machine, ca) = (Machine::new(), TestCa::new());
        let shown = shown(&machine, profile);
        let hosts: Vec<&str> = shown["hosts"].as_table().unwrap().keys().map(String::as_str).collect();
        let server = Server::start(Some(ca.tls(&hosts)), mock);
        let pin = |host: &&str| format!("[hosts.'{host}']\naddress = '{}'\nca = 'ca.pem'\n", server.address);
        machine.write("../ca.pem", &ca.pem);
        machine.write("../mock.toml", hosts.iter().map(pin).collect::<String>());
        Self { machine, server, profile }
    }

    pub fn session(&self, script: &str) -> Command {
        self.session_with(&[], script)
    }

    pub fn session_with(&self, flags: &[&str], script: &str) -> Command {
        self.machine.session(&[&["-p", self.profile, "-p", "../mock.toml"], flags].concat(), script)
    }

    /// The header's value in each request whose target starts so. There must be such a request.
    #[track_caller]
    pub fn sent(&self, target: &str, header: &str) -> Vec<String> {
        let value = |seen: &Seen| seen.headers.get(header).map_or("", |value| value.to_str().unwrap()).to_owned();
        let seen = self.server.seen();
        let mut values: Vec<_> = seen.iter().filter(|seen| seen.target.starts_with(target)).map(value).collect();
        assert!(!values.is_empty(), "no request for {target} in {seen:#?}");
        values.dedup();
        values
    }

    /// In the latest session.
    #[track_caller]
    pub fn assert_nothing_was_refused(&self) {
        let mut decisions = self.machine.records("decision");
        assert!(!decisions.is_empty());
        decisions.retain(|decision| decision["verdict"] != "allow");
        assert!(decisions.is_empty(), "{decisions:#?}");
    }

    /// Searches the workspace, the private home and the rest of Stockade's state.
    pub fn some_file_holds(&self, text: &str) -> bool {
        let mut search = self.machine.command("grep");
        let found = search.args(["-rqsF", text]).arg(&self.machine.home).finish();
        found.status == Some(0)
    }
}

pub fn shown(machine: &Machine, profile: &str) -> toml::Table {
    machine.stockade(&["profile", "show", profile]).finish().succeeds().stdout.parse().unwrap()
}
