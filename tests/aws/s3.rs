//! The real AWS CLI against MinIO.

use crate::PROFILE;
use crate::minio::{Minio, OWNER};
use crate::support::Finish;

#[test]
fn a_file_goes_up_and_comes_back_in_both_payload_forms() {
    let minio = Minio::start();
    minio.machine.write("report.txt", "all passed\n");
    let script = "aws s3 cp report.txt s3://builds/agent/trailer --metadata 'note=two  spaces'
        AWS_REQUEST_CHECKSUM_CALCULATION=when_required aws s3 cp report.txt s3://builds/agent/digest
        aws s3 cp s3://builds/agent/digest back.txt";
    minio.machine.inside(PROFILE, script).succeeds();
    assert_eq!(minio.machine.read("back.txt"), "all passed\n");
    assert_eq!(minio.as_owner(&["s3", "cp", "s3://builds/agent/trailer", "-"]).stdout, "all passed\n");
    assert_eq!(minio.machine.records("mint").len(), 1);
}

#[test]
fn a_multipart_upload_arrives_whole() {
    let minio = Minio::start();
    // Three parts, no two alike.
    minio.machine.write("large", (0..5u32 << 20).flat_map(u32::to_le_bytes).collect::<Vec<_>>());
    let script = "aws s3 cp large s3://builds/agent/; aws s3 cp s3://builds/agent/large back; cmp large back";
    minio.machine.inside(PROFILE, script).succeeds();
    minio.as_owner(&["s3api", "head-object", "--bucket", "builds", "--key", "agent/large"]).says(r#"-3\""#);
}

#[test]
fn odd_key_names_arrive_unchanged() {
    let minio = Minio::start();
    let mut names =
        ["a b+c", "100%", "%2F", "q?x=1&y#z", "żółw ☃", "(it's)*[~]!", "a;b,c=d:e@f$", "back\\slash", "empty"];
    for name in names {
        minio.machine.write(format!("odd/{name}"), if name == "empty" { "" } else { name });
    }
    minio.machine.inside(PROFILE, "aws s3 cp --recursive odd s3://builds/agent/").succeeds();
    names.sort_unstable();
    assert_eq!(minio.keys(), names.map(|name| format!("agent/{name}")));
}

#[test]
fn the_credential_does_only_what_the_profile_allows() {
    let minio = Minio::start();
    minio.machine.write("report.txt", "all passed\n");
    minio.machine.inside(PROFILE, "aws s3 cp report.txt s3://builds/agent/").succeeds();
    for mistake in ["aws s3 cp report.txt s3://builds/release/", "aws s3 ls s3://builds"] {
        minio.machine.inside(PROFILE, mistake).fails("AccessDenied");
    }
    assert_eq!(minio.keys(), ["agent/report.txt"]);
}

#[test]
fn a_refusal_by_the_gate_is_readable_in_the_cli_s_own_error() {
    let minio = Minio::start();
    let machine = &minio.machine;
    machine.write("report.txt", "all passed\n");
    machine.inside(PROFILE, "aws s3 cp report.txt s3://builds/agent/first").succeeds();
    machine.write("builds.toml", machine.read("builds.toml").replace(r#""write""#, r#""read""#));
    // One for each form of error: S3's XML, the query services' XML, and JSON.
    for call in [
        "s3 cp report.txt s3://builds/agent/second",
        "sns create-topic --name a",
        "logs create-log-group --log-group-name a",
    ] {
        machine.inside(PROFILE, &format!("aws {call} 2>error.txt")).fails("read-only-host");
        let error = machine.read("error.txt");
        assert!(error.contains("(StockadeRefused)") && error.contains("Rule: read-only-host"), "{error}");
    }
    assert_eq!(minio.keys(), ["agent/first"]);
}

#[test]
fn a_token_signed_by_an_unpublished_key_mints_nothing() {
    let minio = Minio::start();
    let machine = &minio.machine;
    machine.write("report.txt", "all passed\n");
    machine.stockade(&["identity", "rotate"]).finish().succeeds();
    let upload = "AWS_MAX_ATTEMPTS=1 aws s3 cp report.txt s3://builds/agent/";
    machine.inside(PROFILE, upload).fails("cannot mint the credential `builds`").says("keys are published");
    machine.stockade(&["identity", "export", "../site"]).finish().succeeds();
    machine.inside(PROFILE, upload).succeeds();
}

#[test]
fn boto3_and_presigned_urls_of_both_versions_work() {
    let minio = Minio::start();
    let program = "
import boto3, botocore.config, urllib.request as web
boto3.client('s3').put_object(Bucket='builds', Key='agent/direct', Body=b'one')
for version in ['s3', 's3v4']:
    client = boto3.client('s3', config=botocore.config.Config(signature_version=version))
    where = {'Bucket': 'builds', 'Key': 'agent/a b+' + version}
    upload = client.generate_presigned_url('put_object', dict(where, ContentType='text/plain'))
    web.urlopen(web.Request(upload, version.encode(), {'Content-Type': 'text/plain'}, method='PUT'))
    print('read', web.urlopen(client.generate_presigned_url('get_object', where)).read().decode())";
    let script = format!("cloud-python -c \"{program}\"; curl -fsS \"$(aws s3 presign s3://builds/agent/direct)\"");
    assert_eq!(minio.machine.inside(PROFILE, &script).succeeds().stdout, "read s3\nread s3v4\none");
}

#[test]
fn a_role_is_assumed_from_the_user_s_own_login_which_stays_outside() {
    let minio = Minio::start();
    let (machine, [id, secret]) = (&minio.machine, OWNER);
    std::fs::remove_file(machine.state.join("identity.json")).unwrap();
    machine.write("../.aws/credentials", format!("[work]\naws_access_key_id = {id}\naws_secret_access_key = {secret}"));
    let profile = machine.read("builds.toml");
    let script =
        "echo a | aws s3 cp - s3://builds/agent/a; ! echo b | aws s3 cp - s3://builds/b; env; ! cat ~/.aws/credentials";
    for (login, grant) in [("work", "~/.aws"), ("default", "~/.aws/credentials")] {
        machine.write(
            "builds.toml",
            format!("{profile}login = '{login}'\n[files]\nread = ['{grant}']\n[env]\npass = ['AWS_*']")
                .replace("env.set = {", "# {"),
        );
        let mut session = machine.session(PROFILE, &format!("export AWS_ENDPOINT_URL=https://store.test; {script}"));
        if login == "default" {
            session.envs([("AWS_ACCESS_KEY_ID", id), ("AWS_SECRET_ACCESS_KEY", secret), ("AWS_SECRET_KEY", secret)]);
        }
        session.finish().succeeds().says("AccessDenied").never_says(secret);
    }
    assert_eq!(minio.keys(), ["agent/a"]);
    machine.write("builds.toml", profile + "login = 'absent'");
    machine.inside(PROFILE, "AWS_MAX_ATTEMPTS=1 aws s3 ls").fails("the AWS CLI gave no keys for `absent`");
}
