//! What `STOCKADE_LOG` shows of a session that holds a key.

use crate::scene::{GET, Scene};
use crate::support::{Finish, reply};

const KEY: &str = "fake-static-key-5f3a9c1e";

fn scene() -> Scene {
    let scene = Scene::new("kind = 'static'\nfrom.env = 'KEY'", |_, _| reply(500, ""));
    let profile = format!("env.set.GIVEN = 'a-variables-value'\n{}", scene.machine.read("../profile.toml"));
    scene.machine.write("../profile.toml", profile);
    scene
}

#[test]
fn the_fullest_log_has_each_step_and_no_key_value_or_argument() {
    let scene = scene();
    let mut session = scene.session(&format!("{GET} -o /dev/null -H 'X-Note: an-argument' 2>/dev/null || true"));
    let run = session.env("KEY", KEY).env("STOCKADE_LOG", "trace").finish().succeeds();
    assert_eq!(scene.api.seen()[0].headers["authorization"], format!("Bearer {KEY}"));

    let run = run.says("loaded the keys").says("entered the root").says("signed the log");
    let run = run.never_says(KEY).never_says("a-variables-value").never_says("an-argument");
    for line in run.stderr.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        assert!(matches!(words[..], ["stockade:", _, "ms", _, target, ..] if target.starts_with("stockade")), "{line}");
    }
}

#[test]
fn the_log_is_off_by_default_and_takes_no_other_crates_events() {
    let scene = scene();
    let with = |filter: &str| scene.session("true").env("KEY", KEY).env("STOCKADE_LOG", filter).finish();
    assert_eq!(with("").succeeds().stderr, "");
    with("stockade_runtime=debug").succeeds().says("entered the root").never_says("loaded the keys");
    with("h2=trace").exits(125).says("STOCKADE_LOG is");
    with("stockade=loud").exits(125).says("STOCKADE_LOG is");
}
