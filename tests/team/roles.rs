//! Every route of the description, against every kind of caller.

use serde_json::{Value, json};

use crate::client::Client;
use crate::support::Finish;
use crate::team::{PLATFORM_KEY, Team, logs};

/// `job` sent the proposal and the log, and `peer` is another job of its project. `banker` and `bank` are another project's.
/// The last line logs the browsers out.
const TABLE: &str = "
route                                                   nobody job peer bank member lead banker admin
GET /healthz                                            200 200 200 200 200 200 200 200
GET /metrics                                            200 200 200 200 200 200 200 200
GET /api/v1/openapi.json                                200 200 200 200 200 200 200 200
GET /.well-known/openid-configuration                   200 200 200 200 200 200 200 200
GET /.well-known/jwks.json                              200 200 200 200 200 200 200 200
GET /.well-known/authzen-configuration                  200 200 200 200 200 200 200 200
GET /static/{name}                                      200 200 200 200 200 200 200 200
GET /login                                              200 200 200 200 200 200 200 200
GET /login/callback                                     403 403 403 403 403 403 403 403
GET /login/link                                         200 200 200 200 200 200 200 200
POST /login/link                                        403 403 403 403 403 403 403 403
POST /api/v1/login                                      200 200 200 200 200 200 200 200
GET /api/v1/login                                       401 200 200 200 200 200 200 200
POST /access/v1/evaluation                              401 200 200 404 200 200 404 200
POST /access/v1/evaluations                             401 200 200 404 200 200 404 200
POST /api/v1/attempts                                   401 200 200 404 200 200 404 200
GET /api/v1/proposals                                   401 200 200 200 200 200 200 200
POST /api/v1/proposals                                  401 200 200 404 200 200 404 200
GET /api/v1/proposals/{id}                              401 200 404 404 200 200 404 200
GET /api/v1/proposals/{id}/payload                      401 200 404 404 200 200 404 200
GET /api/v1/proposals/{id}/precedents                   401 200 404 404 200 200 404 200
POST /api/v1/proposals/{id}/steps                       401 200 404 404 403 200 404 403
POST /api/v1/proposals/{id}/decisions                   401 403 404 404 403 200 404 403
GET /api/v1/projects/{project}/rules                    401 200 200 404 200 200 404 200
POST /api/v1/projects/{project}/tokens                  401 200 200 404 403 200 404 403
GET /api/v1/projects/{project}/report                   401 403 403 404 200 200 404 200
GET /api/v1/projects/{project}/records                  401 403 403 404 200 200 404 200
GET /api/v1/projects/{project}/sessions                 401 200 200 404 200 200 404 200
POST /api/v1/projects/{project}/sessions/{id}/records   401 200 403 404 403 403 404 403
POST /api/v1/projects/{project}/sessions/{id}/heartbeat 401 200 403 404 403 403 404 403
GET /api/v1/projects/{project}/feed                     401 403 403 404 200 200 404 200
GET /api/v1/sessions                                    401 200 200 200 200 200 200 200
GET /api/v1/near-misses                                 401 403 403 403 200 200 200 200
POST /api/v1/orders                                     401 200 404 404 403 200 404 200
POST /orders                                            401 401 401 401 403 303 404 303
GET /records                                            303 303 303 303 200 200 200 200
GET /                                                   303 303 303 303 200 200 200 200
GET /inbox                                              303 303 303 303 200 200 200 200
GET /proposals                                          303 303 303 303 200 200 200 200
GET /proposals/{id}                                     303 303 303 303 200 200 404 200
POST /proposals/{id}                                    401 401 401 401 403 303 404 403
GET /sessions                                           303 303 303 303 200 200 200 200
GET /sessions/{id}                                      303 303 303 303 200 200 404 200
GET /report                                             303 303 303 303 200 200 200 200
GET /login/terminal                                     303 303 303 303 200 200 200 200
POST /login/terminal                                    401 401 401 401 200 200 200 200
DELETE /api/v1/login                                    401 403 403 403 200 200 200 200
POST /logout                                            401 401 401 401 200 200 200 200";

/// It is in the job's proposals and its log, and must reach nobody outside its project.
const MARK: &str = "marked-target";

