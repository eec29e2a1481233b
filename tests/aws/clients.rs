//! What other SDKs send than the CLI does, and the tokens that rest on a credential: ECR's, EKS's and RDS's.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http_body_util::BodyExt;
use serde_json::json;

use crate::minio::Minio;
use crate::mock::{Mock, SECRET, TOKEN, credential};
use crate::support::{Daemon, Finish, Machine, Run, Server, TestCa, free_port, reply};
use crate::{PROFILE, sigv4};

const LOGIN: [(&str, &str); 3] =
    [("AWS_ACCESS_KEY_ID", "FAKEKEY"), ("AWS_SECRET_ACCESS_KEY", SECRET), ("AWS_SESSION_TOKEN", TOKEN)];

/// With the temporary keys of single sign-on.
fn with_login(machine: &Machine, script: &str) -> Run {
    machine.session(PROFILE, script).envs(LOGIN).finish()
}

#[test]
fn each_signed_chunk_is_signed_again() {
    let minio = Minio::start();
    minio.machine.write("chunks.py", include_str!("chunks.py"));
    minio.machine.inside(PROFILE, "python3 chunks.py").succeeds();
    for key in ["plain", "trailer"] {
        assert_eq!(
            minio.as_owner(&["s3", "cp", &format!("s3://builds/agent/{key}"), "-"]).stdout,
            "a".repeat(70_000) + "b"
        );
    }
    assert_eq!(minio.keys(), ["agent/plain", "agent/trailer"]);
}

