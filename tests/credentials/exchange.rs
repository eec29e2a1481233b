//! `token-exchange` and `oidc`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::scene::{GET, Scene, searched};
use crate::service::{Asked, Books, answer, oauth_error};
use crate::support::{Reply, reply};

pub const EXCHANGE: &str = "kind = 'token-exchange'\nendpoint = 'SERVICE/token/'\nidentity_audience = 'sts.test'
    audience = 'orders'\nplaceholder = 'ORDERS_TOKEN'";
pub const REVOKING: &str = "revocation_endpoint = 'SERVICE/revoke'";

/// RFC 8693 and RFC 7009. Its tokens last `life` seconds.
pub fn exchange(asked: &Asked, books: &mut Books, life: u32) -> Reply {
    let types = ["grant_type", "subject_token_type"].map(|name| asked.field(name));
    match asked.route.as_str() {
        "POST /revoke" => reply(if books.revoke(asked.field("token")) { 200 } else { 400 }, ""),
        "POST /token/"
            if types != ["urn:ietf:params:oauth:grant-type:token-exchange", "urn:ietf:params:oauth:token-type:jwt"] =>
        {
            oauth_error("unsupported_grant_type", "")
        }
        "POST /token/" => match books.verify(asked.field("subject_token"), "sts.test") {
            Err(what) => oauth_error("invalid_request", &format!("wrong {what} in {}", asked.field("subject_token"))),
            Ok(_) if asked.field("audience") != "orders" => oauth_error("invalid_target", "no such audience"),
            Ok(_) => answer(200, json!({"access_token": books.issue(), "token_type": "Bearer", "expires_in": life})),
        },
        _ => reply(404, ""),
    }
}

pub fn scene(more: &str) -> Scene {
    Scene::new(&format!("{EXCHANGE}\n{more}"), |asked, books| exchange(asked, books, 600))
}

#[test]
fn an_exchange_asks_for_the_profile_s_audience_resource_and_scope() {
    let scene = scene("resource = 'https://api.test/'\nscope = ['orders.read', 'orders.list']\nclient_id = 'agents'");
    scene.works_and_leaks_nothing(&format!("{GET} -H \"Authorization: Bearer $ORDERS_TOKEN\"")).says("welcome");
    let asked = scene.books().asked[0].clone();
    assert_eq!(
        ["resource", "scope", "client_id"].map(|name| asked.field(name)),
        ["https://api.test/", "orders.read orders.list", "agents"]
    );

    let mint = scene.mint();
    assert_eq!(
        mint["scope"],
        json!({"audience": ["orders"], "resource": ["https://api.test/"], "scope": ["orders.read", "orders.list"]})
    );
    assert!(mint["expires"].is_string() && mint["identity"]["audience"] == "sts.test", "{mint}");
    assert_eq!(scene.machine.records("decision")[0]["credential"], "main");
}

#[test]
fn a_client_secret_is_sent_to_the_service_and_stays_outside() {
    let scene = scene("client_id = 'agents'\nclient_secret = { env = 'CLIENT_SECRET' }\n[env]\npass = ['CLIENT_*']");
    scene.books().secrets.push("fake-client-secret".into());
    scene.leaks_nothing_in(scene.session(&searched(GET)).env("CLIENT_SECRET", "fake-client-secret"));
    let login = BASE64_STANDARD.encode("agents:fake-client-secret");
    assert_eq!(scene.books().asked[0].header("authorization"), format!("Basic {login}"));
}

#[test]
fn a_refused_exchange_gives_the_service_s_reason_and_sends_nothing_on() {
    let scene = scene("");
    for (wrong, reason) in [("'orders'", "invalid_target: no such audience"), ("'sts.test'", "wrong audience in ***")] {
        scene.set_credential(&EXCHANGE.replace(wrong, "'other'"));
        let run = scene.run(GET).fails("[502]").says("cannot mint the credential `main`").says(reason);
        run.never_says(scene.books().secrets.last().unwrap());
    }
    assert_eq!((scene.api.connections(), scene.routes().len()), (0, 2));
}

#[test]
fn the_identity_token_itself_serves_its_one_audience() {
    let scene = Scene::new("kind = 'oidc'\naudience = 'api.test'", |_, _| reply(500, ""));
    scene.works_and_leaks_nothing(&format!("{GET}; {GET}")).says("welcome");
    assert_eq!((scene.machine.records("mint").len(), scene.service.connections()), (1, 0));
    scene.set_credential("kind = 'oidc'\naudience = 'other.test'");
    scene.run(GET).fails("[401]");
}

#[test]
fn a_token_with_more_scope_than_was_asked_for_is_not_used() {
    let scene = Scene::new(&format!("{EXCHANGE}\nscope = 'read'"), |_, books| {
        answer(200, json!({"access_token": books.issue(), "scope": "read admin"}))
    });
    scene.run(GET).fails("granted `admin`");
    assert_eq!(scene.api.connections(), 0);
    scene.set_credential(&format!("{EXCHANGE}\nscope = ['read', 'admin']"));
    scene.run(GET).succeeds();
}

#[test]
fn a_reason_in_plain_text_or_under_a_good_status_is_passed_on() {
    let plain = Scene::new(EXCHANGE, |_, _| reply(403, "this client is\nsuspended"));
    plain.run(GET).fails("403: this client is suspended");
    Scene::new(EXCHANGE, |_, _| answer(200, json!({"error": "bad_client"}))).run(GET).fails("200: bad_client");
}