#[test]
fn every_route_answers_each_role_as_the_table_says_and_as_it_is_described() {
    let team = Team::start();
    let job = team.job("0s");
    job.run(&format!("get http://{MARK}.test/")).succeeds();
    let (session, log) = logs(&job.machine).remove(0);
    let [owner, peer, bank] = ["shop:job", "shop:peer", "bank:job"].map(|subject| team.workload(subject));
    let people = [("member", "shop"), ("lead", "release"), ("banker", "bankers"), ("admin", "admins")]
        .map(|(name, group)| team.person(name, group));
    let (lead, callers) = (people[1].clone(), [&[team.stranger(), owner.clone(), peer, bank], &people[..]].concat());
    let (description, names) =
        (team.stranger().get("/api/v1/openapi.json").json(), TABLE.lines().nth(1).unwrap().split_whitespace().skip(1));
    let (shared, mut covered) = (owner.propose("shop", MARK), 0);

    for row in TABLE.lines().skip(2) {
        let words: Vec<_> = row.split_whitespace().collect();
        let (route, described) = (words[..2].join(" "), &description["paths"][words[1]][words[0].to_lowercase()]);
        covered += usize::from(described.is_object());
        for ((name, caller), status) in names.clone().zip(&callers).zip(&words[2..]) {
            let is_changed = route.starts_with("POST") && route.contains("proposals/{id}");
            let id =
                if is_changed { owner.propose("shop", &format!("{MARK}-{covered}-{name}")) } else { shared.clone() };
            let csrf = || if caller.headers.len() == 2 { caller.csrf() } else { String::new() };
            let body = match words[1].rsplit('/').next().unwrap() {
                _ if words[0] != "POST" => String::new(),
                "evaluation" | "evaluations" => crate::authzen::question("read", json!({})).to_string(),
                "attempts" => json!({"project": "shop", "call": ledger::digest(MARK.as_bytes()), "workspace": format!("/{MARK}"), "session": "s"}).to_string(),
                "proposals" => Client::submission("shop", name).to_string(),
                "steps" => json!({"nonce": "1", "from": "pending", "to": "stale"}).to_string(),
                "decisions" => lead.verdict(&id, true).to_string(),
                "tokens" => json!({"audience": "sts.amazonaws.com"}).to_string(),
                "records" => log.clone(),
                "heartbeat" => "{}".into(),
                "orders" if words[1] == "/orders" => format!("{}&action=pause&session={session}", csrf()),
                "orders" => json!({"action": "pause", "session": session}).to_string(),
                "{id}" => format!("{}&choice=approve&nonce=1&shown=0&digest={}", csrf(), lead.proposal(&id)["digest"].as_str().unwrap()),
                "terminal" => format!("{}&code={}", csrf(), caller.call("POST /api/v1/login", "").json()["code"].as_str().unwrap()),
                _ => csrf(),
            };
            let request = route.replace("sessions/{id}", &format!("sessions/{session}")).replace("{id}", &id);
            let answer = caller.call(&request.replace("{project}", "shop").replace("{name}", "site.css"), &body);
            assert_eq!(answer.status.to_string(), *status, "{route} for {name}: {answer:#?}");
            let is_outsider = ["nobody", "peer", "bank", "banker"].contains(&name);
            let leaks = [MARK, &shared, &session].iter().any(|secret| {
                answer.body.contains(secret)
                    && !request.contains(secret)
                    && !(route.ends_with("orders") && body.contains(secret))
            });
            assert!(!(is_outsider && leaks), "{route} for {name}: {answer:#?}");
            let schema = &described["responses"]["200"]["content"]["application/json"]["schema"];
            if answer.status == 200 && schema.is_object() {
                assert!(fits(&answer.json(), schema, &description), "{route} is not as described: {answer:#?}");
            }
            if is_changed {
                assert_eq!(
                    lead.proposal(&id)["state"] != "pending",
                    ["200", "303"].contains(status),
                    "{route} for {name}"
                );
            }
        }
    }
    assert_eq!(
        covered,
        description["paths"]
            .as_object()
            .unwrap()
            .values()
            .map(|methods| methods.as_object().unwrap().len())
            .sum::<usize>()
    );
    lead.call("GET /api/v1/login", "").is(401);
    lead.call("GET /", "").is(303);
}

