//! A running supervisor, and the test's hold on the socket that it believes to be its gate's.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use ipc::{CallDraft, GateRequest, Inspection, IssuedPermit, NetworkCall, OnReview, Refusal, RemoteError, frame};
use ledger::{Form, Payload};
use policy::{Http, RequestPath};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::puppet::{self, Findings, Targets};

pub const TOKEN: &str = "fake-token-for-api-test";

pub struct Scene {
    folder: TempDir,
    supervisor: Child,
    socket: UnixStream,
    /// The puppet lives as long as this.
    _line: UnixStream,
    /// Where each listed host leads.
    pub server: TcpListener,
    pub findings: Findings,
    /// All that the supervisor has said.
    pub heard: String,
    /// Those of the last reply.
    pub descriptors: Vec<OwnedFd>,
    /// What it claims that a stored call is, when the supervisor asks.
    pub inspected: Option<NetworkCall>,
}

pub fn connection(host: &str, port: u16) -> NetworkCall {
    NetworkCall { host: host.parse().unwrap(), port, tls: true, http: None, finding: None, operations: Vec::new() }
}

pub fn request(method: &str, host: &str, path: &str) -> NetworkCall {
    let http = Http {
        method: method.into(),
        path: RequestPath::parse(path).unwrap(),
        query: None,
        content_type: None,
        upgrades: false,
        body: None,
        reads_state: false,
    };
    NetworkCall { http: Some(http), ..connection(host, 443) }
}

pub fn draft(url: &str) -> OnReview {
    OnReview::Propose(CallDraft::new(Form::Network, Payload { url: url.into(), ..Payload::default() }).into())
}

fn command(program: impl AsRef<std::ffi::OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder.join("work")).env_clear().env("PATH", "/usr/bin:/bin");
    command.env("HOME", folder.join("home")).env("STOCKADE_HOME", folder.join("state")).env("API_TOKEN", TOKEN);
    command
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

impl Scene {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        ["work", "home"].into_iter().for_each(|name| fs::create_dir(root.join(name)).unwrap());
        let key = root.join("key");
        output(command("ssh-keygen", root).args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(&key));
        let [server, decoy] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let address = server.local_addr().unwrap();
        let routes = "[{ match = 'POST /release', verb = 'deploy' }, { match = 'GET /**' }]";
        let profile = format!(
            "hosts.'api.test' = {{ address = '{address}', access = 'write', credential = 'api', routes = {routes} }}
            hosts.'other.test' = {{ address = '{address}', access = 'write', routes = {routes} }}
            hosts.'git.test:22' = {{ address = '{address}', access = 'write', credential = 'ssh' }}
            credentials.api = {{ kind = 'static', from = {{ env = 'API_TOKEN' }} }}
            credentials.ssh = {{ kind = 'ssh', from = {{ file = '{}' }} }}",
            key.display()
        );
        fs::write(root.join("profile.toml"), profile).unwrap();

        let (mut line, far_end) = UnixStream::pair().unwrap();
        line.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut start = command(std::env::current_exe().unwrap(), root);
        let supervisor =
            start.arg(puppet::SUPERVISOR).stdin(Stdio::piped()).stdout(OwnedFd::from(far_end)).spawn().unwrap();
        drop(start);
        writeln!(line, "{}", json!(Targets { state: root.join("state"), key, server: decoy.local_addr().unwrap() }))
            .unwrap();
        let (_, findings, mut descriptors) = puppet::receive(&line);
        let socket = UnixStream::from(descriptors.pop().unwrap());
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Self {
            folder,
            supervisor,
            socket,
            _line: line,
            server,
            findings: serde_json::from_str(&findings).unwrap(),
            heard: String::new(),
            descriptors: Vec::new(),
            inspected: None,
        }
    }

    pub fn tell(&mut self, request: &GateRequest) {
        self.socket.write_all(&frame::encode(frame::ONE_WAY, false, false, request).unwrap()).unwrap();
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T, RemoteError> {
        self.socket.write_all(&frame::encode(1, false, false, request).unwrap()).unwrap();
        loop {
            let (header, body, descriptors) = puppet::receive(&self.socket);
            self.heard += &body;
            if header.is_reply {
                self.descriptors = descriptors;
                return serde_json::from_str(&body).unwrap();
            }
            let inspection = Inspection { call: self.inspected.clone().unwrap(), fields: Ok(Default::default()) };
            self.socket.write_all(&frame::encode(header.id, true, false, &Ok::<_, ()>(inspection)).unwrap()).unwrap();
        }
    }

    pub fn authorize(&mut self, call: NetworkCall, on_review: OnReview) -> Result<IssuedPermit, Refusal> {
        self.ask(&GateRequest::Authorize { call, on_review }).unwrap()
    }

    pub fn send_and_await_close(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
        assert_eq!(self.socket.read(&mut [0]).unwrap(), 0);
    }

    fn stockade(&self, arguments: &[&str]) -> String {
        output(command(env!("CARGO_BIN_EXE_stockade"), self.folder.path()).args(arguments))
    }

    pub fn approve(&self, id: &str) {
        let sheet = self.stockade(&["review", "show", id]);
        let digest = sheet.lines().find_map(|line| line.strip_prefix("Digest")).unwrap().trim();
        self.stockade(&["review", "approve", id, "--digest", digest]);
    }

    /// The longest word of each key's file.
    pub fn long_lived_keys(&self) -> [String; 2] {
        ["key", "state/log-key.json"].map(|name| {
            let text = fs::read_to_string(self.folder.path().join(name)).unwrap();
            text.split(['\n', '"']).max_by_key(|word| word.len()).unwrap().to_owned()
        })
    }

    fn log_path(&self) -> PathBuf {
        let files = fs::read_dir(self.folder.path().join("state/sessions")).unwrap();
        files
            .map(|file| file.unwrap().path())
            .find(|path| path.extension().is_some_and(|kind| kind == "jsonl"))
            .unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log_path()).unwrap()
    }

    /// Though its gate never stops by itself. Returns the records, once `stockade verify` has passed them.
    pub fn end(mut self) -> Vec<Value> {
        assert!(self.supervisor.wait().unwrap().success());
        self.stockade(&["verify", self.log_path().file_stem().unwrap().to_str().unwrap()]);
        self.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        let _ = self.supervisor.kill().and_then(|()| self.supervisor.wait());
    }
}
