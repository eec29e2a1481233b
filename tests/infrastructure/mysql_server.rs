//! A real MariaDB or MySQL with TLS, as `db.test`. Its database `app` has the table `users`, with three rows.

use std::process::{Command, Stdio};

use crate::support::{Daemon, Finish, Machine, Run, TestCa, free_port};
use crate::{inside, quoted};

pub const PASSWORD: &str = "fake-mysql-password";

const SETUP: &str = "CREATE DATABASE app; CREATE DATABASE test_app; CREATE USER guest; USE app;
    CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'a'), (2, 'b'), (3, 'c');
    CREATE TABLE test_app.users (id int); CREATE PROCEDURE clean() DELETE FROM users;
    DELIMITER //\nCREATE FUNCTION wipe() RETURNS int DETERMINISTIC BEGIN DELETE FROM users; RETURN 1; END//";

#[derive(Clone, Copy, PartialEq)]
pub enum Flavour {
    Mariadb,
    Mysql,
}

pub struct Database {
    _server: Daemon,
    pub port: u16,
    /// The name of its own client.
    pub client: &'static str,
    pub machine: Machine,
}

impl Database {
    pub fn start(flavour: Flavour, environment: &str) -> Self {
        let (machine, ca, port) = (Machine::new(), TestCa::new(), free_port());
        let (certificate, key) = ca.issue(&["db.test"]);
        let (certificate, key) =
            (machine.write("../cert", certificate.pem()), machine.write("../key", key.serialize_pem()));
        let account =
            format!("CREATE USER admin IDENTIFIED BY '{PASSWORD}';\nGRANT ALL ON *.* TO admin WITH GRANT OPTION;\n");
        let (account, home) = (machine.write("../account.sql", account), machine.home.display());
        let storage = format!(
            "--no-defaults --datadir={home}/data --tmpdir={home} --innodb-flush-log-at-trx-commit=0 --performance-schema=off"
        );
        let (install, server, client) = match flavour {
            Flavour::Mariadb => (
                format!(
                    "mariadb-install-db {storage} --basedir=$(dirname $(command -v mariadb))/.. --skip-test-db --innodb-log-file-size=4M"
                ),
                format!("mariadbd {storage} --innodb-log-file-size=4M --skip-name-resolve"),
                "mariadb",
            ),
            Flavour::Mysql => (
                format!("mysqld {storage} --initialize-insecure"),
                format!("mysqld {storage} --mysqlx=off --skip-log-bin"),
                "mysql",
            ),
        };
        machine.outside(&install);
        let mut words = server.split(' ');
        let mut server = machine.command(words.next().unwrap());
        server.args(words).args(machine.is_root().then_some("--user=root")).stderr(Stdio::null());
        server.args([format!("--port={port}"), "--bind-address=127.0.0.1".into(), format!("--socket={home}/socket")]);
        for (flag, path) in [("ssl-cert", certificate), ("ssl-key", key), ("init-file", account)] {
            server.arg(format!("--{flag}={}", path.display()));
        }
        let is_ready = || owner(&machine, client, port, "SELECT 1").finish().status == Some(0);
        let server = Daemon::start_until(&mut server, is_ready);
        owner(&machine, client, port, SETUP).finish().succeeds();
        machine.write("../ca.pem", &ca.pem);
        machine.write("../password", PASSWORD);
        let profile = format!(
            "review.ask = []\ncredentials.db = {{ kind = 'static', from.file = 'password' }}
            [hosts.'db.test:3306']\nprotocol = 'mysql'\naccess = 'write'\nenvironment = '{environment}'
            address = '127.0.0.1:{port}'\nca = 'ca.pem'\ncredential = 'db'\n"
        );
        machine.write("../profile.toml", profile);
        Self { _server: server, port, client, machine }
    }

    /// Past Stockade altogether.
    #[track_caller]
    pub fn as_owner(&self, sql: &str) -> String {
        owner(&self.machine, self.client, self.port, sql).finish().succeeds().stdout.trim().into()
    }

    /// The rows of `users`, and all tables, columns and accounts.
    pub fn state(&self) -> String {
        self.as_owner(
            "SELECT * FROM app.users ORDER BY id; SELECT user FROM mysql.user ORDER BY 1; SHOW GRANTS FOR guest;
            SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'app' ORDER BY 1, 2",
        )
    }

    /// With the server's own client.
    pub fn sql(&self, sql: &str) -> Run {
        inside(&self.machine, &format!("{} -h db.test -u admin -N app -e {}", self.client, quoted(sql)))
    }

    /// Sends each text whole, on one connection. It succeeds, or gets an error with its rule or with this message.
    #[track_caller]
    pub fn check(&self, rows: &[(&str, &str)]) {
        self.machine.write("rows.json", serde_json::to_string(rows).unwrap());
        self.machine.write("rows.py", include_str!("rows.py"));
        inside(&self.machine, "driver-python rows.py").succeeds();
    }
}

fn owner(machine: &Machine, client: &str, port: u16, sql: &str) -> Command {
    let mut command = machine.command(client);
    command.env("MYSQL_PWD", PASSWORD).args([
        "--no-defaults",
        "-h127.0.0.1",
        &format!("-P{port}"),
        "-uadmin",
        "-Ne",
        sql,
    ]);
    command
}
