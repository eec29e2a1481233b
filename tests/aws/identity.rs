//! `stockade identity`, checked as a relying party would.

use std::os::unix::fs::PermissionsExt;

use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::Value;

use crate::support::{Finish, Machine, Run, TestCa};
use crate::{PROFILE, mock, write_profile};

const ISSUER: &str = "https://issuer.test";
const AWS: &str = "sts.amazonaws.com";

pub fn export(machine: &Machine) -> JwkSet {
    identity(machine, &["export", "../site"]).succeeds();
    serde_json::from_str(&machine.read("../site/.well-known/jwks.json")).unwrap()
}

/// The claims, if the token is good.
pub fn verified(token: &str, keys: &JwkSet, audience: &str) -> Option<Value> {
    let key = keys.find(&jsonwebtoken::decode_header(token).unwrap().kid.unwrap())?;
    let mut validation = Validation::new(Algorithm::RS256);
    validation.set_issuer(&[ISSUER]);
    validation.set_audience(&[audience]);
    Some(jsonwebtoken::decode(token, &DecodingKey::from_jwk(key).unwrap(), &validation).ok()?.claims)
}

fn identity(machine: &Machine, arguments: &[&str]) -> Run {
    machine.stockade(&[&["identity"], arguments].concat()).finish()
}

fn with_identity() -> Machine {
    let machine = Machine::new();
    identity(&machine, &["init", "--issuer", ISSUER]).succeeds();
    machine
}

fn token(machine: &Machine, flags: &[&str]) -> String {
    identity(machine, &[&["token"], flags].concat()).succeeds().stdout.trim().to_owned()
}

#[test]
fn init_keeps_the_key_private_and_never_replaces_it() {
    let machine = with_identity();
    let holders = machine.command("grep").args(["-rl", ISSUER]).arg(&machine.state).finish().succeeds().stdout;
    assert_eq!(std::fs::metadata(holders.trim()).unwrap().permissions().mode() & 0o777, 0o600);
    let before = export(&machine);
    identity(&machine, &["init", "--issuer", ISSUER]).exits(125).says("already exists");
    assert_eq!(export(&machine), before);
}

#[test]
fn export_writes_discovery_and_only_the_public_key() {
    let machine = Machine::new();
    identity(&machine, &["init", "--issuer", "https://issuer.test/team/"]).succeeds();
    export(&machine);
    let read = |name| serde_json::from_str::<Value>(&machine.read(format!("../site/.well-known/{name}"))).unwrap();
    let discovery = read("openid-configuration");
    assert_eq!(discovery["issuer"], "https://issuer.test/team");
    assert_eq!(discovery["jwks_uri"], "https://issuer.test/team/.well-known/jwks.json");
    let mut fields: Vec<_> = read("jwks.json")["keys"][0].as_object().unwrap().keys().cloned().collect();
    fields.sort();
    assert_eq!(fields, ["alg", "e", "kid", "kty", "n", "use"]);
}

#[test]
fn the_old_key_stays_published_for_one_rotation() {
    let machine = with_identity();
    let (old_keys, old) = (export(&machine), token(&machine, &[]));
    identity(&machine, &["rotate"]).succeeds();
    let (keys, new) = (export(&machine), token(&machine, &[]));
    assert!(verified(&old, &keys, AWS).is_some() && verified(&new, &keys, AWS).is_some());
    assert_eq!(verified(&new, &old_keys, AWS), None);
    identity(&machine, &["rotate"]).succeeds();
    assert_eq!(verified(&old, &export(&machine), AWS), None);
}

#[test]
fn a_token_names_the_user_workspace_profile_and_session() {
    let machine = with_identity();
    machine.write("builds.toml", "version = 1");
    let (keys, token) = (export(&machine), token(&machine, &["-p", "builds.toml", "--audience", "cloud.test"]));
    assert_eq!(verified(&token, &keys, AWS), None);
    let claims = verified(&token, &keys, "cloud.test").unwrap();
    let (user, workspace) = (claims["user"].as_str().unwrap(), machine.workspace.to_str().unwrap());
    assert_eq!(claims["sub"], format!("user:{user}:profile:builds:workspace:{workspace}"));
    assert_eq!([&claims["profile"], &claims["workspace"]], ["builds", workspace]);
    assert!(!user.is_empty() && claims["session"].is_string());
    assert_eq!(claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap(), 300);
}

#[test]
fn no_name_can_forge_a_part_of_the_subject() {
    let machine = with_identity();
    machine.write("a:workspace:*+b.toml", "version = 1");
    let claims = verified(&token(&machine, &["-p", "a:workspace:*+b.toml"]), &export(&machine), AWS).unwrap();
    assert_eq!(claims["sub"].as_str().unwrap().split(':').nth(3), Some("a%3Aworkspace%3A%2A%2Bb"));
}

#[test]
fn an_http_issuer_is_accepted_only_on_loopback() {
    let machine = Machine::new();
    for url in ["http://issuer.test", "http://127.0.0.1.issuer.test", "http://localhost@issuer.test", "issuer.test"] {
        identity(&machine, &["init", "--issuer", url]).exits(125).says("https");
    }
    identity(&machine, &["init", "--issuer", "http://127.0.0.1:8080"]).succeeds();
}

#[test]
fn a_missing_or_damaged_identity_stops_the_start() {
    let machine = Machine::new();
    write_profile(&machine, &TestCa::new(), mock::ROLE, 1, 1);
    machine.inside(PROFILE, "touch ran").exits(125).says("builds.toml").says("stockade identity init");
    identity(&machine, &["init", "--issuer", ISSUER]).succeeds();
    machine.inside(PROFILE, "true").succeeds();

    let path = machine.command("grep").args(["-rl", "signing_key"]).arg(&machine.state).finish().succeeds().stdout;
    let stored = machine.read(path.trim());
    for damaged in [&stored[..stored.len() / 2], &stored.replace("MII", "???")] {
        machine.write(path.trim(), damaged);
        machine.inside(PROFILE, "touch ran").exits(125).says("cannot use the identity").never_says("PRIVATE KEY");
    }
    assert!(!machine.has("ran"));
}
