//! A real PostgreSQL with TLS and SCRAM, as `db.test`. Its database `app` has the table `users`, with three rows.

pub use crate::support::DATABASE_PASSWORD as PASSWORD;
use crate::support::{Daemon, Finish, Machine, Postgres, Run};

const SETUP: &str = "CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'a'), (2, 'b'), (3, 'c');
    CREATE ROLE guest;
    CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM users';
    CREATE FUNCTION unlock() RETURNS text LANGUAGE sql AS $$SELECT set_config('default_transaction_read_only', 'off', false)$$";

pub struct Database {
    pooler: Option<Daemon>,
    server: Postgres,
    /// The pooler's, if there is one.
    pub port: u16,
    pub machine: Machine,
}

impl Database {
    pub fn start(environment: &str) -> Self {
        let machine = Machine::new();
        let server = Postgres::start(&machine);
        let port = server.port;
        machine.write("../ca.pem", &server.ca);
        machine.write("../password", PASSWORD);
        let profile = format!(
            "review.ask = []
            env.set = {{ PGHOST = 'db.test', PGUSER = 'admin', PGDATABASE = 'app' }}
            credentials.db = {{ kind = 'static', from.file = 'password' }}
            [hosts.'db.test:5432']\nprotocol = 'postgres'\naccess = 'write'\nenvironment = '{environment}'
            address = '127.0.0.1:{port}'\nca = 'ca.pem'\ncredential = 'db'\n"
        );
        machine.write("../profile.toml", profile);
        machine.write("raw.py", include_str!("postgres/raw.py"));
        let database = Self { pooler: None, server, port, machine };
        database.as_owner(SETUP);
        database
    }

    /// `settings` add to PgBouncer's.
    pub fn behind_pgbouncer(environment: &str, settings: &str) -> Self {
        let mut database = Self::start(environment);
        let (pooler, port) = database.server.start_pgbouncer(&database.machine, settings);
        crate::edit_profile(&database.machine, &format!(":{}'", database.port), &format!(":{port}'"));
        (database.pooler, database.port) = (Some(pooler), port);
        database
    }

    /// A script that must succeed, whose clients connect where the gate does.
    #[track_caller]
    pub fn outside(&self, script: &str) -> Run {
        let login = format!("PGHOST=127.0.0.1 PGPORT={} PGUSER=admin PGDATABASE=app PGPASSWORD={PASSWORD}", self.port);
        self.machine.outside(&format!("export {login}\n{script}"))
    }

    /// Past Stockade altogether.
    #[track_caller]
    pub fn as_owner(&self, sql: &str) -> String {
        self.server.psql(&self.machine, sql).finish().succeeds().stdout.trim().into()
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

    /// A program that sends its own messages, with `postgres/raw.py`.
    pub fn raw(&self, program: &str) -> Run {
        self.machine.write("client.py", format!("from raw import *\n{program}"));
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
