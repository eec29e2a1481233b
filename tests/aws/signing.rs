//! Which requests the gate signs again, and which it refuses.

use crate::mock::Mock;

#[test]
fn a_body_with_no_stated_hash_is_buffered_and_signed() {
    let mock = Mock::start();
    for form in ["--http1.1", "--http2", "--http1.1 -H 'Transfer-Encoding: chunked'"] {
        let script =
            format!("service=execute-api; call {form} -d hello 'https://store.test/f/a%3Ab%20c?z=1&a=%2F&flag'");
        mock.inside(&script).succeeds().says("signed 5 bytes");
    }
}

#[test]
fn the_cli_s_calls_to_other_services_are_signed() {
    let mock = Mock::start();
    mock.inside("aws lambda invoke --function-name arn:aws:lambda:us-east-1:123456789012:function:f reply").succeeds();
    assert_eq!(mock.machine.read("reply"), "KEY1 signed 0 bytes\n");
}

#[test]
fn a_buffered_body_may_be_16_mib_and_no_more() {
    let mock = Mock::start();
    mock.machine.write("largest", vec![b'x'; 16 << 20]);
    mock.machine.write("larger", vec![b'x'; (16 << 20) + 1]);
    for form in ["--http1.1", "--http1.1 -H 'Transfer-Encoding: chunked'"] {
        let put = |file| mock.inside(&format!("service=execute-api; call {form} -T {file} https://store.test/"));
        put("largest").succeeds().says("signed 16777216 bytes");
        put("larger").fails("413").says("16 MiB");
    }
    assert_eq!(mock.store.seen().len(), 2);
    let streamed = "call -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' -T larger https://store.test/";
    mock.inside(streamed).succeeds().says("signed 16777217 bytes");
}

#[test]
fn a_foreign_or_absent_signature_is_refused() {
    let mock = Mock::start();
    for script in [
        "key=AKIAFAKEFAKEFAKEFAKE; call https://store.test/a",
        "curl -sS --fail-with-body https://store.test/a",
        "curl -sS --fail-with-body -H 'Authorization: Bearer fake' https://store.test/a",
        r#"curl -sS --fail-with-body "$(AWS_ACCESS_KEY_ID=AKIAFAKEFAKEFAKEFAKE aws s3 presign s3://builds/agent/a)""#,
        "call 'https://store.test/a?AWSAccessKeyId=AKIAFAKEFAKEFAKEFAKE'",
        "service=sqs; call -d 'Action=SendMessage&AWSAccessKeyId=AKIAFAKEFAKEFAKEFAKE' https://store.test/",
    ] {
        mock.inside(script).fails("foreign-credential");
        assert_eq!(mock.machine.verdicts(), ["deny foreign-credential"], "{script}");
    }
    assert_eq!((mock.forms().len(), mock.store.connections()), (0, 0));
    mock.inside("call https://store.test/a").succeeds();
}

#[test]
fn a_form_that_cannot_be_signed_again_is_refused_by_name() {
    let mock = Mock::start();
    mock.inside("algorithm=AWS4-ECDSA-P256-SHA256; call https://store.test/a").fails("SigV4a");
    let put = |form| mock.inside(&format!("call -H 'x-amz-content-sha256: {form}' -X PUT -d x https://store.test/a"));
    put("STREAMING-AWS4-HMAC-SHA256-EVENTS").fails("a stream of events");
    assert_eq!(mock.store.connections(), 0);
    put("STREAMING-UNSIGNED-PAYLOAD-TRAILER").succeeds();
}

#[test]
fn the_client_s_own_date_and_session_token_are_replaced() {
    let mock = Mock::start();
    let headers = "-H 'x-amz-security-token: own' -H 'x-amz-date: 20250101T000000Z' -H 'x-amz-meta-a: b'";
    mock.inside(&format!("call {headers} https://store.test/a")).succeeds();
    let seen = &mock.store.seen()[0].headers;
    assert_eq!(seen.get_all("x-amz-security-token").iter().count(), 1);
    assert_ne!(seen["x-amz-date"], "20250101T000000Z");
}

#[test]
fn an_s3_path_is_signed_as_it_was_sent() {
    let mock = Mock::start();
    mock.inside("call --path-as-is 'https://store.test/builds/a%20b%2Bc//x/'").succeeds();
    assert_eq!(mock.store.seen()[0].target, "/builds/a%20b%2Bc//x/");
}

#[test]
fn a_credential_is_never_sent_without_tls() {
    let mock = Mock::start();
    mock.inside("call http://store.test/a").fails("credential-needs-tls");
    assert_eq!((mock.forms().len(), mock.store.connections()), (0, 0));
    mock.inside("call https://store.test/a").succeeds();
}

#[test]
fn a_presigned_url_is_refused_once_it_has_expired() {
    let mock = Mock::start();
    let script =
        r#"url=$(aws s3 presign s3://builds/agent/a --expires-in 1); sleep 2; curl -sS --fail-with-body "$url""#;
    mock.inside(script).fails("presigned URL has expired");
    assert_eq!(mock.store.connections(), 0);
}

#[test]
fn operations_that_return_credentials_count_as_reading_a_secret() {
    let mock = Mock::start();
    for script in [
        "aws sts get-session-token",
        "aws iam create-access-key",
        "aws ecr get-login-password",
        "service=sts; call 'https://store.test/?Action=AssumeRole'",
        "service=s3; call -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' -d Action=AssumeRole https://store.test/",
        "service=s3; call 'https://store.test/?session'",
    ] {
        mock.inside(script).fails("read-secret");
        assert_eq!(mock.machine.verdicts(), ["deny read-secret"], "{script}");
    }
    assert_eq!(mock.store.connections(), 0);
    let harmless = "service=sts call -d Action=GetCallerIdentity https://store.test/
        service=iam call -d Action=ListRoles https://store.test/; service=s3 call -X POST 'https://store.test/token?uploads'";
    mock.inside(harmless).succeeds();
}
