//! `gcp`, with Google's own client library.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::scene::{GET, Scene};
use crate::service::{Asked, Books, answer, oauth_error};
use crate::support::{Reply, reply};

const PROVIDER: &str = "projects/123/locations/global/workloadIdentityPools/agents/providers/stockade";
const ACCOUNT: &str = "service_account = 'agent@project.test'";
const BOUNDARY: &str =
    "boundary = [{ bucket = 'builds', roles = ['roles/storage.objectViewer'], prefix = 'a\"gent/' }]";
const READ_ONLY: &str = "https://www.googleapis.com/auth/devstorage.read_only";

fn credential(more: &str) -> String {
    format!("kind = 'gcp'\nprovider = '{PROVIDER}'\nendpoint = 'SERVICE'\niam_endpoint = 'SERVICE'\n{more}")
}

/// Only the token of the last step is valid, so that a wider one would be seen to fail.
fn google(asked: &Asked, books: &mut Books) -> Reply {
    let token = match (asked.route.as_str(), asked.field("subject_token_type").rsplit(':').next()) {
        ("POST /v1/token", Some("jwt")) if asked.field("audience") == format!("//iam.googleapis.com/{PROVIDER}") => {
            return match books.verify(asked.field("subject_token"), &format!("https://iam.googleapis.com/{PROVIDER}")) {
                Err(what) => oauth_error("invalid_grant", &format!("The {what} in ID Token does not match")),
                Ok(_) => answer(200, json!({"access_token": books.issue(), "expires_in": 3600})),
            };
        }
        ("POST /v1/token", Some("access_token")) => asked.field("subject_token"),
        ("POST /v1/projects/-/serviceAccounts/agent@project.test:generateAccessToken", _) => asked.bearer(),
        _ => {
            return answer(
                403,
                json!({"error": {"code": 403, "message": "Permission 'iam.serviceAccounts.getAccessToken' denied"}}),
            );
        }
    };
    let end = humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_mins(15)).to_string();
    match books.revoke(token) {
        false => reply(401, ""),
        true if asked.json.is_object() => answer(200, json!({"accessToken": books.issue(), "expireTime": end})),
        true => answer(200, json!({"access_token": books.issue()})),
    }
}

#[test]
fn google_s_library_fetches_a_placeholder_and_its_requests_get_the_pool_s_token() {
    let scene = Scene::new(&credential(&format!("scopes = '{READ_ONLY}'")), google);
    let program = "
from google.cloud import storage
client = storage.Client('project', client_options={'api_endpoint': 'https://api.test'})
print('got', client.get_bucket('builds')._properties['you_sent'])";
    scene.works_and_leaks_nothing(&format!("cloud-python -c \"{program}\"")).says("got Bearer ****");
    assert_eq!(scene.books().asked[0].field("scope"), READ_ONLY);
    assert!(scene.machine.verdicts().iter().all(|verdict| verdict == "allow granted-host"));
}

#[test]
fn a_service_account_s_token_is_narrowed_by_scopes_life_and_boundary() {
    let scene =
        Scene::new(&credential(&format!("{ACCOUNT}\n{BOUNDARY}\nscopes = ['{READ_ONLY}']\nttl = '20m'")), google);
    scene.works_and_leaks_nothing(GET).says("welcome");
    let asked = scene.books().asked.clone();
    assert_eq!(asked[1].json, json!({"scope": [READ_ONLY], "lifetime": "1200s"}));
    let options: Value = serde_json::from_str(asked[2].field("options")).unwrap();
    let rule = &options["accessBoundary"]["accessBoundaryRules"][0];
    assert_eq!(rule["availableResource"], "//storage.googleapis.com/projects/_/buckets/builds");
    assert_eq!(rule["availablePermissions"], json!(["inRole:roles/storage.objectViewer"]));
    let condition = rule["availabilityCondition"]["expression"].as_str().unwrap();
    assert!(
        condition.starts_with(r#"resource.name.startsWith("projects/_/buckets/builds/objects/a\"gent/")"#),
        "{condition}"
    );
    assert_eq!(scene.mint()["scope"]["boundary"], options);
}

#[test]
fn a_later_step_that_fails_never_falls_back_on_the_wider_token() {
    let scene = Scene::new(&credential("service_account = 'other@project.test'"), google);
    scene.run(GET).fails("iam.serviceAccounts.getAccessToken").says("roles/iam.workloadIdentityUser");
    assert_eq!((scene.books().valid.len(), scene.api.connections()), (1, 0));
}

#[test]
fn doctor_mints_and_explains_a_wrong_audience() {
    let scene = Scene::new(&credential(ACCOUNT), google);
    scene.stockade(&["doctor"]).succeeds().says("main (gcp), until");
    scene.set_credential(&credential("audience = 'other'"));
    let run = scene.stockade(&["doctor"]).exits(1).says("The audience in ID Token does not match");
    run.says("subject \"user:").says("audience \"other\"").never_says(scene.books().secrets.last().unwrap());
}

#[test]
fn setup_binds_the_one_subject_within_google_s_limit() {
    let scene = Scene::new(&credential(ACCOUNT), google);
    for (subject, mapping) in
        [("job".to_owned(), "assertion.sub".to_owned()), ("j".repeat(200), format!("\"{}\"", "j".repeat(127)))]
    {
        let run =
            scene.stockade(&["identity", "setup", "--issuer", "https://ci.test", "--subject", &subject]).succeeds();
        let run = run.says(&format!("assertion.sub == \"{subject}\"")).says(&format!("google.subject={mapping}"));
        run.says("create-oidc stockade --project 123").says("add-iam-policy-binding agent@project.test");
    }
}
