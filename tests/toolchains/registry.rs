//! A package registry on loopback: a folder, served over TLS.

use std::fs;
use std::path::PathBuf;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Method, Request};
use percent_encoding::percent_decode_str;

use crate::support::{Machine, Reply, Server, TestCa, reply};

pub const PASSWORD: &str = "fake-password-4711";

pub struct Registry {
    pub folder: PathBuf,
    /// Like `localhost:1234`.
    pub host: String,
    pub url: String,
    pub server: Server,
}

/// A machine with an index, and a separate host for downloads.
pub struct Site {
    pub machine: Machine,
    pub ca: String,
    pub index: Registry,
    pub files: Registry,
}

impl Site {
    pub fn new() -> Self {
        let (machine, ca) = (Machine::new(), TestCa::new());
        let [index, files] = ["index", "files"].map(|name| {
            let folder = machine.folder(machine.root.path().join(name));
            let served = folder.clone();
            let server = Server::start(Some(ca.tls(&["localhost"])), move |request| serve(served.clone(), request));
            let host = format!("localhost:{}", server.address.port());
            Registry { folder, url: format!("https://{host}"), host, server }
        });
        let ca = machine.write(machine.home.join("ca.pem"), &ca.pem).display().to_string();
        Self { machine, ca, index, files }
    }
}

impl Registry {
    pub fn url_with_login(&self) -> String {
        format!("https://me:{PASSWORD}@{}", self.host)
    }

    /// How many requests had a target that ends like this.
    pub fn count(&self, ending: &str) -> usize {
        self.server.seen().iter().filter(|seen| seen.target.ends_with(ending)).count()
    }

    #[track_caller]
    pub fn assert_only_read(&self) {
        let seen = self.server.seen();
        assert!(seen.iter().all(|seen| matches!(seen.method.as_str(), "GET" | "HEAD")), "{seen:#?}");
    }
}

/// It accepts every write, so only the gate can refuse one.
async fn serve(folder: PathBuf, mut request: Request<Incoming>) -> Reply {
    while let Some(Ok(_)) = request.body_mut().frame().await {}
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return reply(200, "{}");
    }
    let path = folder.join(&*percent_decode_str(&request.uri().path()[1..]).decode_utf8_lossy());
    let (path, kind) =
        if path.is_dir() { (path.join("index.html"), "text/html") } else { (path, "application/octet-stream") };
    let mut answer = fs::read(path).map_or_else(|_| reply(404, "{}"), |contents| reply(200, contents));
    answer.headers_mut().insert("content-type", kind.parse().unwrap());
    answer.headers_mut().insert("cache-control", "max-age=3600".parse().unwrap());
    answer
}

#[track_caller]
pub fn assert_cannot_publish(machine: &Machine, profile: &str, publish: impl Fn(&[&str]) -> crate::support::Run) {
    publish(&["-p", profile]).fails("rule deploy");
    // The gate refuses it even where the watch does not ask.
    machine.write("../unasked.toml", "commands = [{ match = '* publish', verdict = 'allow' }]");
    publish(&["-p", profile, "-p", "../unasked.toml"]).fails("read-only-host");
    assert_a_write_was_refused(machine);
}

#[track_caller]
pub fn assert_a_write_was_refused(machine: &Machine) {
    let verdicts = machine.verdicts();
    assert!(verdicts.iter().any(|verdict| verdict.starts_with("deny read-only")), "{verdicts:?}");
}
