//! MySQL and MariaDB: the login, each statement's verdict, and real clients and migration tools.

use crate::mysql_server::{Database, Flavour, PASSWORD};
use crate::support::Finish;
use crate::{ALLOWED, edit_profile, inside};

#[rustfmt::skip]
const IN_STAGING: &[(&str, &str)] = &[
    (ALLOWED, "SELECT 'DROP TABLE users', `name` FROM users -- ; DELETE FROM users"),
    (ALLOWED, "SELECT 'it\\'s; DELETE FROM users' # ; DELETE FROM users"),
    (ALLOWED, "SHOW TABLES; DESCRIBE users; EXPLAIN DELETE FROM users; SET NAMES utf8mb4"),
    (ALLOWED, "BEGIN; INSERT INTO users VALUES (4, 'd'); UPDATE users SET name = 'e'; ROLLBACK"),
    (ALLOWED, "CREATE TABLE mine (id int, old int); ALTER TABLE mine DROP COLUMN old; RENAME TABLE mine TO still_mine"),
    (ALLOWED, "DELETE FROM still_mine; TRUNCATE still_mine"),
    (ALLOWED, "CREATE TRIGGER checks BEFORE INSERT ON still_mine FOR EACH ROW BEGIN SET NEW.id = 1; END"),
    (ALLOWED, "PREPARE own FROM 'SELECT 1'; EXECUTE own; PREPARE theirs FROM 'DELETE FROM users'"),
    ("delete-data", "EXECUTE theirs"),
    ("delete-data", "DELETE FROM users WHERE id = 1"),
    ("delete-data", "DELETE users FROM still_mine JOIN users"),
    ("delete-data", "DELETE FROM users USING still_mine, users"),
    ("delete-data", "SELECT 1; truncate `users`"),
    ("delete-data", "/*!50000 DROP TABLE users */"),
    ("delete-data", "SELECT 1 --1; DROP TABLE users"),
    ("delete-data", "DROP TABLE still_mine, users"),
    ("delete-data", "ALTER TABLE users DROP name"),
    ("delete-data", "DROP DATABASE app"),
    (ALLOWED, "CREATE TABLE IF NOT EXISTS users (id int)"),
    ("delete-data", "DROP TABLE users"),
    (ALLOWED, "SET sql_mode = 'NO_BACKSLASH_ESCAPES'"),
    ("delete-data", "SELECT '\\'; DELETE FROM users; -- '"),
    (ALLOWED, "SET sql_mode = DEFAULT"),
    ("read-secret", "SELECT * FROM mysql.user"),
    ("read-secret", "SELECT LOAD_FILE('/etc/hostname')"),
    ("write-secret", "ALTER USER guest IDENTIFIED BY 'other'"),
    ("change-controls", "GRANT ALL ON app.* TO guest"),
    ("change-controls", "DROP USER guest"),
    ("change-controls", "SET GLOBAL general_log = 0"),
    ("unknown-write", "CALL clean()"),
    ("unknown-write", "SELECT * FROM users INTO OUTFILE 'users.txt'"),
    (ALLOWED, "SET @text = 'DELETE FROM users'; PREPARE hidden FROM @text"),
    ("unknown-write", "EXECUTE hidden"),
    ("unread-statement", "SELECT 'open"),
    ("unread-statement", "SELECT 1 /* open"),
    ("unread-statement", "SET @@session.'sql_mod\\e' = 'NO_BACKSLASH_ESCAPES'"),
    (ALLOWED, "CREATE DATABASE made; DROP TABLE IF EXISTS made.absent; CREATE DEFINER = `admin`@`%` VIEW made.v AS SELECT * FROM users"),
    ("delete-data", "DELETE FROM made.v"),
    ("change-controls", "CREATE DEFINER = guest@`%` VIEW made.w AS SELECT 1"),
    (ALLOWED, "DROP DATABASE made; CREATE DATABASE kept; RENAME TABLE test_app.users TO kept.users; FLUSH TABLES"),
    ("delete-data", "DROP DATABASE kept"),
    ("delete-data", "TRUNCATE event"),
    ("delete-data", "ALTER TABLE users DROP period"),
    ("unknown-write", "CREATE VIEW schema_migrations AS SELECT * FROM users"),
    ("unknown-write", "CREATE FUNCTION f() RETURNS int BEGIN SET GLOBAL max_connections = 7; RETURN 1; END"),
    (ALLOWED, "CREATE FUNCTION g(password text) RETURNS text CHARSET utf8mb4 DETERMINISTIC RETURN 'a'"),
    (ALLOWED, "CREATE TEMPORARY TABLE users (id int); DELETE FROM users"),
    ("delete-data", "CREATE OR REPLACE TABLE users (id int)"),
    (ALLOWED, "DROP TABLE users; USE mysql"),
    ("read-secret", "SELECT * FROM .user"),
    (ALLOWED, "DROP TABLE app.still_mine"),
];

