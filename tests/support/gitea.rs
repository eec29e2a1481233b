//! A real Gitea, as `forge.test`.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::{Daemon, Finish, Machine, TestCa, free_port};

/// For the servers that refuse to run as root.
pub const NOBODY: u32 = 65534;

pub struct Gitea {
    _process: Daemon,
    pub port: u16,
    ca: PathBuf,
}

impl Gitea {
    /// Past Stockade altogether. `request` is like `GET /user`. The reply is null if it is not JSON.
    pub fn call(&self, token: &str, request: &str, body: &str) -> serde_json::Value {
        let (method, path) = request.split_once(' ').unwrap();
        let mut curl = Command::new("curl");
        curl.args([
            "-sS",
            "--noproxy",
            "*",
            "-X",
            method,
            "--json",
            body,
            "-H",
            &format!("Authorization: token {token}"),
        ]);
        curl.arg("--cacert").arg(&self.ca).arg(format!("https://127.0.0.1:{}/api/v1{path}", self.port));
        serde_json::from_str(&curl.finish().succeeds().stdout).unwrap_or_default()
    }
}

/// With the token of each of its users, `dev` and `other`.
pub fn start_gitea(machine: &Machine) -> (Gitea, [String; 2]) {
    start_as(machine, free_port(), "forge.test")
}

/// For a browser, which does not go through the gate.
pub fn start_gitea_on_loopback(machine: &Machine) -> (Gitea, [String; 2]) {
    let port = free_port();
    start_as(machine, port, &format!("127.0.0.1:{port}"))
}

fn start_as(machine: &Machine, port: u16, name: &str) -> (Gitea, [String; 2]) {
    let (ca, folder) = (TestCa::new(), machine.folder("../../gitea"));
    let (certificate, key) = ca.issue(&["forge.test", "127.0.0.1"]);
    machine.write("../ca.pem", &ca.pem);
    machine.write(folder.join("custom/cert.pem"), certificate.pem());
    machine.write(folder.join("custom/key.pem"), key.serialize_pem());
    let settings = format!(
        "[server]\nPROTOCOL = https\nCERT_FILE = cert.pem\nKEY_FILE = key.pem\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}
ROOT_URL = https://{name}/\nLOCAL_ROOT_URL = https://127.0.0.1:{port}/\nDISABLE_SSH = true\nOFFLINE_MODE = true\nENABLE_GZIP = true\nLFS_START_SERVER = true
[database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\n[cron.update_checker]\nENABLED = false\n[actions]\nENABLED = false"
    );
    machine.write(folder.join("custom/conf/app.ini"), settings);
    if machine.is_root() {
        machine.outside(&format!("chown -R {NOBODY}:{NOBODY} ../../gitea"));
    }
    let gitea = |arguments: &str| {
        let mut command = machine.command("gitea");
        command.args(["-w".as_ref(), folder.as_os_str(), "-C".as_ref(), folder.join("custom").as_os_str()]);
        command.args(arguments.split(' ')).current_dir(&folder).env("HOME", &folder).env("USER", "gitea");
        if machine.is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };
    gitea("migrate").finish().succeeds();
    let tokens = ["dev", "other"].map(|user| {
        let account = format!(
            "--username {user} --password fake-password --email {user}@example.test --must-change-password=false"
        );
        gitea(&format!("admin user create {account}")).finish().succeeds();
        let token = gitea(&format!("admin user generate-access-token --username {user} --scopes all --raw")).finish();
        token.succeeds().stdout.trim().to_owned()
    });
    let profile = format!(
        "hosts.'forge.test' = {{ address = '127.0.0.1:{port}', ca = 'ca.pem', access = 'write', credential = 'forge' }}
        credentials.forge = {{ kind = 'static', from.env = 'FORGE_TOKEN', placeholder = 'FORGE_TOKEN' }}
        git.repositories = ['forge.test/dev/*']"
    );
    machine.write("../profile.toml", profile);
    let health = ["--cacert", "../ca.pem", &format!("https://127.0.0.1:{port}/api/healthz")];
    let _process = Daemon::start(gitea("web").stdout(Stdio::null()), machine, &health);
    (Gitea { _process, port, ca: machine.home.join("ca.pem") }, tokens)
}
