//! The team's issuer, as a cloud sees it.

use jsonwebtoken::jwk::JwkSet;
use serde_json::{Value, json};

use crate::minio::Minio;
use crate::support::{Machine, wait_until};
use crate::team::Team;

fn key_ids(team: &Team) -> Vec<String> {
    let set: JwkSet = serde_json::from_value(team.stranger().get("/.well-known/jwks.json").json()).unwrap();
    set.keys.into_iter().map(|key| key.common.key_id.unwrap()).collect()
}

/// The id of its key, and its claims.
fn token(team: &Team, wanted: Value) -> (String, Value) {
    let reply = team.workload("shop:job").call("POST /api/v1/projects/shop/tokens", wanted).is(200).json();
    let token = jsonwebtoken::dangerous::insecure_decode::<Value>(reply["token"].as_str().unwrap()).unwrap();
    (token.header.kid.unwrap(), token.claims)
}

#[test]
fn minio_accepts_its_tokens_across_a_rotation() {
    let team = Team::start();
    let minio = Minio::trusting(Machine::new(), &team.url);
    let machine = &minio.machine;
    machine.write("builds.toml", machine.read("builds.toml") + &team.enlist(machine) + "source = 'server'");
    let upload = |name: &str| {
        machine.inside(&["-p", "builds.toml"], &format!("echo a | aws s3 cp - s3://builds/agent/{name}")).succeeds()
    };
    upload("before");
    assert_eq!(
        machine.records("mint")[0]["identity"],
        json!({"issuer": team.url, "subject": "project:shop:workload:ci", "audience": "sts.amazonaws.com"})
    );
    let old = key_ids(&team);
    team.operate(&["rotate", "--drop-old"]);
    assert!(!key_ids(&team).contains(&old[0]));
    upload("after");
    assert_eq!(minio.keys(), ["agent/after", "agent/before"]);
}

#[test]
fn the_rules_set_each_claim_and_not_the_client() {
    let team = Team::start();
    let (_, claims) =
        token(&team, json!({"audience": "sts.amazonaws.com", "sub": "root", "subject": "root", "ttl": "9h"}));
    assert_eq!(claims["sub"], "project:shop:workload:ci");
    assert_eq!(claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap(), 300);
    team.workload("shop:job")
        .call("POST /api/v1/projects/shop/tokens", json!({"audience": "other"}))
        .is(403)
        .says("no rule gives");
    team.workload("bank:job")
        .call("POST /api/v1/projects/bank/tokens", json!({"audience": "sts.amazonaws.com"}))
        .is(403);
}

#[test]
fn a_new_key_is_published_before_it_signs_and_the_old_one_stays() {
    let team = Team::with("rotate_keys = '2s'", "");
    let signer = || token(&team, json!({"audience": "sts.amazonaws.com"})).0;
    let first = signer();
    wait_until("another key signs", || {
        let (published, signer) = (key_ids(&team), signer());
        assert!(published.contains(&first));
        signer != first && published.contains(&signer)
    });
}
