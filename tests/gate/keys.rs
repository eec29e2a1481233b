//! Static keys: the gate attaches them, and the session never has them.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::site::Site;
use crate::support::{Finish, Run};

const KEY: &str = "fake-key/4f9a+c2";
const FROM_ENV: &str = "from = { env = 'API_TOKEN' }";
const BEARER: &str = "send = 'bearer'";
const WITH_PLACEHOLDER: &str = "-H \"Authorization: Bearer $API_TOKEN\"";

/// `api.test` has the credential, and `other.test` has none.
fn keyed(site: Site, lines: &[&str]) -> Site {
    let hosts = site.host("api.test", "credential = 'api'") + &site.host("other.test", "");
    site.profile(&format!(
        "{hosts}[credentials.api]\nkind = 'static'\nplaceholder = 'API_TOKEN'\n{}",
        lines.join("\n")
    ));
    site
}

fn run_with_key(site: &Site, script: &str) -> Run {
    site.session(&[], script).env("API_TOKEN", KEY).finish()
}

/// What each request had under that name, with repeats joined.
fn header(site: &Site, name: &str) -> Vec<String> {
    let values = |seen: crate::support::Seen| {
        seen.headers.get_all(name).iter().map(|value| value.to_str().unwrap()).collect::<Vec<_>>().join(", ")
    };
    site.server.seen().into_iter().map(values).collect()
}

#[test]
fn a_bearer_key_is_sent_with_or_without_a_placeholder() {
    let site = keyed(Site::new(), &[FROM_ENV, BEARER]);
    let script = format!(
        "for how in --http1.1 --http2; do code $how {WITH_PLACEHOLDER} https://api.test/; done; code https://api.test/"
    );
    run_with_key(&site, &script).says("200 200 200");
    assert_eq!(header(&site, "authorization"), vec![format!("Bearer {KEY}"); 3]);
}

#[test]
fn a_basic_key_replaces_an_encoded_placeholder() {
    let site = keyed(Site::new(), &[FROM_ENV, "send = { basic = 'robot' }"]);
    run_with_key(&site, "get -u robot:$API_TOKEN https://api.test/").says("[200]");
    assert_eq!(header(&site, "authorization"), [format!("Basic {}", BASE64_STANDARD.encode(format!("robot:{KEY}")))]);
}

#[test]
fn a_key_goes_in_the_header_that_is_named() {
    let site = keyed(Site::new(), &[FROM_ENV, "send = { header = 'X-Api-Key' }"]);
    run_with_key(&site, "get -H \"x-api-key: $API_TOKEN\" -H \"X-API-KEY: $API_TOKEN\" https://api.test/")
        .says("[200]");
    assert_eq!(header(&site, "x-api-key"), [KEY]);
    assert_eq!(header(&site, "authorization"), [""]);
}

#[test]
fn a_key_goes_in_the_query_and_leaves_the_rest_of_it() {
    let site = keyed(Site::new(), &[FROM_ENV, "send = { query = 'key' }"]);
    run_with_key(&site, "code \"https://api.test/a?key=$API_TOKEN&q=%2f\"; code https://api.test/b").says("200 200");
    assert_eq!(site.requests(), ["GET /a?q=%2f&key=fake%2Dkey%2F4f9a%2Bc2", "GET /b?key=fake%2Dkey%2F4f9a%2Bc2"]);
}

#[test]
fn a_key_file_in_the_workspace_is_used_and_cannot_be_read_inside() {
    let site = keyed(Site::new(), &["from = { file = 'project/notes.txt' }", BEARER]);
    site.machine.write("notes.txt", format!("{KEY}\r\n"));
    site.machine.write("plain.txt", "readable");
    site.run("cat plain.txt notes.txt || true; get https://api.test/").says("readable").says("[200]").never_says(KEY);
    assert_eq!(header(&site, "authorization"), [format!("Bearer {KEY}")]);
}

#[test]
fn a_key_is_never_sent_over_plain_http() {
    let site = keyed(Site::without_tls(), &[FROM_ENV, BEARER]);
    let script =
        "get http://api.test/one; get http://api.test:443/two; get --request-target https://api.test/ http://api.test/";
    run_with_key(&site, script).succeeds().says("Use https.");
    assert_eq!(site.machine.verdicts(), ["deny credential-needs-tls"; 3]);
    assert_eq!(site.server.connections(), 0);
    run_with_key(&site, "get http://other.test/").says("hello [200]");
}

#[test]
fn another_host_gets_the_placeholder_unchanged() {
    let site = keyed(Site::new(), &[FROM_ENV, BEARER]);
    let script = format!(
        "echo $API_TOKEN; code {WITH_PLACEHOLDER} https://api.test/; code {WITH_PLACEHOLDER} https://other.test/"
    );
    let run = run_with_key(&site, &script).says("200 200").never_says(KEY);
    let placeholder = run.stdout.lines().next().unwrap();
    assert_eq!(header(&site, "authorization"), [format!("Bearer {KEY}"), format!("Bearer {placeholder}")]);
}

#[test]
fn a_missing_key_stops_the_start() {
    for (from, named) in [(FROM_ENV, "API_TOKEN"), ("from = { file = 'absent.key' }", "absent.key")] {
        let site = keyed(Site::new(), &[from, BEARER]);
        site.run("touch ran").exits(125).says(named).says("optional = true");
        assert!(!site.machine.has("ran"));
        site.machine.write("../absent.key", KEY);
        run_with_key(&site, "touch ran").succeeds();
    }
}

#[test]
fn a_missing_optional_key_sets_no_placeholder_and_leaves_the_clients_own_login() {
    let site = keyed(Site::new(), &[FROM_ENV, BEARER, "optional = true"]);
    let script = "echo ${API_TOKEN-unset}; get -H 'Authorization: own' https://api.test/";
    site.run(script).says("unset").says("[200]");
    run_with_key(&site, script).never_says("unset").says("foreign-credential");
    assert_eq!(header(&site, "authorization"), ["own"]);
}

#[test]
fn the_key_is_nowhere_inside_nor_in_the_state_folder() {
    for send in [BEARER, "send = { query = 'key' }"] {
        let site =
            keyed(Site::new(), &["from = { env = 'REAL_TOKEN' }", send, "[env]\npass = ['REAL_TOKEN', 'REAL_*']"]);
        let script = "get -v https://api.test/; get -d x https://api.test/; env
            cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true; grep -rsa '' /run /tmp $HOME || true";
        let run = site.session(&[], script).env("REAL_TOKEN", KEY).env("REAL_NAME", "passed").finish();
        run.succeeds().says("hello [200]").says("REAL_NAME=passed").never_says("4f9a+c2").never_says("4f9a%2Bc2");
        assert!(format!("{:?}", site.server.seen()).contains("4f9a"));
        let state = site.machine.command("grep").args(["-ra", ""]).arg(&site.machine.state).finish();
        state.says("api.test").never_says("4f9a+c2").never_says("4f9a%2Bc2");
    }
}
