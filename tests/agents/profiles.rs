//! What holds for every agent's profile.

use std::collections::BTreeMap;

use crate::scene::{KEY, Scene, shown};
use crate::support::{Finish, Machine, reply};

const PROFILES: &[&str] = &["claude-code", "codex", "gemini", "aider", "opencode", "github"];

#[test]
fn each_passes_its_check_and_starts_without_a_key_alone_and_merged() {
    let machine = Machine::new();
    for names in PROFILES.chunks(1).chain([PROFILES]) {
        machine.stockade(&[&["profile", "check"], names].concat()).finish().succeeds();
        let flags: Vec<_> = names.iter().flat_map(|name| ["-p", name]).collect();
        machine.inside(&flags, "env").succeeds().never_says("placeholder");
    }
}

#[test]
fn those_that_share_a_host_or_a_credential_agree_on_it() {
    let (machine, mut first) = (Machine::new(), BTreeMap::new());
    for profile in PROFILES {
        let shown = shown(&machine, profile);
        for table in ["hosts", "credentials"] {
            for (name, entry) in shown[table].as_table().unwrap() {
                // Only Claude Code may use a Claude subscription.
                let mut entry = entry.clone();
                entry.as_table_mut().unwrap().remove("fallback");
                assert_eq!(*first.entry((table, name.clone())).or_insert(entry.clone()), entry, "{name} in {profile}");
            }
        }
    }
}

#[test]
fn a_key_reaches_the_model_and_not_the_rest_of_the_account() {
    #[rustfmt::skip]
    let providers = [
        ("claude-code", "ANTHROPIC_API_KEY", "x-api-key", "api.anthropic.com",
            "/v1/messages", "/v1/organizations/invites"),
        ("codex", "OPENAI_API_KEY", "authorization", "api.openai.com", "/v1/responses", "/v1/organization/invites"),
        ("gemini", "GEMINI_API_KEY", "x-goog-api-key", "generativelanguage.googleapis.com",
            "/v1beta/models/any:generateContent", "/v1beta/tunedModels"),
    ];
    for (profile, variable, header, host, model, other) in providers {
        let scene = Scene::new(profile, |_| async { reply(200, "") });
        let script = format!("env; curl -s -X POST -w '[%{{http_code}}]' https://{host}{model} https://{host}{other}");
        scene.session(&script).env(variable, KEY).finish().says("[200]").says("[403]").never_says(KEY);
        assert_eq!(scene.machine.verdicts(), ["allow granted-host", "deny no-route"]);
        assert!(scene.sent(model, header)[0].ends_with(KEY));
    }
}