#[test]
fn gzip_cbor_s3_express_and_mantle_are_ordinary_traffic() {
    let mock = Mock::start();
    let script = r#"printf 'Action=PutMetricData' | gzip >metrics; printf 'Action=DeleteAlarms' | gzip >alarms
        gzipped() { service=monitoring call -H 'content-encoding: gzip' --data-binary @$1 https://store.test/; }
        cbor() { service=kinesis call -H 'content-type: application/x-amz-cbor-1.1' -H x-amz-target:Kinesis_20131202.$1 -d "$(printf '\240')" https://store.test/; }
        gzipped metrics; ! gzipped alarms; cbor PutRecord; ! cbor DeleteStream
        call 'https://store.test/b?metrics&id=all'; call -X PUT -d '<a/>' 'https://store.test/b?metrics&id=all'
        service=bedrock-mantle call --json {} https://store.test/anthropic/v1/messages
        service=s3express call 'https://store.test/b?session' | grep -q stockade-placeholder
        service=s3express call -H 'x-amz-s3session-token: stockade-placeholder' https://store.test/b/key"#;
    mock.inside(script).succeeds();
    let refused = Vec::from_iter(mock.machine.verdicts().into_iter().filter(|verdict| verdict != "allow granted-host"));
    assert_eq!((refused, mock.store.seen().len()), (vec!["deny delete-data".to_owned(); 2], 6));
    assert!(!mock.store.seen()[5].headers.contains_key("x-amz-s3session-token"));
}

#[test]
fn a_login_needs_no_role_and_is_narrowed_where_aws_allows() {
    let mock = Mock::answering(|count, form| {
        let keys = credential(count, SystemTime::now() + Duration::from_mins(15));
        let action = form["Action"].clone();
        keys.map(move |body| {
            let renamed = move |text: bytes::Bytes| {
                String::from_utf8_lossy(&text).replace("AssumeRoleWithWebIdentity", &action).into()
            };
            body.map_frame(move |frame| frame.map_data(&renamed)).boxed_unsync()
        })
    });
    let machine = &mock.machine;
    let with_role = machine.read("builds.toml") + "login = 'default'\nttl = '4h'\n";
    let narrowed = with_role.replace("role =", "#");
    let doctor = |profile: &str, keys: &[(&str, &str)]| {
        machine.write("builds.toml", profile);
        machine.stockade(&["doctor"]).args(PROFILE).envs(keys.iter().copied()).finish()
    };
    doctor(&with_role, &LOGIN).succeeds();
    doctor(&narrowed, &LOGIN[..2]).succeeds().never_says("only the gate");
    doctor(&narrowed, &LOGIN).exits(1).says("role");
    doctor(&narrowed.replace("allow =", "#"), &LOGIN[..2]).succeeds().says("only the gate");
    doctor(&narrowed.replace("allow =", "#"), &LOGIN).succeeds().says("only the gate");
    let asked = mock
        .forms()
        .into_iter()
        .map(|form| format!("{} {} {}", form["Action"], form["DurationSeconds"], form.contains_key("Policy")));
    assert_eq!(
        Vec::from_iter(asked),
        ["AssumeRole 3600 true", "GetFederationToken 14400 true", "GetSessionToken 14400 false"]
    );
}

#[test]
fn a_registry_gets_ecr_s_password_and_the_session_a_placeholder() {
    let (machine, ca) = (Machine::new(), TestCa::new());
    let login = BASE64_STANDARD.encode("AWS:fake-ecr-password");
    let answer = json!({"authorizationData": [{"authorizationToken": login}]}).to_string();
    let service = Server::start(Some(ca.tls(&["127.0.0.1", "ecr.test"])), move |request| {
        let answer = answer.clone();
        async move {
            let (head, body) = request.into_parts();
            sigv4::verify(&head, &body.collect().await.unwrap().to_bytes(), SECRET).unwrap();
            reply(200, answer)
        }
    });
    let registry = Server::start(Some(ca.tls(&["registry.test"])), |_| async { reply(200, "{}") });
    let profile = format!(
        "network.ca = '../ca.pem'\ncredentials.aws = {{ kind = 'aws', login = 'default' }}
        credentials.ecr = {{ kind = 'ecr', login = 'default', endpoint = 'https://{0}' }}
        hosts.'ecr.test' = {{ address = '{0}', credential = 'aws' }}
        hosts.'registry.test' = {{ address = '{1}', credential = 'ecr' }}",
        service.address, registry.address
    );
    machine.write("../ca.pem", &ca.pem);
    machine.write("builds.toml", profile);
    let script = "aws ecr get-login-password --endpoint-url https://ecr.test | tee password
        crane auth login registry.test -u AWS --password-stdin <password; crane ls registry.test/app";
    with_login(&machine, script).succeeds().says("stockade-placeholder").never_says("fake-ecr-password");
    assert_eq!(registry.seen().last().unwrap().headers["authorization"], format!("Basic {login}"));
    assert_eq!(service.seen().len(), 1);
}

#[test]
fn the_tokens_of_eks_and_rds_are_those_that_botocore_would_sign() {
    let (machine, ca, port) = (Machine::with_kubectl(), TestCa::new(), free_port());
    let cluster = Server::start(Some(ca.tls(&["k8s.test"])), |_| async { reply(200, "{}") });
    let (certificate, key) = ca.issue(&["db.test"]);
    machine.write("../server.pem", certificate.pem() + &key.serialize_pem());
    machine.write("../ca.pem", &ca.pem);
    machine.write("tokens.py", include_str!("tokens.py"));
    let mut database = machine.command("cloud-python");
    database.args(["tokens.py", "serve", &port.to_string()]).stdout(Stdio::null());
    let _database = Daemon::start_until(&mut database, || machine.has("../listening"));
    let profile = format!(
        "network.ca = '../ca.pem'\ncredentials.aws = {{ kind = 'aws', login = 'default', region = 'eu-west-1' }}
        hosts.'k8s.test' = {{ address = '{}', protocol = 'kubernetes', eks_cluster = 'prod', credential = 'aws' }}
        hosts.'db.test:5432' = {{ address = '127.0.0.1:{port}', protocol = 'postgres', environment = 'test', credential = 'aws' }}",
        cluster.address
    );
    machine.write("builds.toml", profile);
    with_login(&machine, "kubectl get --raw /api; ! psql -h db.test -U app").succeeds().never_says("X-Amz");
    let bearer = cluster.seen()[0].headers["authorization"].to_str().unwrap().to_owned();
    let url = BASE64_URL_SAFE_NO_PAD.decode(bearer.strip_prefix("Bearer k8s-aws-v1.").unwrap()).unwrap();
    machine.write("../eks-token", url);
    machine.command("cloud-python").args(["tokens.py", "check"]).envs(LOGIN).finish().succeeds();
}
