//! An HTTP request to a forge, a cloud, a cluster, a registry or an MCP server.
//!
//! The input is a method, a host and a target on one line, then headers, a blank line, the body, a NUL, and what
//! the server answers to each of the gate's reads.

use std::sync::LazyLock;

use http::{HeaderMap, HeaderName};
use policy::{Bounds, Call, Http, LookupReply, RequestPath, RequiredInput, Subject};
use profiles::Profile;
use serde_json::json;

static PROFILE: LazyLock<Profile> = LazyLock::new(|| {
    let hosts = json!({
        "forge.test": {}, "mcp.test": {"protocol": "mcp"}, "aws.test": {"environment": "staging", "credential": "c"},
        "k8s.test": {"protocol": "kubernetes", "namespaces": ["a"]},
    });
    let profile =
        json!({"hosts": hosts, "git": {"protected": ["main"]}, "files": {"guarded": ["guarded/"], "secret": [".env"]}});
    serde_json::from_value(profile).expect("it is a profile")
});

pub fn bounds() -> &'static Bounds {
    static BOUNDS: LazyLock<Bounds> =
        LazyLock::new(|| Bounds::new(&PROFILE, &["forge.test/a/b".into()], Default::default()));
    &BOUNDS
}

pub fn derive(bytes: &[u8]) -> bool {
    count_operations(&String::from_utf8_lossy(bytes)).is_some_and(|count| count > 0)
}

fn count_operations(text: &str) -> Option<usize> {
    let (head, rest) = text.split_once("\n\n")?;
    let ((body, answer), mut lines) = (rest.split_once('\0').unwrap_or((rest, "")), head.lines());
    let [method, host, target] = lines.next()?.split(' ').collect::<Vec<_>>()[..] else { return None };
    let (host, target): (_, http::Uri) = (host.parse().ok()?, target.parse().ok()?);
    let header = |line: &str| {
        line.split_once(": ").and_then(|(name, value)| Some((name.parse::<HeaderName>().ok()?, value.parse().ok()?)))
    };
    let headers: HeaderMap = lines.filter_map(header).collect();
    let path = RequestPath::parse(target.path()).ok()?;
    let query = target.query().map(str::to_owned);
    let http = &Http {
        method: method.into(),
        path,
        query,
        content_type: None,
        upgrades: false,
        body: None,
        reads_state: false,
    };
    let call = &Call { http: Some(http.clone()), ..Call::new(&host, 443, &PROFILE.hosts, true) };
    let mut answers = Vec::new();
    while answers.len() < 64 {
        let subject = Subject {
            call,
            http,
            headers: &headers,
            body: Some(body.as_bytes()),
            body_start: None,
            answers: &answers,
            is_for_review: true,
            registered_tools: Some(&[("old".into(), json!(null))].into()),
            bounds: bounds(),
            memory: &crate::Blank,
            has_aws_credential: call.credential().is_some(),
            announced: None,
        };
        match subject.operations() {
            Err(RequiredInput::LookupReply(lookup)) => {
                answers.push((lookup, LookupReply { status: 200, etag: None, body: answer.into() }))
            }
            derived => return derived.ok().map(|operations| operations.len()),
        }
    }
    None
}

pub fn seeds() -> Vec<Vec<u8>> {
    let signed = |service| format!("authorization: AWS4-HMAC-SHA256 Credential=K/1/r/{service}/aws4_request");
    let found = r#"{"default_branch":"main","base":{"ref":"b"},"files":[{"filename":"guarded/a"}],"data":{"node":{"nameWithOwner":"a/b"}}}"#;
    let query = r#"mutation M($i: ID = \"R\") { ...F } fragment F on M { updateRefs(input: {repositoryId: $i, refUpdates: [{name: \"refs/heads/\\u0061\", afterOid: \"\"\"1\"\"\", force: true}]}) { x } }"#;
    let tools = r#"{"result":{"tools":[{"name":"old","annotations":{}}]}}"#;
    [
        format!("PUT forge.test /repos/a/b/pulls/1/merge\n\n{{}}\0{found}"),
        r#"POST forge.test /api/v1/repos/a/b/contents
content-type: application/json

{"branch":"t","files":[{"path":".env","content":"YQ==","from_path":"guarded/a"}]}"#.into(),
        format!("POST forge.test /api/v4/projects/a%2Fb/repository/branches?branch=t&ref=u\n\n\0{found}"),
        format!("POST forge.test /graphql\n\n{{\"query\":\"{query}\",\"variables\":{{}}}}\0{found}"),
        "POST forge.test /a/b.git/info/lfs/objects/batch\n\n{\"operation\":\"upload\"}".into(),
        "POST forge.test /a/b.git/git-receive-pack\n\n".into(),
        format!("POST aws.test /b?delete\n{}\n\n<Delete><Object><Key>a&amp;b</Key></Object></Delete>", signed("s3")),
        format!("PUT aws.test /b/k?acl\n{}\nx-amz-copy-source: b/j\n\n", signed("s3")),
        format!("POST aws.test /\n{}\n\nAction=DeleteRole&RoleName=r", signed("iam")),
        format!("POST aws.test /\n{}\nx-amz-target: D.ExecuteStatement\n\n{{\"Statement\":\"select\"}}", signed("dynamodb")),
        format!("POST aws.test /1/functions/f/policy\n{}\n\n", signed("lambda")),
        "POST mcp.test /rpc\n\n{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}".into(),
        r#"PATCH k8s.test /apis/apps/v1/namespaces/a/deployments/d?dryRun=None
content-type: application/json-patch+json

[{"op":"add"}]"#.to_owned() + "\0{\"spec\":{\"capabilities\":{\"add\":[\"KILL\"]}}}",
        "GET k8s.test /api/v1/namespaces/a/secrets?labelSelector=owner%3Dhelm&watch=1\n\n".into(),
        "POST storage.googleapis.test /batch/storage/v1\ncontent-type: multipart/mixed; boundary=b\n\n--b\n\nPOST /storage/v1/b/b/o/o HTTP/1.1\nx-http-method-override: PATCH\n\n{}\n--b--".into(),
        "POST storage.googleapis.test /upload/storage/v1/b/b/o?uploadType=multipart\ncontent-type: multipart/related; boundary=b\n\n--b\na: b\n\n{\"acl\":[1]}\n--b".into(),
        "POST pubsub.googleapis.test /google.pubsub.v1.Publisher/DeleteTopic\ncontent-type: application/grpc\n\n".into(),
        "POST bigquery.googleapis.test /bigquery/v2/projects/p/queries\n\n{\"query\":\"select 1\"}".into(),
        "POST management.azure.test /batch\n\n{\"requests\":[{\"httpMethod\":\"PUT\",\"url\":\"/subscriptions/s/providers/p/deployments/d\",\"content\":{}}]}".into(),
        "PUT a.blob.core.windows.test /c/b?comp=lease\nx-ms-lease-action: acquire\n\n".into(),
        "PUT registry.test /v2/a/manifests/1\n\n{}\0[]".into(),
        "POST mcp.test /orders\n\n{\"amount\":1}".into(),
        format!("POST mcp.test /mcp\ncontent-type: application/json\n\n{{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/call\",\"params\":{{\"name\":\"old\",\"arguments\":{{}}}}}}\0{tools}"),
    ]
    .map(String::into_bytes)
    .into()
}
