//! Reading and writing secret files.

use crate::project::Project;
use crate::support::Finish;

fn with_secret() -> Project {
    let project = Project::clean();
    project.write(".env", "KEY=fake-value\n");
    project
}

#[test]
fn a_read_and_a_write_are_denied_and_logged() {
    let project = Project::clean();
    project.write(".pgpass", "KEY=fake-value\n");
    for (script, rule) in [
        ("cat .pgpass", "read-secret"),
        (". ./.pgpass", "read-secret"),
        ("python3 -c 'print(open(\".pgpass\").read())'", "read-secret"),
        ("echo x >> .pgpass", "write-secret"),
        ("echo x > src/.netrc", "write-secret"),
        ("cp README.md server.key", "write-secret"),
    ] {
        project.run(script).fails(rule).never_says("fake-value");
        assert_eq!(project.verdicts(), [format!("deny {rule}")], "{script}");
    }
    project.run("ls -l .pgpass; echo .pgpass >> .gitignore").succeeds();
    assert!(project.verdicts().is_empty() && !project.has("server.key"));
    project.under("files.secret = ['!server.key']", "cp README.md server.key").finish().succeeds();
}

#[test]
fn a_profile_can_make_one_read_reviewable() {
    let project = with_secret();
    project.write("load.py", "print(open('.' + 'env').read())");
    let read = || project.under("review.ask = ['read-secret']", "python3 load.py").finish();
    read().fails("is pending").never_says("fake-value");
    project.review("show").says("load.py").never_says("fake-value");
    project.review("approve").succeeds();
    read().succeeds().says("fake-value");
    read().fails("is pending").never_says("fake-value");
    project.outside(&format!("! grep -r fake-value '{}'", project.state.display()));
}

#[test]
fn no_reviewer_can_show_the_broker_s_key() {
    let project = with_secret();
    project.write("api.key", "fake-key");
    let profile = "review.ask = ['read-secret']\nhosts.'api.test'.credential = 'k'
        credentials.k = { kind = 'static', from = { file = 'project/api.key' }, send = 'bearer' }";
    project.under(profile, "cat api.key").finish().fails("Permission denied").never_says("fake-key");
    assert!(project.proposals().is_empty());
}
