//! Google's and Azure's own libraries, with the user's login, against a mock that takes only the calls that it expects.

use std::os::unix::fs::PermissionsExt;

use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;

use crate::support::{Finish, Machine, Reply, Run, Server, TestCa, reply};
use crate::{ALLOWED, PROFILE, edit_profile};

const TOKEN: &str = "fake-token-of-the-login";
/// Each answers only the arguments that the real program's manual gives for a token.
const PROGRAMS: [(&str, &str, &str); 2] = [
    (
        "gcloud",
        "config config-helper --format=json --min-expiry=15m --quiet",
        r#"{"credential": {"access_token": "TOKEN", "token_expiry": "2999-01-01T00:00:00Z"}}"#,
    ),
    (
        "az",
        "account get-access-token --output=json --scope=https://management.azure.com/.default",
        r#"{"accessToken": "TOKEN", "expires_on": 32503680000}"#,
    ),
];
const HOSTS: [(&str, &str); 4] = [
    ("*.googleapis.test", "google"),
    ("management.azure.test", "azure"),
    ("a.blob.core.windows.test", "azure"),
    ("v.vault.azure.test", "azure"),
];

/// The rule that answers, a call of `clouds.py`, and what reaches the server if it is allowed.
type Calls = &'static [(&'static str, &'static str, &'static str)];

