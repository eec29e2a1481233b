//! A machine with a server for it to reach, and short ways to ask that server something.

use std::net::SocketAddr;
use std::process::Command;

use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;

use crate::support::{Finish, Machine, Reply, Run, Server, TestCa, reply};

pub const WRITE: &str = "access = 'write'";
pub const TUNNEL: &str = "access = 'write'\ninspect = false";

/// What the servers' certificates are good for.
pub const NAMES: &[&str] = &["api.test", "other.test", "*.api.test", "a.b.api.test"];

/// `get` prints a reply and its status. `code` prints only the status.
const FUNCTIONS: &str = r#"
get() { curl -sS -m 60 --path-as-is -w ' [%{http_code}]\n' "$@"; }
code() { get -o /dev/null -w '%{http_code} ' "$@" || true; }
"#;

pub struct Site {
    pub machine: Machine,
    pub ca: TestCa,
    pub server: Server,
}

pub async fn hello(mut request: Request<Incoming>) -> Reply {
    // Some versions of curl lose a reply that comes before they have finished sending.
    while let Some(Ok(_)) = request.body_mut().frame().await {}
    reply(200, "hello")
}

impl Site {
    pub fn new() -> Self {
        Self::serving(hello)
    }

    pub fn serving<H, F>(handler: H) -> Self
    where
        H: Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Reply> + Send + 'static,
    {
        let (machine, ca) = (Machine::new(), TestCa::new());
        machine.write("../ca.pem", &ca.pem);
        Self { server: Server::start(Some(ca.tls(NAMES)), handler), machine, ca }
    }

    pub fn without_tls() -> Self {
        Self { server: Server::start(None, hello), ..Self::new() }
    }

    /// A table of the profile that leads to this site's server.
    pub fn host(&self, pattern: &str, keys: &str) -> String {
        host_at(self.server.address, pattern, keys)
    }

    pub fn profile(&self, tables: &str) {
        self.machine.write("../profile.toml", format!("version = 1\n{tables}\n"));
    }

    /// Lists `api.test` alone.
    pub fn with(self, keys: &str) -> Self {
        self.profile(&self.host("api.test", keys));
        self
    }

    pub fn session(&self, flags: &[&str], script: &str) -> Command {
        self.machine.session(&[&["-p", "../profile.toml"], flags].concat(), &format!("{FUNCTIONS}{script}"))
    }

    pub fn run(&self, script: &str) -> Run {
        self.session(&[], script).finish()
    }

    /// The status of each request, given as curl's arguments. `000` is no reply at all.
    #[track_caller]
    pub fn codes(&self, requests: &[&str]) -> String {
        let script: String = requests.iter().map(|request| format!("code {request}\n")).collect();
        self.run(&script).succeeds().stdout.trim().to_owned()
    }

    /// Python, in which `dial()` opens TLS to `api.test` and `ask(BYTES)` prints the status that they get.
    pub fn python(&self, code: &str) -> Run {
        self.run(&format!(
            "python3 - <<'END'
import socket, ssl
socket.setdefaulttimeout(60)
trust = ssl.create_default_context()
def dial(): return trust.wrap_socket(socket.create_connection(('api.test', 443)), server_hostname='api.test')
def ask(request, over=None):
    over = over or dial()
    over.sendall(request)
    print(over.recv(65536).split()[1].decode(), end=' ')
{code}
END"
        ))
    }

    /// What reached the server, each like `GET /path`.
    pub fn requests(&self) -> Vec<String> {
        self.server.seen().iter().map(|seen| format!("{} {}", seen.method, seen.target)).collect()
    }
}

pub fn host_at(address: SocketAddr, pattern: &str, keys: &str) -> String {
    format!("[hosts.'{pattern}']\naddress = '{address}'\nca = 'ca.pem'\n{keys}\n")
}

/// The lines of profile that a refusal offers.
#[track_caller]
pub fn offered_lines(refusal: &str) -> String {
    let lines = refusal.lines().skip_while(|line| !line.starts_with("Next: ")).skip(1);
    let offered = lines.take_while(|line| !line.starts_with(" [403]")).collect::<Vec<_>>().join("\n");
    assert!(!offered.is_empty(), "{refusal}");
    offered
}

/// The value of the `--host` flag that a refusal offers.
#[track_caller]
pub fn offered_flag(refusal: &str) -> &str {
    refusal.split_once("--host ").unwrap().1.split('`').next().unwrap().trim_matches('\'')
}