/// For the few keywords that the description uses.
fn fits(value: &Value, schema: &Value, description: &Value) -> bool {
    let each = |keyword: &str| {
        schema[keyword].as_array().cloned().unwrap_or_else(|| Vec::from_iter(schema.get(keyword).cloned()))
    };
    if let Some(name) = schema["$ref"].as_str() {
        return fits(value, description.pointer(&name[1..]).unwrap(), description);
    }
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let any = |keyword, holds: &dyn Fn(&Value) -> bool| each(keyword).is_empty() || each(keyword).iter().any(holds);
    let mut properties = schema["properties"].as_object().into_iter().flatten();
    any("type", &|wanted| wanted == kind)
        && any("enum", &|wanted| wanted == value)
        && any("oneOf", &|wanted| fits(value, wanted, description))
        && each("required").iter().all(|name| value.get(name.as_str().unwrap()).is_some())
        && properties.all(|(name, wanted)| value.get(name).is_none_or(|inner| fits(inner, wanted, description)))
        && value.as_array().into_iter().flatten().all(|item| fits(item, &schema["items"], description))
}

#[test]
fn only_a_sound_token_of_a_named_workload_is_let_in() {
    let team = Team::start();
    let signed = |name: &str, value: Value| {
        let mut claims = team.claims("shop:job");
        claims[name] = value;
        PLATFORM_KEY.sign(&claims).unwrap()
    };
    let (good, foreign) =
        (signed("more", json!(1)), ledger::TokenKey::from_pem(&ledger::TokenKey::generate().unwrap()).unwrap());
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", good.split('.').nth(1).unwrap());
    let shared_secret =
        jsonwebtoken::EncodingKey::from_secret(json!(PLATFORM_KEY.public).to_string().as_bytes()).unwrap();
    for (token, cause) in [
        (signed("aud", json!("sts.amazonaws.com")), "another audience"),
        (signed("exp", json!(1)), "expired"),
        (signed("exp", Value::Null), "exp"),
        (signed("sub", json!("shopping:job")), "no workload"),
        (signed("iss", json!("https://other.test")), "no workload"),
        (foreign.sign(&team.claims("shop:job")).unwrap(), "does not publish its key"),
        (jsonwebtoken::encode(&Default::default(), &team.claims("shop:job"), &shared_secret).unwrap(), "refused"),
        (unsigned, "no workload"),
        ("stockade_0000".into(), "has ended"),
    ] {
        team.bearing(&token).call("GET /api/v1/proposals", "").is(401).says(cause);
    }
    team.bearing(&good).get("/api/v1/proposals");
}

#[test]
fn an_issuer_s_keys_are_fetched_and_follow_its_rotation() {
    let platform = crate::support::Machine::new();
    let site = crate::support::publish_identity(&platform);
    let team =
        Team::with("", &format!("workloads.laptop = {{ issuer = 'http://{}', claims.sub = 'user:*' }}", site.address));
    let caller =
        || team.bearing(platform.stockade(&["identity", "token", "--audience", &team.url]).finish().stdout.trim());
    caller().get("/api/v1/login").says("the workload laptop");
    platform.stockade(&["identity", "rotate"]).finish().succeeds();
    caller().call("GET /api/v1/login", "").is(401);
    platform.stockade(&["identity", "export", "../site"]).finish().succeeds();
    crate::support::wait_until("the new key is known", || caller().call("GET /api/v1/login", "").status == 200);
}

#[test]
fn a_form_needs_its_own_token_and_a_cookie_changes_nothing_through_the_api() {
    let team = Team::start();
    let (id, lead, other) =
        (team.workload("shop:job").propose("shop", "a"), team.browser("lead", "release"), team.browser("dev", "shop"));
    let (route, verdict) = (format!("POST /proposals/{id}"), lead.verdict(&id, true));
    let form = format!("choice=approve&nonce=1&shown=0&digest={}", verdict["digest"].as_str().unwrap());
    lead.call(&route, &form).is(403);
    lead.call(&route, format!("{form}&{}", other.csrf())).is(403);
    lead.with("Sec-Fetch-Site: same-site").call(&route, format!("{form}&{}", lead.csrf())).is(403);
    lead.call(&format!("POST /api/v1/proposals/{id}/decisions"), verdict).is(401);
    assert_eq!(lead.proposal(&id)["state"], "pending");
    for _twice in 0..2 {
        lead.call(&route, format!("{form}&{}", lead.csrf())).is(303).says("default-src 'none'");
    }
    assert_eq!(lead.proposal(&id)["steps"].as_array().unwrap().len(), 2);
    assert_eq!(team.operate(&["revoke", "lead"]), "Ended 1 login of lead.");
    lead.call("GET /", "").is(303);
}
