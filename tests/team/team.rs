//! A server with two projects, its people, and the platform that vouches for its workloads.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::LazyLock;

use ledger::TokenKey;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::client::Client;
use crate::scene::Scene;
use crate::support::{Daemon, Finish, Machine, free_port};

const PLATFORM: &str = "https://platform.test";
pub static PLATFORM_KEY: LazyLock<TokenKey> =
    LazyLock::new(|| TokenKey::from_pem(&TokenKey::generate().unwrap()).unwrap());

/// It ends within the table of `shop`.
const PROJECTS: &str = "
[projects.bank]
workloads.ci = { issuer = 'https://platform.test', keys = 'keys.json', claims.sub = 'bank:*' }
authority = [{ groups = ['bankers'] }]
[projects.shop]
members = ['shop']
rules = ['shop.cedar']
workloads.ci = { issuer = 'https://platform.test', keys = 'keys.json', claims.sub = 'shop:*' }
tokens = [{ audience = 'sts.amazonaws.com', workloads = ['ci'], groups = ['release'] }]
authority = [{ groups = ['release'], kinds = ['iam_policy'], approvals = 2, independent = true }, { groups = ['release'] }]
";

pub struct Team {
    pub process: Option<Daemon>,
    pub url: String,
    pub port: u16,
    pub database: String,
    pub machine: Machine,
}

impl Team {
    pub fn start() -> Self {
        Self::with("", "")
    }

    /// `top` starts the configuration, and `shop` adds to that project.
    pub fn with(top: &str, shop: &str) -> Self {
        let mut team = Self::prepare(Machine::new(), top, shop);
        team.resume();
        team
    }

    pub fn prepare(machine: Machine, top: &str, shop: &str) -> Self {
        let port = free_port();
        machine.write("keys.json", json!({"keys": [PLATFORM_KEY.public]}).to_string());
        machine.write("shop.cedar", "");
        machine.write("server.toml", format!("administrators = ['admins']\n{top}\n{PROJECTS}{shop}"));
        Self { process: None, url: format!("http://127.0.0.1:{port}"), port, database: "server.db".into(), machine }
    }

    pub fn replica(&self, port: u16) -> Daemon {
        let (listen, log) = (format!("127.0.0.1:{port}"), self.machine.workspace.join("server.log"));
        let mut server = self.machine.stockade(&[
            "serve",
            "--config",
            "server.toml",
            "--database",
            &self.database,
            "--listen",
            &listen,
        ]);
        server.stdout(Stdio::null()).stderr(File::options().append(true).create(true).open(log).unwrap());
        Daemon::start(&mut server, &self.machine, &[&format!("http://{listen}/healthz")])
    }

    pub fn resume(&mut self) {
        self.process = Some(self.replica(self.port));
    }

    pub fn stop(&mut self) {
        assert_eq!(self.process.take().unwrap().stop(Signal::SIGTERM), Some(0));
    }

    pub fn restart_with(&mut self, file: &str, text: &str) {
        self.stop();
        self.machine.write(file, text);
        self.resume();
    }

    pub fn operate(&self, arguments: &[&str]) -> String {
        let done = self.machine.stockade(&["serve"]).args(arguments).args(["--database", &self.database]).finish();
        done.succeeds().stdout.trim().into()
    }

    pub fn stranger(&self) -> Client {
        Client { url: self.url.clone(), headers: Vec::new() }
    }

    pub fn browser(&self, name: &str, group: &str) -> Client {
        let link = self.operate(&["link", name, "--group", group]);
        let spent = self.stranger().call("POST /login/link", link.split_once('?').unwrap().1).is(303);
        self.stranger().with(&format!("Cookie: {}", spent.between("set-cookie: ", ';')))
    }

    /// With a terminal's token beside the browser's cookie.
    pub fn person(&self, name: &str, group: &str) -> Client {
        let (browser, offer) =
            (self.browser(name, group), self.stranger().call("POST /api/v1/login", "").is(200).json());
        browser
            .call("POST /login/terminal", format!("{}&code={}", browser.csrf(), offer["code"].as_str().unwrap()))
            .is(200);
        browser.with(&format!("Authorization: Bearer {}", offer["token"].as_str().unwrap()))
    }

    /// By `stockade login` itself.
    pub fn log_in(&self, machine: &Machine, name: &str, group: &str) {
        let mut login = machine.stockade(&["login", &self.url]).stdout(Stdio::piped()).spawn().unwrap();
        let (mut lines, browser) = (BufReader::new(login.stdout.take().unwrap()).lines(), self.browser(name, group));
        let code = lines.next().unwrap().unwrap().rsplit(' ').next().unwrap().to_lowercase();
        browser.call("POST /login/terminal", format!("{}&code=+{code}", browser.csrf())).is(200);
        assert!(lines.next().unwrap().unwrap().contains(name) && login.wait().unwrap().success());
    }

    pub fn claims(&self, subject: &str) -> Value {
        json!({"iss": PLATFORM, "sub": subject, "aud": self.url, "exp": jsonwebtoken::get_current_timestamp() + 3600})
    }

    pub fn bearing(&self, token: &str) -> Client {
        self.stranger().with(&format!("Authorization: Bearer {token}"))
    }

    pub fn workload(&self, subject: &str) -> Client {
        self.bearing(&PLATFORM_KEY.sign(&self.claims(subject)).unwrap())
    }

    /// Makes `machine` a job of the project `shop`. Returns the end of its profile.
    pub fn enlist(&self, machine: &Machine) -> String {
        let token = machine.write("../token/jwt", PLATFORM_KEY.sign(&self.claims("shop:job")).unwrap());
        format!("[server]\nurl = '{}'\nproject = 'shop'\n[identity]\nfile = {token:?}\n", self.url)
    }

    /// A runner, and a service for it to deploy to. Calls are held for `wait`.
    pub fn job(&self, wait: &str) -> Scene {
        let scene = Scene::new(&format!("[review]\nwait = '{wait}'"));
        scene.machine.write("../profile.toml", scene.machine.read("../profile.toml") + &self.enlist(&scene.machine));
        // The same on every runner, as a job's would be.
        scene.edit_profile("from.file = 'key'", &format!("from.command = ['echo', '{}']", crate::scene::KEY));
        scene
    }

    /// Another runner, for the same service.
    pub fn later_job(&self, first: &Scene) -> Machine {
        let (machine, profile) = (Machine::new(), first.machine.read("../profile.toml"));
        machine.write("../ca.pem", first.machine.read("../ca.pem"));
        machine.write("../profile.toml", profile.split("[server]").next().unwrap().to_owned() + &self.enlist(&machine));
        machine
    }

    pub fn await_pending(&self, reviewer: &Client) -> String {
        let pending =
            || reviewer.get("/api/v1/proposals?state=pending").json()["items"][0]["id"].as_str().map(str::to_owned);
        crate::support::wait_until("it is proposed", || pending().is_some());
        pending().unwrap()
    }

    pub fn sql(&self, statement: &str) {
        rusqlite::Connection::open(self.machine.workspace.join(&self.database))
            .unwrap()
            .execute_batch(statement)
            .unwrap();
    }
}

/// The id and the text of each of a machine's logs, oldest first.
pub fn logs(machine: &Machine) -> Vec<(String, String)> {
    let ids = ledger::Ledger::within(&machine.state).sessions().unwrap();
    ids.into_iter().map(|session| (session.id, fs::read_to_string(session.path).unwrap())).collect()
}
