//! `profile diff` names what a change newly allows, and misses nothing that `explain` would allow.
//!
//! `STOCKADE_SEEDS=FIRST..END` runs other seeds.

use fastrand::Rng;
use serde_json::Value;

use crate::support::{Finish, Machine, Run};

fn diff(machine: &Machine, old: &str, new: &str) -> Run {
    machine.write("old.toml", old);
    machine.write("new.toml", new);
    machine.stockade(&["profile", "diff", "old.toml", "new.toml"]).finish()
}

const API: &str = "[hosts.'api.test']\n";
const READS: &str = "[hosts.'api.test']\naccess = 'write'\nroutes = [{ match = 'GET /v1/**' }]";

#[test]
fn each_widening_is_named_with_an_example_and_its_reverse_widens_nothing() {
    let machine = Machine::new();
    machine.folder("../data");
    let routed =
        READS.replace("}]", "}, { match = 'POST /v1/{team}/notes', params.team = 'acme', body.kind = 'draft' }]");
    for (old, new, what, example) in [
        ("", API, "read from api.test", "GET https://api.test/example: allow instead of deny"),
        (API, "[hosts.'*.test']", "read from *.test", "GET https://any-host.test/example: allow"),
        (API, "hosts.'api.test'.access = 'write'", "write to api.test", "POST https://api.test/example: allow"),
        (
            READS,
            &routed,
            "send POST /v1/{team}/notes to api.test",
            "POST https://api.test/v1/acme/notes with `kind=draft`",
        ),
        (
            "",
            "hosts.'db.test:5432' = { protocol = 'postgres', environment = 'test' }",
            "use PostgreSQL on db.test:5432",
            "`SELECT 1`",
        ),
        ("", "files.read = ['~/data']", "home/data", "cat /"),
        ("files.read = ['~/data']", "files.write = ['~/data']", "write /", "touch /"),
        ("", "files.secret = ['!.env']", "read the masked files .env", "cat .env"),
        ("", "env.pass = ['AWS_*']", "read the host's variable AWS_*", "echo $AWS_x"),
        ("", "policy.audit = true", "run in audit mode", "git push --force"),
        ("limits.time = '1h'", "limits.time = '2h'", "a higher limit for `time`", "2h"),
        ("hosts.'api.test'.budget.requests = 5", API, "use more than 5 requests", "GET https://api.test/"),
        ("commands = [{ match = 'kubectl', verdict = 'deny' }]", "", "run `kubectl`, which was denied", "kubectl"),
        ("ceiling.hosts = ['a.test']", "ceiling.hosts = ['*.test']", "be granted the host *.test", "*.test"),
    ] {
        diff(&machine, old, new).exits(1).says("new.toml widens old.toml").says(what).says(example);
        diff(&machine, new, old).succeeds().says("allows nothing that").says("A session can no longer").says(what);
    }
}

#[test]
fn the_same_meaning_in_other_words_is_no_change() {
    let machine = Machine::new();
    machine.write("base.toml", API);
    let narrower = READS.replace("}]", "}, { match = 'GET /v1/items/*' }]");
    for (old, new) in [
        (API, "extends = ['base.toml']"),
        ("[hosts.'*.test']", "[hosts.'*.test']\n[hosts.'API.test']"),
        (READS, &narrower),
        ("files.read = ['~/data']", "files.read = ['../data/inner', '../data']"),
    ] {
        diff(&machine, old, new).succeeds().never_says("no longer");
    }
    machine.stockade(&["profile", "diff", "default,base.toml", "base.toml"]).finish().succeeds();
    diff(&machine, "", "hosts = 7").exits(125).says("new.toml:1");
}

#[test]
fn a_restriction_that_lifts_another_may_widen() {
    let machine = Machine::new();
    diff(&machine, "files.sealed = ['a.sh']", "files = { sealed = ['a.sh'], guarded = ['*.sh'] }")
        .exits(1)
        .says("may widen")
        .says("a sealed file");
    diff(&machine, "", "files.guarded = ['*.sql']").succeeds();
    let asks = "review.ask = ['unlisted-host']\n";
    diff(&machine, &format!("{asks}{READS}"), asks).exits(1).says("get past the entry for api.test");
    diff(&machine, READS, "").succeeds();
    let ceiling = "\n[ceiling]\nhosts = ['api.test=write']";
    diff(&machine, &format!("{READS}{ceiling}"), ceiling).exits(1).says("without the managed profile's routes");
}