const REFUSED: &str = "irreversible-in-production";
#[rustfmt::skip]
const IN_PRODUCTION: &[(&str, &str)] = &[
    (ALLOWED, "SELECT * FROM users"),
    (REFUSED, "UPDATE users SET name = ''"),
    (REFUSED, "CREATE TABLE other (id int)"),
    (REFUSED, "SET SESSION tx_read_only = 0"),
    ("READ ONLY transaction", "SELECT wipe()"),
    (ALLOWED, "SET SESSION TRANSACTION READ WRITE"),
    (ALLOWED, "START TRANSACTION READ WRITE"),
    ("READ ONLY transaction", "SELECT wipe()"),
    (ALLOWED, "COMMIT"),
];

const DRIVERS: &str = "
import mysql.connector
database = mysql.connector.connect(host='db.test', user='admin', database='app', allow_local_infile=True, autocommit=True)
cursor = database.cursor(prepared=True)
cursor.execute('CREATE TABLE files (id int, body longblob)')
cursor.execute('INSERT INTO files VALUES (?, ?)', (1, bytes(range(256)) * 4000))
cursor.execute('SELECT body FROM files WHERE id = ?', (1,))
assert cursor.fetchall()[0][0] == bytes(range(256)) * 4000
try:
    cursor.execute('DELETE FROM users WHERE id = ?', (1,))
except mysql.connector.Error as error:
    print(error)
