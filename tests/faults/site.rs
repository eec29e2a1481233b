//! A repository, an API that it may write to, and the token service for that API. Each can be made to fail.

use std::collections::HashMap;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::scene::FUNCTIONS;
use crate::support::{Finish, Machine, Run, Server, TestCa, reply, trickle};

pub struct Site {
    pub machine: Machine,
    pub api: Server,
    pub tokens: Server,
    pub tokens_are_down: Arc<AtomicBool>,
}

impl Site {
    /// Its tokens last `life` seconds. `more` ends the profile.
    pub fn new(life: u64, more: &str) -> Self {
        let (machine, ca, tokens_are_down) = (Machine::new(), TestCa::new(), Arc::new(AtomicBool::new(false)));
        let issued: Arc<Mutex<HashMap<String, Instant>>> = Arc::default();
        let (books, is_down) = (Arc::clone(&issued), Arc::clone(&tokens_are_down));
        let tokens = Server::start(None, move |_| {
            let (token, is_down) =
                (format!("fake-{}", ledger::random_hex(12).unwrap()), is_down.load(Ordering::SeqCst));
            books.lock().unwrap().insert(format!("Bearer {token}"), Instant::now());
            async move {
                let minted = json!({"access_token": token, "token_type": "Bearer", "expires_in": life});
                if is_down { hang_up() } else { reply(200, minted.to_string()) }
            }
        });
        let api = Server::start(Some(ca.tls(&["api.test"])), move |request| {
            let token = request.headers().get("authorization").map(|token| token.to_str().unwrap());
            // A second's grace, for a request that was on its way.
            let is_valid = token
                .and_then(|token| issued.lock().unwrap().get(token).copied())
                .is_some_and(|at| at.elapsed().as_secs() <= life);
            async move {
                match request.uri().path() {
                    _ if !is_valid => reply(401, "expired"),
                    "/stall" => std::future::pending().await,
                    "/reset" => hang_up(),
                    "/half" => reply(200, "")
                        .map(|_| trickle(vec!["a".into(), "b".into()], Duration::from_hours(1)).boxed_unsync()),
                    _ => {
                        reply(200, request.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default())
                    }
                }
            }
        });
        machine.write("../ca.pem", &ca.pem);
        machine.stockade(&["identity", "init", "--issuer", "https://issuer.test"]).finish().succeeds();
        machine.outside("git init -q -b work; echo a >a; echo b >b; git add .; git -c user.name=t -c user.email=t@example.test commit -qm a; echo K=fake >.env");
        let profile = format!(
            "credentials.api = {{ kind = 'token-exchange', endpoint = 'http://{}/', audience = 'api' }}
            [hosts.'api.test']\naddress = '{}'\nca = 'ca.pem'\naccess = 'write'\ncredential = 'api'
            routes = [{{ match = 'POST /deploy/*', verb = 'deploy' }}, {{ match = '* /**' }}]\n{more}",
            tokens.address, api.address
        );
        machine.write("../profile.toml", profile);
        Self { machine, api, tokens, tokens_are_down }
    }

    pub fn session(&self, script: &str) -> Command {
        self.machine.session(&["-p", "../profile.toml"], &format!("{FUNCTIONS}{script}"))
    }

    pub fn run(&self, script: &str) -> Run {
        self.session(script).finish()
    }

    pub fn status(&self) -> String {
        self.machine.outside("git status --porcelain --ignored; find .git -name '*.lock'; cat a b || :").stdout
    }

    /// What `verify` says of each session, with its records.
    pub fn logs(&self) -> Vec<(String, Vec<Value>)> {
        let ledger = ledger::Ledger::within(&self.machine.state);
        let read = |session: ledger::SessionLog| {
            let result = json!(ledger.verify(&session).unwrap())["result"].as_str().unwrap().to_owned();
            (result, session.records().unwrap().map(|record| json!(record)).collect())
        };
        ledger.sessions().unwrap().into_iter().map(read).collect()
    }
}

fn hang_up() -> ! {
    std::panic::resume_unwind(Box::new(()))
}

/// Its resident KiB, and its open descriptors. The size of that folder gives those, even where it cannot be listed.
pub fn usage(process: u32) -> (u64, u64) {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let resident =
        status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok());
    (resident.unwrap(), std::fs::metadata(format!("/proc/{process}/fd")).unwrap().len())
}

pub fn is_running(mark: &str) -> bool {
    let lines = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| std::fs::read(entry.path().join("cmdline")).ok());
    lines.into_iter().any(|line| String::from_utf8_lossy(&line).contains(mark))
}
