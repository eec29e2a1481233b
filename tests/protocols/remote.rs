//! A bare repository behind git's own HTTP backend or a real sshd, and a workspace that has it as `origin`.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;

use crate::FUNCTIONS;
use crate::support::{Daemon, Finish, Machine, Reply, Run, Server, TestCa, free_port, reply};

pub const CI: &str = ".github/workflows/ci.yml";

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Https,
    Ssh,
}

pub struct Remote {
    pub machine: Machine,
    /// It belongs to whoever runs the tests, as its servers do.
    pub folder: PathBuf,
    pub http: Option<Server>,
    /// The HTTP server takes the next push, and then hangs up.
    pub loses_reply: Arc<AtomicBool>,
    pub url: String,
    _sshd: Option<Daemon>,
}

impl Remote {
    pub fn each() -> impl Iterator<Item = Self> {
        [Transport::Https, Transport::Ssh].into_iter().map(|transport| Self::new(transport, "sha1"))
    }

    /// It has the branches `main` and `topic`, and the tag `v1`. The workspace is on `topic`.
    pub fn new(transport: Transport, hash: &str) -> Self {
        let machine = Machine::new();
        let folder = machine.root.path().join("served");
        fs::create_dir(&folder).unwrap();
        let mut remote =
            Self { machine, folder, http: None, loses_reply: Arc::default(), url: String::new(), _sshd: None };
        remote.at_server(&format!(
            "git init -q -b main --object-format={hash} work; cd work; change README.md; change {CI}; git tag v1
            git switch -qc topic; change src/a.txt; git switch -q main; cd ..
            for name in tool other; do git clone -q --bare work $name.git; done
            git -C tool.git config http.receivepack true; git -C tool.git config receive.advertisePushOptions true
            git -C work remote add origin ../tool.git"
        ));
        let host = if transport == Transport::Ssh { remote.start_sshd() } else { remote.start_http() };
        remote.machine.write("../profile.toml", format!("review.ask = []\n{host}\n"));
        remote.machine.write("../.gitconfig", "[safe]\ndirectory = *\n[advice]\npushUpdateRejected = false\n");
        let (source, url) = (remote.folder.join("tool.git"), &remote.url);
        remote.machine.outside(&format!(
            "git clone -q --no-local -b topic {} .; git remote set-url origin {url}",
            source.display()
        ));
        remote
    }

    fn start_http(&mut self) -> String {
        let (ca, folder, loses_reply) = (TestCa::new(), self.folder.clone(), Arc::clone(&self.loses_reply));
        let server = Server::start(Some(ca.tls(&["git.test"])), move |request| {
            backend(request, folder.clone(), Arc::clone(&loses_reply))
        });
        self.machine.write("../ca.pem", &ca.pem);
        let host = format!("hosts.'git.test' = {{ address = '{}', ca = 'ca.pem', access = 'write' }}", server.address);
        (self.http, self.url) = (Some(server), "https://git.test/tool.git".into());
        host
    }

    fn start_sshd(&mut self) -> String {
        let (port, at) = (free_port(), |name: &str| self.folder.join(name).display().to_string());
        // As root it needs this folder, which only its service would make.
        self.at_server("for name in host user; do ssh-keygen -qt ed25519 -N '' -f $name; done; mkdir -p /run/sshd 2>/dev/null || true");
        let settings = [
            format!("ListenAddress=127.0.0.1:{port}"),
            format!("HostKey={}", at("host")),
            format!("AuthorizedKeysFile={}", at("user.pub")),
        ];
        let others = [
            "StrictModes=no",
            "PidFile=none",
            "PermitRootLogin=prohibit-password",
            "PasswordAuthentication=no",
            "AcceptEnv=GIT_PROTOCOL",
        ];
        let mut sshd = Command::new("/usr/sbin/sshd");
        sshd.args(["-D", "-f", "/dev/null"])
            .args(settings.iter().map(String::as_str).chain(others).map(|setting| format!("-o{setting}")));
        let user = self.at_server("id -un").stdout;
        self.machine.write("../key", fs::read(at("user")).unwrap());
        self.machine.write("../.ssh/known_hosts", format!("git.test {}", fs::read_to_string(at("host.pub")).unwrap()));
        self.url = format!("{}@git.test:{}", user.trim(), at("tool.git"));
        self._sshd = Some(Daemon::start_until(&mut sshd, || TcpStream::connect(("127.0.0.1", port)).is_ok()));
        format!(
            "hosts.'git.test:22' = {{ address = '127.0.0.1:{port}', access = 'write', credential = 'key' }}
            credentials.key = {{ kind = 'ssh', from.file = 'key' }}"
        )
    }

    /// In the folder that holds `tool.git`, and a colleague's clone `work`.
    #[track_caller]
    pub fn at_server(&self, script: &str) -> Run {
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", &format!("{FUNCTIONS}{script}")])
            .current_dir(&self.folder)
            .env("HOME", &self.folder)
            .finish()
            .succeeds()
    }

    pub fn refs(&self) -> String {
        self.at_server("git -C tool.git for-each-ref; git -C other.git for-each-ref").stdout
    }

    pub fn inside(&self, script: &str) -> Run {
        crate::inside(&self.machine, script)
    }

    #[track_caller]
    pub fn takes(&self, script: &str) -> Run {
        let (before, run) = (self.refs(), self.inside(script).succeeds().never_says("refused"));
        assert_ne!(self.refs(), before, "{run:#?}");
        run
    }

    #[track_caller]
    pub fn refuses(&self, script: &str, rule: &str) -> Run {
        let (before, run) = (self.refs(), self.inside(script).fails(&format!("Rule: {rule}")));
        assert_eq!(self.refs(), before, "{run:#?}");
        run
    }
}

async fn backend(request: Request<Incoming>, folder: PathBuf, loses_reply: Arc<AtomicBool>) -> Reply {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let is_push = head.uri.path().ends_with("/git-receive-pack");
    let output = tokio::task::spawn_blocking(move || run_backend(&head, &body, &folder)).await.unwrap();
    if is_push && loses_reply.swap(false, Ordering::SeqCst) {
        std::panic::resume_unwind(Box::new(()));
    }
    let end = output.windows(4).position(|four| four == b"\r\n\r\n").unwrap();
    let head = String::from_utf8_lossy(&output[..end]).into_owned();
    let field = |name| head.lines().find_map(|line| line.strip_prefix(name));
    let mut reply =
        reply(field("Status: ").map_or(200, |status| status[..3].parse().unwrap()), output[end + 4..].to_vec());
    reply
        .headers_mut()
        .extend(field("Content-Type: ").map(|kind| (hyper::header::CONTENT_TYPE, kind.parse().unwrap())));
    reply
}

fn run_backend(head: &hyper::http::request::Parts, body: &[u8], folder: &Path) -> Vec<u8> {
    let header = |name| head.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(body).and_then(|()| std::io::Seek::rewind(&mut input)).unwrap();
    let mut git = Command::new("git");
    git.arg("http-backend").env("GIT_PROJECT_ROOT", folder).env("HOME", folder).env("GIT_HTTP_EXPORT_ALL", "1");
    git.envs([
        ("REQUEST_METHOD", head.method.as_str()),
        ("PATH_INFO", head.uri.path()),
        ("QUERY_STRING", head.uri.query().unwrap_or_default()),
    ]);
    git.envs([
        ("CONTENT_TYPE", header("content-type")),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
        ("GIT_PROTOCOL", header("git-protocol")),
    ]);
    git.stdin(input).stderr(Stdio::null()).output().unwrap().stdout
}
