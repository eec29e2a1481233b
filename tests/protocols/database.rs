//! A real PostgreSQL with TLS and SCRAM, as `db.test`. Its database `app` has the table `users`, with three rows.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::support::{Daemon, Finish, Machine, NOBODY, Run, TestCa, free_port};

pub const PASSWORD: &str = "fake-database-password";

const SETUP: &str = "CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'a'), (2, 'b'), (3, 'c');
    CREATE ROLE guest;
    CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM users';
    CREATE FUNCTION unlock() RETURNS text LANGUAGE sql AS $$SELECT set_config('default_transaction_read_only', 'off', false)$$";

pub struct Database {
    _process: Daemon,
    pub port: u16,
    pub machine: Machine,
}

impl Database {
    pub fn start(environment: &str) -> Self {
        let (machine, ca, port) = (Machine::new(), TestCa::new(), free_port());
        let (folder, (certificate, key)) = (machine.root.path().join("postgres"), ca.issue(&["db.test"]));
        let owner = nix::unistd::geteuid().is_root().then_some(NOBODY);
        fs::create_dir(&folder).and_then(|()| chown(&folder, owner, owner)).unwrap();
        for (name, text) in [("cert", certificate.pem()), ("key", key.serialize_pem()), ("password", PASSWORD.into())] {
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
        let is_ready = || psql(&machine, port, "postgres", "CREATE DATABASE app").finish().status == Some(0);
        let _process = Daemon::start_until(server.stderr(Stdio::null()), is_ready);
        machine.write("../ca.pem", &ca.pem);
        machine.write("../password", PASSWORD);
        let profile = format!(
            "review.ask = []
            env.set = {{ PGHOST = 'db.test', PGUSER = 'admin', PGDATABASE = 'app' }}
            credentials.db = {{ kind = 'static', from.file = 'password' }}
            [hosts.'db.test:5432']\nprotocol = 'postgres'\naccess = 'write'\nenvironment = '{environment}'
            address = '127.0.0.1:{port}'\nca = 'ca.pem'\ncredential = 'db'\n"
        );
        machine.write("../profile.toml", profile);
        let database = Self { _process, port, machine };
        database.as_owner(SETUP);
        database
    }

    /// Past Stockade altogether.
    #[track_caller]
    pub fn as_owner(&self, sql: &str) -> String {
        psql(&self.machine, self.port, "app", sql).finish().succeeds().stdout.trim().into()
    }

    /// The rows of `users`, and all tables, columns and grants.
    pub fn state(&self) -> String {
        self.as_owner(
            "SELECT * FROM users ORDER BY id;
            SELECT relname, relacl, attname FROM pg_class JOIN pg_attribute ON attrelid = oid
            WHERE relnamespace = 'public'::regnamespace AND attnum > 0 ORDER BY 1, 3",
        )
    }

    pub fn inside(&self, script: &str) -> Run {
        crate::inside(&self.machine, script)
    }

    /// Each is a query of its own, on one connection.
    pub fn psql(&self, queries: &[&str]) -> Run {
        let arguments = queries.iter().map(|query| format!(" -c '{}'", query.replace('\'', r"'\''")));
        self.inside(&format!("psql -XAt{}", arguments.collect::<String>()))
    }

    pub fn python(&self, program: &str) -> Run {
        self.machine.write("client.py", format!("import psycopg\ndb = psycopg.connect(autocommit=True)\n{program}"));
        self.inside("driver-python client.py")
    }

    /// Each is refused by its rule, on a connection that goes on working.
    #[track_caller]
    pub fn refuses(&self, rows: &[(&str, &str)]) {
        let (before, queries) = (self.state(), rows.iter().map(|(_, query)| *query).chain(["SELECT 'still usable'"]));
        let run = self.psql(&queries.collect::<Vec<_>>()).says("still usable");
        let rules: Vec<_> = run.stderr.lines().filter_map(|line| line.strip_prefix("Rule: ")).collect();
        assert_eq!(rules, rows.iter().map(|(rule, _)| *rule).collect::<Vec<_>>(), "{}", run.stderr);
        assert_eq!(self.state(), before);
    }
}

fn psql(machine: &Machine, port: u16, database: &str, sql: &str) -> Command {
    let mut psql = machine.command("psql");
    psql.args(["-XAt", "-c", sql, &format!("postgres://admin:{PASSWORD}@127.0.0.1:{port}/{database}")]);
    psql
}
