//! A real PostgreSQL with TLS and SCRAM, for `db.test` and loopback. Its user is `admin`, and its database `app`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use super::{Daemon, Finish, Machine, NOBODY, TestCa, free_port};

pub const DATABASE_PASSWORD: &str = "fake-database-password";

pub struct Postgres {
    process: Option<Daemon>,
    server: Command,
    pub port: u16,
    /// Its certificate's, in PEM.
    pub ca: String,
}

impl Postgres {
    pub fn start(machine: &Machine) -> Self {
        let (ca, port) = (TestCa::new(), free_port());
        let (folder, (certificate, key)) = (machine.root.path().join("postgres"), ca.issue(&["db.test", "127.0.0.1"]));
        let owner = nix::unistd::geteuid().is_root().then_some(NOBODY);
        fs::create_dir(&folder).and_then(|()| chown(&folder, owner, owner)).unwrap();
        for (name, text) in
            [("cert", certificate.pem()), ("key", key.serialize_pem()), ("password", DATABASE_PASSWORD.into())]
        {
            let path = folder.join(name);
            fs::write(&path, text)
                .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o600)))
                .unwrap();
            chown(path, owner, owner).unwrap();
        }
        let program = |name: &str, arguments: &str| {
            let mut command = machine.command(name);
            command.args(arguments.split(' ')).current_dir(&folder);
            if let Some(owner) = owner {
                command.uid(owner).gid(owner);
            }
            command
        };
        program("initdb", "-N -D data -U admin -E UTF8 -A scram-sha-256 --pwfile password").finish().succeeds();
        let settings = "-c fsync=off -c ssl=on -c ssl_cert_file=../cert -c ssl_key_file=../key -c unix_socket_directories= -c shared_buffers=8MB";
        let mut server = program("postgres", &format!("-D data -h 127.0.0.1 -p {port} {settings}"));
        server.stderr(Stdio::null());
        let mut postgres = Self { process: None, server, port, ca: ca.pem };
        postgres.resume(machine);
        psql(machine, port, "postgres", "CREATE DATABASE app").finish().succeeds();
        postgres
    }

    /// In transaction mode, with one connection to the server and the same certificate. Returns its port too.
    pub fn start_pgbouncer(&self, machine: &Machine, settings: &str) -> (Daemon, u16) {
        let (folder, port) = (machine.root.path().join("postgres"), free_port());
        let configuration = format!(
            "[databases]\napp = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\npool_mode = transaction\ndefault_pool_size = 1\nauth_type = scram-sha-256\n\
             auth_file = users\nclient_tls_sslmode = allow\nclient_tls_cert_file = cert\nclient_tls_key_file = key\n\
             {settings}\n",
            self.port
        );
        fs::write(folder.join("pgbouncer.ini"), configuration).unwrap();
        fs::write(folder.join("users"), format!("\"admin\" \"{DATABASE_PASSWORD}\"\n")).unwrap();
        let mut pooler = machine.command("pgbouncer");
        pooler.args(["--quiet", "pgbouncer.ini"]).current_dir(folder);
        if nix::unistd::geteuid().is_root() {
            pooler.uid(NOBODY).gid(NOBODY);
        }
        let is_ready = || psql(machine, port, "app", "SELECT 1").finish().status == Some(0);
        (Daemon::start_until(&mut pooler, is_ready), port)
    }

    /// With no checkpoint, as in a crash.
    pub fn crash(&mut self) {
        self.process.take().unwrap().stop(Signal::SIGQUIT);
    }

    pub fn resume(&mut self, machine: &Machine) {
        let is_ready = || psql(machine, self.port, "postgres", "SELECT 1").finish().status == Some(0);
        self.process = Some(Daemon::start_until(&mut self.server, is_ready));
    }

    pub fn url(&self) -> String {
        url(self.port, "app")
    }

    pub fn psql(&self, machine: &Machine, sql: &str) -> Command {
        psql(machine, self.port, "app", sql)
    }
}

fn url(port: u16, database: &str) -> String {
    format!("postgres://admin:{DATABASE_PASSWORD}@127.0.0.1:{port}/{database}")
}

fn psql(machine: &Machine, port: u16, database: &str, sql: &str) -> Command {
    let mut psql = machine.command("psql");
    psql.args(["-XAt", "-c", sql, &url(port, database)]);
    psql
}