#[test]
fn a_change_of_cedar_rules_may_widen_unless_it_is_proved_to_narrow() {
    let machine = Machine::new();
    let compare = |old: &str, new: &str| {
        machine.write("old.cedar", old);
        machine.write("new.cedar", new);
        machine.stockade(&["profile", "diff", "old.cedar", "new.cedar", "--json"]).finish()
    };
    let rule = |marks: &str, when: &str| {
        format!("@id(\"r\") @why(\"No.\") {marks} forbid (principal, action, resource) when {{ {when} }};")
    };
    let (one, both) = ("resource.tier > 1", "resource.tier > 1 && resource.environment == \"production\"");
    for (old, new) in [
        (rule("", one), String::new()),
        (rule("", one), rule("", both)),
        (rule("", one), rule("@review", one)),
        (rule("", one), rule("@audit", one)),
    ] {
        let said = compare(&old, &new).exits(1).json_lines().remove(0);
        assert_eq!((&said["widens"], &said["widenings"][0]["certain"]), (&true.into(), &false.into()));
        compare(&new, &old).succeeds();
    }
    compare(&rule("", one), &rule("", "resource.tier >= 2")).exits(1).says("the rule `r`");

    // The entry is narrower, and the rule that held it back no longer matches.
    machine.write("rule.cedar", rule("", "context has network && context.network.access == \"write\""));
    let with = |access| format!("policy.files = ['rule.cedar']\nhosts.'api.test'.access = '{access}'");
    diff(&machine, &with("write"), &with("read")).exits(1).says("may widen").says("pass the rule `r`");
}

const NAMES: &[&str] = &["'*'", "'*.test'", "'a.test'", "'*.a.test'", "'b.a.test'", "'a.test:8443'"];
const ROUTES: &[&str] = &[
    "match = 'GET /**'",
    "match = '* /v1/**'",
    "match = 'POST /v1/*'",
    "match = 'POST /v1/{id}', params.id = 'x'",
    "match = '* /v1/x', verb = 'deploy'",
    "match = 'POST /v1/*', verb = 'read'",
    "match = 'DELETE /**', reversible = true",
    "match = '* /v1/x*', kind = 'secret'",
    "match = 'GET /v2', query.all = '1'",
    "match = 'DELETE /v1/*', kind = 'data'",
];
const CONDITIONS: &[&str] = &[
    "action == Action::\"write\"",
    "context has http && context.http.path like \"/v1/*\"",
    "context has network && context.network.access == \"write\"",
    "resource.environment == \"staging\"",
    "context has network && context.network.host == \"a.test\"",
];

/// One choice for each part, so that a change of one is a small one.
fn policy_of(choices: &[u64]) -> (String, String) {
    let mut choices = choices.iter().map(|seed| Rng::with_seed(*seed));
    let mut pick = |all: &[&'static str], absent: u8| {
        let mut random = choices.next().unwrap();
        (random.u8(..4) >= absent).then(|| random.choice(all).copied()).flatten()
    };
    let mut profile = String::new();
    profile.extend(pick(&["review.ask = ['no-route']\n", "review.ask = ['unlisted-host', 'read-only-host']\n"], 3));
    profile
        .extend(pick(&["files.secret = ['!.env']\n", "files.secret = ['notes']\n", "files.guarded = ['notes']\n"], 2));
    profile.extend(pick(&["files.read = ['~/data']\n", "files.write = ['~/data/a']\n", "files.read = ['src']\n"], 2));
    profile.extend(pick(
        &[
            "commands = [{ match = 'true', verdict = 'deny' }]\n",
            "commands = [{ match = 'true x', verdict = 'review' }]\n",
        ],
        2,
    ));
    for name in NAMES {
        let (is_listed, access) = (pick(&[""], 2).is_some(), pick(&["access = 'write'\n"], 1));
        let environment =
            pick(&["environment = 'test'\n", "environment = 'staging'\n", "environment = 'production'\n"], 2);
        let routes = Vec::from_iter((0..3).filter_map(|_| pick(ROUTES, 2)).map(|route| format!("{{ {route} }}")));
        if is_listed {
            profile += &format!("[hosts.{name}]\n");
        }
        if is_listed && *name != "'*'" {
            profile.extend(access.into_iter().chain(environment));
            profile.extend(
                (access.is_some() && !routes.is_empty()).then(|| format!("routes = [{}]\n", routes.join(", "))),
            );
        }
    }
    let (when, also, mark) = (pick(CONDITIONS, 2), pick(CONDITIONS, 2), pick(&["@review", "@audit"], 2));
    let rule = when.map(|when| {
        let (also, mark) = (also.unwrap_or("true"), mark.unwrap_or_default());
        format!("@id(\"r\") @why(\"No.\") {mark} forbid (principal, action, resource) when {{ context has network && {when} }} when {{ {also} }};")
    });
    (profile, rule.unwrap_or_default())
}

