//! A machine with an identity, a mock token service, and an API that takes that service's tokens and echoes them.

use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use serde_json::{Value, json};

use crate::service::{Asked, Books, LOCAL_ISSUER, answer};
use crate::support::{Finish, Machine, Reply, Run, Server, TestCa, reply};

pub const PROFILE: [&str; 2] = ["-p", "../profile.toml"];
pub const GET: &str = "get https://api.test/";

/// `get` fails unless the status is good.
pub const FUNCTIONS: &str = r#"get() { curl -sS -m 60 --fail-with-body -w ' [%{http_code}]\n' "$@"; }
"#;

/// Prints all of the session that could hold a secret.
const SEARCH: &str = r#"env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>&1 || true
    grep -rsa '' /run /tmp /etc/gitconfig "$HOME" || true"#;

pub struct Scene {
    pub machine: Machine,
    pub api: Server,
    pub service: Server,
    books: Arc<Mutex<Books>>,
}

impl Scene {
    /// `credential` is the body of the table `[credentials.main]`. In it, `SERVICE` stands for the service's URL.
    pub fn new<S>(credential: &str, service: S) -> Self
    where
        S: Fn(&Asked, &mut Books) -> Reply + Clone + Send + Sync + 'static,
    {
        let (machine, ca, books) = (Machine::new(), TestCa::new(), Arc::<Mutex<Books>>::default());
        machine.write("../ca.pem", &ca.pem);
        machine.stockade(&["identity", "init", "--issuer", LOCAL_ISSUER]).finish().succeeds();
        machine.stockade(&["identity", "export", "../site"]).finish().succeeds();
        let keys = serde_json::from_str(&machine.read("../site/.well-known/jwks.json")).unwrap();
        books.lock().unwrap().issuers.push((LOCAL_ISSUER, keys));

        let (for_service, for_api) = (Arc::clone(&books), Arc::clone(&books));
        let service = Server::start(Some(ca.tls(&["127.0.0.1"])), move |request| {
            let (books, service) = (Arc::clone(&for_service), service.clone());
            async move {
                let (asked, mut books) = (read(request).await, books.lock().unwrap());
                books.asked.push(asked.clone());
                service(&asked, &mut books)
            }
        });
        let api = Server::start(Some(ca.tls(&["api.test"])), move |request| {
            let books = Arc::clone(&for_api);
            async move { use_api(&read(request).await, &mut books.lock().unwrap()) }
        });
        let scene = Self { machine, api, service, books };
        scene.set_credential(credential);
        scene
    }

    pub fn set_credential(&self, credential: &str) {
        let (api, credential) = (self.api.address, credential.replace("SERVICE", &self.service_url()));
        let profile = format!(
            "network.ca = 'ca.pem'
            hosts.'api.test' = {{ address = '{api}', access = 'write', credential = 'main' }}
            [credentials.main]\n{credential}\n"
        );
        self.machine.write("../profile.toml", profile);
    }

    pub fn service_url(&self) -> String {
        format!("https://{}", self.service.address)
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    pub fn routes(&self) -> Vec<String> {
        self.books().asked.iter().map(|asked| asked.route.clone()).collect()
    }

    pub fn session(&self, script: &str) -> Command {
        self.machine.session(&PROFILE, &format!("{FUNCTIONS}{script}"))
    }

    pub fn run(&self, script: &str) -> Run {
        self.session(script).finish()
    }

    pub fn stockade(&self, arguments: &[&str]) -> Run {
        self.machine.stockade(&[arguments, &PROFILE].concat()).finish()
    }

    /// The script succeeds, and no secret is in its output, its processes, its files or Stockade's state.
    #[track_caller]
    pub fn works_and_leaks_nothing(&self, script: &str) -> Run {
        self.leaks_nothing_in(&mut self.session(&searched(script)))
    }

    #[track_caller]
    pub fn leaks_nothing_in(&self, session: &mut Command) -> Run {
        let run = session.finish().succeeds();
        assert_absent(&self.machine, run, &self.books().secrets)
    }

    pub fn mint(&self) -> Value {
        self.machine.records("mint").remove(0)
    }
}

pub fn searched(script: &str) -> String {
    format!("{script}\n{SEARCH}")
}

#[track_caller]
pub fn assert_absent(machine: &Machine, run: Run, secrets: &[String]) -> Run {
    assert!(!secrets.is_empty());
    let state = machine.command("grep").args(["-ra", ""]).arg(&machine.state).finish().says("\"event\":\"mint\"");
    for secret in secrets {
        // Every place in a group of three, less the characters that depend on what stands around it.
        let encoded = (0..3).map(|skip| BASE64_STANDARD.encode(&secret[skip..skip + (secret.len() - skip) / 3 * 3]));
        for form in encoded.chain([secret.clone()]) {
            assert!(
                [&run.stdout, &run.stderr, &state.stdout].iter().all(|text| !text.contains(&form)),
                "{form} leaked"
            );
        }
    }
    run
}

pub async fn read(request: Request<Incoming>) -> Asked {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let encoded = [head.uri.query().unwrap_or_default().as_bytes(), b"&", &body].concat();
    Asked {
        route: format!("{} {}", head.method, head.uri.path()),
        fields: form_urlencoded::parse(&encoded).into_owned().collect(),
        json: serde_json::from_slice(&body).unwrap_or_default(),
        headers: head.headers,
    }
}

fn use_api(asked: &Asked, books: &mut Books) -> Reply {
    let sent = asked.header("authorization");
    let git_password =
        sent.strip_prefix("Basic ").map(|login| String::from_utf8(BASE64_STANDARD.decode(login).unwrap()).unwrap());
    let git_password = git_password.as_deref().and_then(|login| login.strip_prefix("x-access-token:"));
    let is_git = asked.route.ends_with("/info/refs");
    let token = if is_git { git_password.unwrap_or_default() } else { asked.bearer() };
    match asked.route.as_str() {
        _ if !books.valid.iter().any(|valid| valid == token) && books.verify(token, "api.test").is_err() => {
            answer(401, json!({"message": "Bad credentials"}))
        }
        "DELETE /installation/token" => reply(if books.revoke(token) { 204 } else { 401 }, ""),
        // Git's oldest protocol: one line for each ref.
        _ if is_git => reply(200, format!("{}\trefs/heads/main\n", "1".repeat(40))),
        _ => answer(200, json!({"name": "welcome", "you_sent": sent})),
    }
}
