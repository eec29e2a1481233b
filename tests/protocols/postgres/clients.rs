//! PHP's PDO, Django, JDBC and pg_dump.

use crate::database::Database;
use crate::edit_profile;

#[test]
fn pdo_commits_what_it_says_that_it_commits() {
    let database = Database::start("staging");
    database.machine.write("pdo.php", include_str!("pdo.php"));
    database.inside("php pdo.php").succeeds().says("Rule: delete-data").says("users: 3");
    assert_eq!(database.as_owner("SELECT id FROM orders"), "2");
}

#[test]
fn django_migrates_an_empty_database_and_runs_its_tests() {
    let database = Database::start("staging");
    database.machine.write("manage.py", include_str!("django_site.py"));
    // Only the session that made a table may take it away again.
    let manage = "driver-python manage.py";
    database.inside(&format!("{manage} migrate; {manage} migrate sites zero")).succeeds().says("Unapplying sites");
    database.inside(&format!("{manage} migrate sessions zero")).fails("Rule: delete-data");
    let tables = "SELECT to_regclass('auth_user'), to_regclass('django_session'), to_regclass('django_site')";
    assert_eq!(database.as_owner(tables), "auth_user|django_session|");

    edit_profile(&database.machine, "staging", "test");
    database.inside(&format!("{manage} test __main__")).succeeds().says("Ran 1 test");
    assert_eq!(database.as_owner("SELECT count(*) FROM pg_database WHERE datname = 'test_app'"), "0");
}

#[test]
fn jdbc_reads_writes_and_deletes_a_large_object_as_the_environment_allows() {
    let database = Database::start("staging");
    database.as_owner("CREATE TABLE files (content oid)");
    database.machine.write("Blobs.java", include_str!("Blobs.java"));
    let classes = "-cp /usr/share/java/postgresql.jar:.";
    database.machine.outside(&format!("javac {classes} Blobs.java"));
    let run = || database.inside(&format!("java {classes} Blobs")).succeeds().says("read: 20000 large");
    let objects = || database.as_owner("SELECT count(*) FROM pg_largeobject_metadata");

    run().says("write: 1").says("delete: Rule: delete-data");
    edit_profile(&database.machine, "staging", "production");
    run().says("write: Rule: irreversible-in-production").says("delete: Rule: irreversible-in-production");
    assert_eq!(objects(), "1");
    edit_profile(&database.machine, "production", "test");
    run().says("write: 1").says("delete: done");
    assert_eq!(objects(), "1");
}

#[test]
fn pg_dump_gets_the_same_dump_of_production_as_outside() {
    let database = Database::start("production");
    database.as_owner("SELECT lo_from_bytea(7, 'large'); CREATE DOMAIN age AS int CHECK (VALUE > 0)");
    // The one beside the server, since an older one would refuse it.
    let dump = r#""$(dirname "$(realpath "$(command -v postgres)")")/pg_dump" --restrict-key same"#;
    let gated = database.inside(dump).succeeds().says("lowrite").says("CREATE DOMAIN").says("3\tc");
    assert_eq!(gated.stdout, database.outside(dump).stdout);
}
