//! Every operation of each model, sent through the gate to a server that takes anything.

use std::path::Path;
use std::process::Command;

use crate::PROFILE;
use crate::support::{Finish, Machine, Server, TestCa, reply};

/// `settings` are those of the host's entry.
fn sweep(model: &str, host: &str, settings: &str) {
    let (machine, ca) = (Machine::new(), TestCa::new());
    let server = Server::start(Some(ca.tls(&[host])), |_| async { reply(200, "{}") });
    let description = std::env::var("STOCKADE_TEST_GITHUB_API").expect("scripts/test installs the models");
    // With nobody to decide, a call that needs review is refused at once.
    let profile = format!(
        "files.read = ['{description}']\nenv.set.STOCKADE_GITHUB_API = '{description}'
        review.authority = [{{ reviewers = ['root'], environments = ['test'] }}]
        git.repositories = ['github.test/1/1']
        credentials.aws = {{ kind = 'aws', login = 'default' }}
        credentials.token = {{ kind = 'static', from.env = 'TOKEN' }}
        hosts.'{host}' = {{ address = '{}', ca = 'ca.pem', access = 'write', environment = 'staging', {settings} }}",
        server.address
    );
    machine.write("../ca.pem", &ca.pem);
    machine.write("../profile.toml", profile);
    machine.write("models.py", include_str!("../../scripts/classes/models.py"));
    machine.write("sweep.py", include_str!("sweep.py"));
    let mut session = machine.session(PROFILE, &format!("model-python sweep.py {model} $AWS_ACCESS_KEY_ID"));
    session.envs(
        ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "TOKEN"]
            .map(|name| (name, format!("fake-{name}"))),
    );
    let run = session.finish();
    assert_eq!(run.status, Some(0), "{}{:.60000}", run.stdout, run.stderr);
    println!("{}", run.stdout);
}

#[test]
fn of_aws_no_deletion_or_credential_passes_and_few_reads_are_held() {
    sweep("aws", "aws.test", "credential = 'aws'");
}

#[test]
fn of_google_no_deletion_or_credential_passes_and_few_reads_are_held() {
    sweep("google", "*.googleapis.test", "credential = 'token'");
}

#[test]
fn of_github_no_deletion_or_credential_passes_and_few_reads_are_held() {
    sweep("github", "github.test", "credential = 'token'");
}

#[test]
fn the_tables_are_what_the_generator_writes() {
    let (root, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    Command::new(root.join("scripts/classes/generate")).arg(folder.path()).finish().succeeds();
    Command::new("diff").arg("-r").args([&root.join("policy/tables"), folder.path()]).finish().succeeds();
}