#[rustfmt::skip]
const GOOGLE: Calls = &[
    (ALLOWED, "bucket().blob('a/b').reload()", "GET /storage/v1/b/b/o/a%2Fb"),
    (ALLOWED, "bucket().blob('o').upload_from_string('text', checksum=None)", "POST /upload/storage/v1/b/b/o"),
    (ALLOWED, "in_storage_batch(lambda b: b.blob('o').reload())", "POST /batch/storage/v1"),
    (ALLOWED, "google_api('compute', 'v1').instances().list(project='p', zone='z')", "GET /compute/v1/projects/p/zones/z/instances"),
    (ALLOWED, "google_api('logging', 'v2').entries().list(body={})", "POST /v2/entries:list"),
    (ALLOWED, "google_api('cloudresourcemanager', 'v3').projects().getIamPolicy(resource='projects/p')", "POST /v3/projects/p:getIamPolicy"),
    (ALLOWED, "google_api('pubsub', 'v1').projects().topics().publish(topic='projects/p/topics/t', body={})", "POST /v1/projects/p/topics/t:publish"),
    (ALLOWED, "google_api('bigquery', 'v2').jobs().query(projectId='p', body={'query': 'SELECT 1'})", "POST /bigquery/v2/projects/p/queries"),
    (ALLOWED, "send('POST', 'https://storage.googleapis.test/storage/v1/b/b/o/o', json={'contentType': 'a/b'}, headers={'X-HTTP-Method-Override': 'PATCH'})", "PATCH /storage/v1/b/b/o/o"),
    ("malformed-request", "send('POST', 'https://storage.googleapis.test/storage/v1/b/b/o/o', headers={'X-HTTP-Method-Override': 'DELETE'})", ""),
    ("malformed-request", "send('GET', 'https://storage.googleapis.test/storage/v1/b/b?$httpMethod=DELETE')", ""),
    ("delete-data", "bucket().delete()", ""),
    ("delete-data", "in_storage_batch(lambda b: b.blob('o').reload(), lambda b: b.blob('o').delete())", ""),
    ("delete-data", "in_batch(c := google_api('compute', 'v1'), c.disks().list(project='p', zone='z'), c.disks().delete(project='p', zone='z', disk='d'))", ""),
    ("delete-data", "send('DELETE', 'https://storage.googleapis.test/b/o')", ""),
    ("delete-data", "google_api('storage', 'v1').buckets().patch(bucket='b', body={'lifecycle': {'rule': [{}]}})", ""),
    ("delete-data", "google_api('sqladmin', 'v1').instances().delete(project='p', instance='i')", ""),
    ("delete-data", "google_api('bigquery', 'v2').jobs().query(projectId='p', body={'query': 'drop table t'})", ""),
    ("delete-data", "send('DELETE', 'https://storage.googleapis.test/$rpc/google.a/Readme')", ""),
    ("delete-data", "send('DELETE', 'https://storage.googleapis.test/b?uploadId=1')", ""),
    ("delete-data", "google_api('storage', 'v1').objects().compose(destinationBucket='b', destinationObject='o', body={'deleteSourceObjects': True})", ""),
    ("unknown-write", "google_api('bigquery', 'v2').jobs().query(projectId='p', body={'query': '/* select */ rename t'})", ""),
    ("unknown-write", "google_api('sqladmin', 'v1').instances().executeSql(project='p', instance='i', body={'sqlStatement': 'select wipe()'})", ""),
    ("change-controls", r#"send('POST', 'https://storage.googleapis.test/batch/storage/v1', headers={'Content-Type': 'multipart/mixed; boundary=b'}, data='--b\n\nPATCH /storage/v1/b/b/o/o HTTP/1.1\n--x: y\n\n{"acl": [1]}\n--b--')"#, ""),
    ("change-controls", "bucket().blob('o').upload_from_string('text', predefined_acl='publicRead')", ""),
    ("change-controls", "google_api('cloudresourcemanager', 'v3').projects().setIamPolicy(resource='projects/p', body={})", ""),
    ("read-secret", "google_api('secretmanager', 'v1').projects().secrets().versions().access(name='projects/p/secrets/s/versions/1')", ""),
    ("read-secret", "google_api('iam', 'v1').projects().serviceAccounts().keys().create(name='projects/p/serviceAccounts/a', body={})", ""),
    ("deploy", "google_api('run', 'v2').projects().locations().services().create(parent='projects/p/locations/l', body={})", ""),
    ("unknown-write", "google_api('compute', 'v1').instances().reset(project='p', zone='z', instance='i')", ""),
    ("unknown-write", "send('POST', 'https://compute.googleapis.test/compute/v1/projects/p/newer')", ""),
];

#[rustfmt::skip]
const AZURE: Calls = &[
    (ALLOWED, "resources().resource_groups.get('g')", "GET /subscriptions/s/resourcegroups/g"),
    (ALLOWED, "resources().resource_groups.create_or_update('g', {'location': 'l'})", "PUT /subscriptions/s/resourcegroups/g"),
    (ALLOWED, "accounts().check_name_availability({'name': 'a', 'type': 't'})", "POST /subscriptions/s/providers/Microsoft.Storage/checkNameAvailability"),
    (ALLOWED, "container().upload_blob('o', b'text')", "PUT /c/o"),
    (ALLOWED, "list(vault().list_properties_of_secrets())", "GET /secrets"),
    ("delete-data", "resources().resource_groups.begin_delete('g')", ""),
    ("delete-data", "accounts().delete('g', 'validate')", ""),
    ("delete-data", "container().delete_blob('o')", ""),
    ("delete-data", "container().delete_blobs('o', 'p')", ""),
    ("delete-data", "container().delete_container()", ""),
    ("delete-data", "send('DELETE', 'https://a.blob.core.windows.test/c/o?action=acl')", ""),
    ("delete-data", "send('POST', 'https://management.azure.test/batch?api-version=1', json={'requests': [{'httpMethod': 'DELETE', 'url': '/subscriptions/s/resourceGroups/g'}]})", ""),
    ("delete-data", "send('PUT', 'https://management.azure.test/subscriptions/s/resourceGroups/g/providers/Microsoft.Resources/deployments/d', json={'properties': {'mode': 'Complete'}})", ""),
    ("deploy", "send('PUT', 'https://management.azure.test/subscriptions/s/resourceGroups/g/providers/Microsoft.Resources/deployments/d', json={'properties': {'mode': 'Incremental'}})", ""),
    ("change-controls", "roles().create('subscriptions/s', 'r', {'properties': {'roleDefinitionId': 'owner', 'principalId': 'me'}})", ""),
    ("change-controls", "container().set_container_access_policy({}, public_access='blob')", ""),
    ("read-secret", "accounts().list_keys('g', 'a')", ""),
    ("read-secret", "vault().get_secret('s')", ""),
    ("write-secret", "vault().set_secret('s', 'value')", ""),
    ("unknown-write", "accounts().begin_failover('g', 'a')", ""),
];

struct Cloud {
    server: Server,
    machine: Machine,
}

impl Cloud {
    fn start() -> Self {
        let (mut machine, ca) = (Machine::new(), TestCa::new());
        machine.preferred = Some(machine.root.path().join("bin"));
        let server = Server::start(Some(ca.tls(&HOSTS.map(|(host, _)| host))), answer);
        let entry = |(host, credential)| {
            format!(
                "hosts.'{host}' = {{ address = '{}', access = 'write', environment = 'staging', credential = '{credential}' }}\n",
                server.address
            )
        };
        let credentials = "network.ca = 'ca.pem'\ncredentials.google = { kind = 'gcp', login = 'default' }
            credentials.azure = { kind = 'azure', login = 'default', scope = 'https://management.azure.com/.default' }\n";
        machine.write("../profile.toml", credentials.to_owned() + &HOSTS.map(entry).concat());
        machine.write("../ca.pem", &ca.pem);
        machine.write("clouds.py", include_str!("clouds.py"));
        for (name, arguments, output) in PROGRAMS {
            let script = format!(
                "#!/bin/sh -e\ntest \"$*\" = '{arguments}'\ncat ~/logged-in\necho '{}'",
                output.replace("TOKEN", TOKEN)
            );
            let path = machine.write(format!("../../bin/{name}"), script);
            std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
        }
        machine.write("../logged-in", "");
        Self { server, machine }
    }

    fn stockade(&self, arguments: &[&str]) -> Run {
        self.machine.stockade(&[&arguments[..1], PROFILE, &arguments[1..]].concat()).finish()
    }

    #[track_caller]
    fn check(&self, calls: Calls) {
        let known = self.server.seen().len();
        self.machine.write(
            "calls.json",
            serde_json::to_string(&Vec::from_iter(calls.iter().map(|(rule, call, _)| [rule, call]))).unwrap(),
        );
        let run = self.stockade(&["run", "--", "cloud-python", "clouds.py"]);
        assert_eq!(run.status, Some(0), "{}", run.stderr);
        let seen = self.server.seen().into_iter().skip(known);
        let seen = seen.map(|seen| format!("{} {}", seen.method, seen.target.split('?').next().unwrap()));
        // Google's library for storage looks its bucket up, at times of its own.
        let seen = Vec::from_iter(seen.filter(|request| request != "GET /storage/v1/b/b"));
        assert_eq!(
            seen,
            Vec::from_iter(calls.iter().map(|(.., request)| *request).filter(|request| !request.is_empty()))
        );
    }
}

async fn answer(request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let has_placeholder = String::from_utf8_lossy(&body).contains("authorization: Bearer");
    let (status, content_type, body) = match (head.method.as_str(), head.uri.path()) {
        _ if head.headers["authorization"] != format!("Bearer {TOKEN}") || has_placeholder => (401, "text/plain", ""),
        (_, "/batch/storage/v1") => (
            200,
            "multipart/mixed; boundary=b",
            "--b\nContent-Type: application/http\nContent-ID: <1>\n\nHTTP/1.1 200 OK\n\n{}\n--b--\n",
        ),
        ("PUT", "/c/o") => (201, "text/plain", ""),
        _ => (200, "application/json", r#"{"value": []}"#),
    };
    let mut reply = reply(status, body);
    reply.headers_mut().insert("content-type", content_type.parse().unwrap());
    reply
}

#[test]
fn the_default_policy_holds_for_google() {
    Cloud::start().check(GOOGLE);
}

#[test]
fn the_default_policy_holds_for_azure() {
    Cloud::start().check(AZURE);
}

#[test]
fn a_route_that_states_its_verb_counts_as_it_says() {
    let cloud = Cloud::start();
    let routes = "routes = [{ match = 'POST /**', verb = 'write' }, { match = '* /**' }], credential = 'google' }";
    edit_profile(&cloud.machine, "credential = 'google' }", routes);
    #[rustfmt::skip]
    cloud.check(&[
        (ALLOWED, "google_api('compute', 'v1').instances().reset(project='p', zone='z', instance='i')", "POST /compute/v1/projects/p/zones/z/instances/i/reset"),
        ("delete-data", "bucket().delete()", ""),
    ]);
}

#[test]
fn a_login_stays_outside_and_one_that_has_lapsed_says_how_to_renew_it() {
    let cloud = Cloud::start();
    let get = "curl -sS --fail-with-body https://compute.googleapis.test/ https://management.azure.test/";
    let search = format!("{get}; env; grep -rsa '' /run ~ || true");
    cloud.stockade(&["run", "--", "sh", "-ec", &search]).succeeds().never_says(TOKEN);
    assert_eq!(cloud.stockade(&["doctor"]).stdout.matches("only the gate").count(), 2);
    cloud.machine.outside("rm ../logged-in");
    cloud.stockade(&["run", "--", "sh", "-c", get]).fails("gcloud auth login").says("az login");
}