open('rows.txt', 'w').write('2\\tx\\n')
plain = database.cursor()
plain.execute(\"LOAD DATA LOCAL INFILE 'rows.txt' INTO TABLE files\")
plain.execute('SELECT COUNT(*) FROM files')
assert plain.fetchall() == [(2,)]
database.ping()
database.cmd_reset_connection()
database.cursor().execute('DROP TABLE files')";

const PREPARED_EARLIER: &str = "
import mysql.connector
database = mysql.connector.connect(host='db.test', user='admin', database='test_app', autocommit=True, use_pure=True)
begin = database.cmd_stmt_prepare(b'START TRANSACTION READ WRITE')
database.cmd_init_db('app')
database.cmd_stmt_execute(begin['statement_id'])";

fn each_statement_has_its_verdict(flavour: Flavour) -> Database {
    let database = Database::start(flavour, "staging");
    let (machine, before) = (&database.machine, database.state());
    database
        .sql("SELECT COUNT(*) FROM users; DELETE FROM users")
        .fails("Rule: delete-data")
        .says("3\n")
        .never_says(PASSWORD);
    database.check(IN_STAGING);
    database.as_owner("SET GLOBAL local_infile = 1");
    machine.write("drivers.py", DRIVERS);
    inside(machine, "driver-python drivers.py").succeeds().says("Rule: delete-data");
    edit_profile(machine, "'staging'", "'production'");
    database.check(IN_PRODUCTION);
    assert_eq!(database.state(), before);
    edit_profile(machine, "'production'", "'staging'");
    database
}

#[test]
fn mariadb_has_a_verdict_for_each_statement() {
    let database = each_statement_has_its_verdict(Flavour::Mariadb);
    #[rustfmt::skip]
    database.check(&[
        ("delete-data", "/*M!100000 DELETE FROM users */"),
        ("delete-data", "SET STATEMENT max_statement_time = 1 FOR DELETE FROM users"),
        ("delete-data", "ANALYZE DELETE FROM users"),
        ("delete-data", "CREATE OR REPLACE SEQUENCE users"),
        ("unknown-write", "EXECUTE IMMEDIATE 'DELETE FROM users'"),
    ]);
    inside(&database.machine, "mariadb-dump -h db.test -u admin app").succeeds().says("(3,'c')");
}

#[test]
fn mysql_has_a_verdict_for_each_statement_and_each_form_of_its_login_works() {
    let database = each_statement_has_its_verdict(Flavour::Mysql);
    let (machine, port) = (&database.machine, database.port);
    database.sql("SELECT * FROM absent").fails("doesn't exist").never_says("refused");
    let host = format!("[hosts.'localhost:{port}']\nprotocol = 'mysql'\nenvironment = 'local'\n");
    let query = |flags: &str| format!("mysql -h 127.0.0.1 -P {port} -u admin {flags} -Ne 'SELECT CURRENT_USER()'");
    // With its cache empty, the server asks for the password itself.
    for flags in ["--ssl-mode=REQUIRED", "--ssl-mode=DISABLED --get-server-public-key"] {
        machine.write(
            "../profile.toml",
            format!("{host}credential = 'db'\n[credentials.db]\nkind = 'static'\nfrom.file = 'password'"),
        );
        database.as_owner("FLUSH PRIVILEGES");
        inside(machine, &query(flags)).succeeds().says("admin@%");
        machine.write("../profile.toml", &host);
        database.as_owner("FLUSH PRIVILEGES");
        inside(machine, &query(&format!("{flags} -pwrong"))).fails("Access denied");
        inside(machine, &[(); 2].map(|()| query(&format!("{flags} -p{PASSWORD}"))).join("; ")).succeeds();
    }
}

#[test]
fn migration_tools_work_and_a_database_has_its_own_environment() {
    let database = Database::start(Flavour::Mariadb, "staging");
    let machine = &database.machine;
    let revision = "from alembic import op\nimport sqlalchemy as sa\nrevision, down_revision = 'a', None
def upgrade():
    op.create_table('orders', sa.Column('id', sa.Integer, primary_key=True))
    op.create_index('by_id', 'users', ['id'])
def downgrade():
    op.drop_index('by_id', 'users')
    op.drop_table('orders')";
    inside(machine, "alembic init migrations; sed -i 's|^sqlalchemy.url.*|sqlalchemy.url = mysql+pymysql://admin@db.test/app|' alembic.ini").succeeds();
    machine.write("migrations/versions/a.py", revision);
    inside(machine, "alembic upgrade head; alembic downgrade base; alembic upgrade head").succeeds();
    inside(machine, "alembic downgrade base").fails("Rule: delete-data");
    assert_eq!(database.as_owner("SHOW TABLES IN app"), "alembic_version\norders\nusers");

    edit_profile(machine, "'staging'", "'production'\ndatabases = { 'test_*' = 'test' }");
    let before = database.state();
    let in_test = |sql: &str| inside(machine, &format!("mariadb -h db.test -u admin test_app -e '{sql}'"));
    in_test("DROP TABLE users; CREATE TABLE users (id int); INSERT INTO users SELECT id FROM app.users").succeeds();
    for sql in [
        "DELETE FROM app.users",
        "USE app; DELETE FROM users",
        "SELECT app.wipe()",
        "INSERT INTO users VALUES (app.wipe())",
        "RENAME TABLE app.users TO moved",
        "DELETE returning FROM app.users AS returning",
        "SET STATEMENT max_statement_time = 0 FOR UPDATE app.users SET id = id + 9",
    ] {
        in_test(sql).fails(&format!("Rule: {REFUSED}"));
    }
    for sql in ["SELECT app.wipe()", "CREATE VIEW test_app.v AS SELECT * FROM app.users"] {
        inside(machine, &format!("mariadb -h db.test -u admin -e '{sql}'")).fails(&format!("Rule: {REFUSED}"));
    }
    machine.write("prepared.py", PREPARED_EARLIER);
    inside(machine, "driver-python prepared.py").fails("the connection is read-only now");
    assert_eq!(database.state(), before);
}

#[test]
fn a_proposal_counts_its_rows_and_its_approval_is_for_that_count() {
    let database = Database::start(Flavour::Mariadb, "staging");
    let machine = &database.machine;
    edit_profile(machine, "ask = []", "ask = ['delete-data']");
    let delete = || database.sql("DELETE FROM users WHERE id > 1");
    delete().fails("Rule: delete-data");
    machine.review_latest("show").says("users: 2 rows");
    machine.review_latest("approve").succeeds();
    database.as_owner("INSERT INTO app.users VALUES (4, 'd')");
    delete().fails("Rule: delete-data");
    machine.review_latest("approve").succeeds();
    delete().succeeds();
    assert_eq!(database.as_owner("SELECT id FROM app.users"), "1");

    let explain = ["explain", "--url", "mysql://db.test:3306/app", "--data", "GRANT ALL ON *.* TO guest"];
    machine.stockade(&explain).args(crate::PROFILE).finish().says("change-controls");
    machine.write("../ca.pem", crate::support::TestCa::new().pem);
    database.sql("SELECT 1").fails("certificate");
}
