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
    pub sshd: Option<Sshd>,
}

pub struct Sshd {
    pub port: u16,
    log: PathBuf,
    _process: Daemon,
}

impl Sshd {
    /// One line for each, which names the key.
    pub fn logins(&self) -> Vec<String> {
        let log = fs::read_to_string(&self.log).unwrap();
        log.lines().filter(|line| line.starts_with("Accepted publickey")).map(str::to_owned).collect()
    }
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
            Self { machine, folder, http: None, loses_reply: Arc::default(), url: String::new(), sshd: None };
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
        // As root it needs this folder, which only its service would make.
        self.at_server("for name in host user; do ssh-keygen -qt ed25519 -N '' -f $name; done; mkdir -p /run/sshd 2>/dev/null || true");
        self.machine.write("../key", self.read("user"));
        self.machine.write("../.ssh/known_hosts", format!("git.test {}", self.read("host.pub")));
        self.url = format!("{}@git.test:{}", self.user(), self.folder.join("tool.git").display());
        let port = self.sshd.insert(self.other_sshd(&[])).port;
        format!(
            "hosts.'git.test:22' = {{ address = '127.0.0.1:{port}', access = 'write', credential = 'key' }}
            credentials.key = {{ kind = 'ssh', from.file = 'key' }}"
        )
    }

    /// In `settings`, `$D` is the server's folder. Unless they say otherwise, it has the key `host` and takes `user`.
    pub fn other_sshd(&self, settings: &[&str]) -> Sshd {
        let port = free_port();
        let address = format!("ListenAddress=127.0.0.1:{port}");
        let usual = [
            &address,
            "HostKey=$D/host",
            "AuthorizedKeysFile=$D/user.pub",
            "StrictModes=no",
            "PidFile=none",
            "PermitRootLogin=prohibit-password",
            "PasswordAuthentication=no",
            "AcceptEnv=GIT_PROTOCOL",
        ];
        let option = |setting: &&str| format!("-o{}", setting.replace("$D", self.folder.to_str().unwrap()));
        let log = self.folder.join(format!("sshd-{port}.log"));
        let mut sshd = Command::new("/usr/sbin/sshd");
        sshd.args(["-D", "-f", "/dev/null", "-E"]).arg(&log).args(settings.iter().chain(&usual).map(option));
        Sshd { port, log, _process: Daemon::start_until(&mut sshd, || TcpStream::connect(("127.0.0.1", port)).is_ok()) }
    }

    pub fn restart_sshd(&mut self, settings: &[&str]) {
        let new = self.other_sshd(settings);
        let [from, to] = [self.sshd.as_ref().unwrap(), &new].map(|sshd| format!("127.0.0.1:{}", sshd.port));
        crate::edit_profile(&self.machine, &from, &to);
        self.sshd = Some(new);
    }

    /// The account that its sshd serves.
    pub fn user(&self) -> String {
        self.at_server("id -un").stdout.trim().into()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(name)).unwrap()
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
    // A file NAME.moved holds the address to which the repository NAME has moved.
    let (name, rest) = head.uri.path_and_query().unwrap().as_str()[1..].split_once('/').unwrap_or_default();
    if let Ok(address) = fs::read_to_string(folder.join(format!("{name}.moved"))) {
        let mut moved = reply(301, "");
        moved.headers_mut().insert(hyper::header::LOCATION, format!("{}/{rest}", address.trim()).parse().unwrap());
        return moved;
    }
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
        ("PATH_INFO", &percent_encoding::percent_decode_str(head.uri.path()).decode_utf8().unwrap()),
        ("QUERY_STRING", head.uri.query().unwrap_or_default()),
    ]);
    git.envs([
        ("CONTENT_TYPE", header("content-type")),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
        ("GIT_PROTOCOL", header("git-protocol")),
    ]);
    git.stdin(input).stderr(Stdio::null()).output().unwrap().stdout
}
