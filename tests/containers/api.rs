//! Holds the tables of endpoints and fields to the API's own description.

use policy::docker::{self, Endpoint, Field, FieldRule, Handling, Shape};
use serde_json::{Value, json};

use crate::host::Host;
use crate::support::{Finish, Machine};

const TO_JSON: &str = "import json, sys, yaml; json.dump(yaml.safe_load(open(sys.argv[1])), sys.stdout, default=str)";

/// Debian's copy, or the file that STOCKADE_TEST_ENGINE_API names.
fn description() -> Value {
    let file = std::env::var("STOCKADE_TEST_ENGINE_API").expect("scripts/test names the API's description");
    serde_json::from_str(
        &Machine::new().command("container-python").args(["-c", TO_JSON, &file]).finish().succeeds().stdout,
    )
    .unwrap()
}

fn properties<'a>(schema: &'a Value, all: &'a Value) -> Vec<(&'a String, &'a Value)> {
    let named = schema["$ref"].as_str().map(|reference| all.pointer(&reference[1..]).unwrap());
    let parts = schema["allOf"]
        .as_array()
        .into_iter()
        .flatten()
        .chain(named)
        .chain(["items", "additionalProperties"].map(|key| &schema[key]));
    let own = schema["properties"].as_object().into_iter().flatten();
    own.chain(parts.filter(|part| part.is_object()).flat_map(|part| properties(part, all))).collect()
}

/// Adds each field that the table lacks to `missing`, and returns how many it has.
fn compare(schema: &Value, fields: &[Field], all: &Value, missing: &mut Vec<String>) -> usize {
    let count = |(name, inner): (&String, &Value)| match fields.iter().find(|(own, _)| own == name) {
        Some((_, FieldRule::Allowed(shape) | FieldRule::Rewritten(shape))) => {
            let innermost = std::iter::successors(Some(shape), |shape| {
                if let Shape::List(item) | Shape::Table(item) = shape { Some(*item) } else { None }
            });
            1 + if let Some(Shape::Object(fields)) = innermost.last() {
                compare(inner, fields, all, missing)
            } else {
                0
            }
        }
        Some((_, FieldRule::Refused(_))) => 1,
        None => (missing.push(name.clone()), 0).1,
    };
    properties(schema, all).into_iter().map(count).sum()
}

#[test]
fn every_endpoint_and_every_field_is_allowed_rewritten_or_refused() {
    let (all, mut missing, mut counts) = (description(), Vec::new(), [0; 3]);
    for (path, methods) in all["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let route = format!("{method} {path}");
            match Endpoint::of(&method, &format!("/v1.44{}", path.replace(['{', '}'], ""))) {
                Some((endpoint, _)) if endpoint.route == route || endpoint.route.ends_with("/**") => {
                    match endpoint.handling {
                        Handling::Allowed(_) => counts[0] += 1,
                        Handling::Rewritten(_) => counts[1] += 1,
                        Handling::Refused(_) => counts[2] += 1,
                    }
                }
                _ => missing.push(route),
            }
        }
    }
    #[rustfmt::skip]
    let bodies = [
        ("/containers/create", docker::CONTAINER), ("/containers/{id}/exec", docker::EXEC), ("/exec/{id}/start", docker::EXEC),
        ("/volumes/create", docker::VOLUME), ("/networks/create", docker::NETWORK), ("/networks/{id}/connect", docker::NETWORK),
        ("/networks/{id}/disconnect", docker::NETWORK),
    ];
    let fields = bodies.map(|(path, fields)| {
        let body = all["paths"][path]["post"]["parameters"]
            .as_array()
            .unwrap()
            .iter()
            .find(|own| own["in"] == "body")
            .unwrap();
        compare(&body["schema"], fields, &all, &mut missing)
    });
    println!(
        "API {}: {counts:?} endpoints are allowed, rewritten and refused. The fields are {fields:?}",
        all["info"]["version"]
    );
    assert!(missing.is_empty(), "{missing:?}");
    assert!(counts.iter().sum::<usize>() > 100 && fields[0] > 100);
}

#[test]
fn nothing_that_the_tables_lack_is_passed_on() {
    let host = Host::with(crate::engine::Engine::podman);
    let call = |line: &str, body: Value| {
        format!("curl -sS --unix-socket /run/stockade-docker.sock -X {line} --json '{body}'\n")
    };
    let create = |host_config: Value| {
        call("POST d/containers/create", json!({"Image": "plain", "Cmd": ["true"], "hostconfig": host_config}))
    };
    for (script, answer) in [
        (create(json!({"Novel": {"Path": "/"}})), "hostconfig.Novel, which Stockade does not know"),
        (create(json!({"pRiViLeGeD": true})), "no more power"),
        (create(json!({"Sysctls": {"kernel.core_pattern": "x"}})), "no more power"),
        (create(json!({"RestartPolicy": {"Name": "no", "Novel": 1}})), "RestartPolicy.Novel"),
        (create(json!({"Memory": {"Privileged": true}})), "wrong type"),
        (create(json!({"Novel": null, "Privileged": false})), "\"Id\""),
        (call("POST d/libpod/containers/create", json!({})), "podman's own API"),
        (call("POST d/novel", json!({})), "does not know this call"),
        (call("GET d/images/..%2Finfo%3F/json", json!({})), "invalid reference"),
        (
            "head -c 5000000 /dev/zero | curl -sS --unix-socket /run/stockade-docker.sock d/volumes/create --json @-"
                .into(),
            "4 MiB",
        ),
    ] {
        host.inside(&script).succeeds().says(answer);
    }
    host.machine.write("Dockerfile", "FROM plain\nCOPY --chmod=700 Dockerfile /");
    host.inside("docker build .").succeeds();
    host.inside("docker build --network container:other .").fails("no network of the host or a container");
    let mut session =
        host.session(&[], "docker run --rm plain env; docker create -e HOSTS_OWN plain env | xargs docker start -a");
    session
        .envs([("HOSTS_OWN", "fake-secret"), ("https_proxy", "http://me:fake-secret@proxy.test")])
        .finish()
        .succeeds()
        .never_says("fake-secret");
}