/// Each as a key of a test, and its value.
fn probes() -> Vec<(&'static str, String)> {
    let mut all = Vec::new();
    for host in ["a.test", "b.a.test", "c.a.test", "z.test", "a.test:8443", "other.example"] {
        for request in [
            "GET /",
            "GET /v1/x",
            "GET /v2?all=1",
            "POST /v1/x",
            "POST /v1/y",
            "PUT /v1/xy",
            "DELETE /v1/x",
            "DELETE /v3",
        ] {
            all.push(("url", request.replacen(' ', &format!(" https://{host}"), 1)));
        }
    }
    for path in [".env", "notes", "src/a", "~/data/a/b", "~/data/c"] {
        all.extend([("read", path.into()), ("write", path.into())]);
    }
    all.extend(["true", "true x"].map(|line| ("command", line.into())));
    all
}

/// For each probe: 0 to allow, 1 to review, and 2 to deny.
fn verdicts(machine: &Machine, name: &str, choices: &[u64]) -> Vec<usize> {
    let (profile, rules) = policy_of(choices);
    machine.write(format!("{name}.cedar"), rules);
    machine.write(format!("{name}.toml"), format!("policy.files = ['{name}.cedar']\n{profile}"));
    let tests: String =
        probes().iter().map(|(key, value)| format!("[[test]]\n{key} = {value:?}\nverdict = 'allow'\n")).collect();
    machine.write("tests.toml", format!("profiles = ['{name}.toml']\n{tests}"));
    let results = machine.stockade(&["policy", "test", "tests.toml", "--json"]).finish().exits(1).json_lines();
    results.iter().map(gravity).collect()
}

fn gravity(answer: &Value) -> usize {
    ["allow", "review", "deny"].iter().position(|verdict| answer["verdict"] == *verdict).unwrap()
}

#[test]
fn on_seeded_profiles_it_exits_with_0_only_if_nothing_is_judged_more_leniently() {
    let (machine, probes) = (Machine::new(), probes());
    for path in [".env", "notes", "src/a", "../data/a/b", "../data/c"] {
        machine.write(path, "A=b");
    }
    let seeds = std::env::var("STOCKADE_SEEDS").unwrap_or("0..20".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let (mut wider, mut proved_narrower) = (0, 0);
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let mut random = Rng::with_seed(seed);
        let old = Vec::from_iter((0..43).map(|_| random.u64(..)));
        let mut new = old.clone();
        while policy_of(&new) == policy_of(&old) {
            new[random.usize(..old.len())] = random.u64(..);
        }
        let (before, after) = (verdicts(&machine, "old", &old), verdicts(&machine, "new", &new));
        for (from, to, before, after) in
            [("old.toml", "new.toml", &before, &after), ("new.toml", "old.toml", &after, &before)]
        {
            let lenient = (0..probes.len()).find(|at| after[*at] < before[*at]);
            let said = machine.stockade(&["profile", "diff", from, to]).finish();
            let context =
                format!("seed {seed}, {from} to {to}: {:#?} {:#?} {said:#?}", policy_of(&old), policy_of(&new));
            assert!(
                said.status == Some(1) || (said.status == Some(0) && lenient.is_none()),
                "{:?} {context}",
                lenient.map(|at| &probes[at])
            );
            wider += usize::from(lenient.is_some());
            proved_narrower += usize::from(said.status == Some(0) && before != after);

            // The verdicts above are `explain`'s own. It takes a file that is not granted for the private home's.
            let at = lenient.unwrap_or_else(|| random.usize(..probes.len()));
            let question = match &probes[at] {
                ("command", line) => {
                    [vec!["--"], line.split(' ').collect()].concat().iter().map(ToString::to_string).collect()
                }
                (key, value) => vec![format!("--{key}"), value.clone()],
            };
            let explained =
                machine.stockade(&["explain", "--json", "-p", to]).args(question).finish().json_lines().remove(0);
            assert!(gravity(&explained) == after[at] || explained["rule"] == "private-path", "{explained} {context}");
        }
    }
    println!("{wider} changes widened, and {proved_narrower} were proved to narrow.");
    assert!(wider > 0 && proved_narrower > 0);
}
