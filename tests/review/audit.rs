//! Audit mode records what would have been refused or asked, and lets it pass. The walls and the credentials still hold.

use crate::scene::{FUNCTIONS, KEY, RELEASE, Scene};
use crate::support::{Finish, Run, Server, reply};

fn audited(scene: &Scene, script: &str) -> Run {
    scene.machine.inside(&["-p", "../profile.toml", "--audit"], &format!("{FUNCTIONS}{script}"))
}

#[test]
fn what_would_be_refused_or_asked_passes_and_is_marked() {
    let scene = Scene::new("[review]\nwait = '0s'");
    let script = format!("{RELEASE}; get -d x https://api.test/unrouted");
    scene.run(&script).says("is pending").says("no-route");
    assert_eq!(scene.effects(), 0);

    audited(&scene, &script).succeeds().says("audit mode").never_says("[403]");
    assert_eq!(scene.effects(), 2);
    let marks = scene
        .machine
        .records("decision")
        .into_iter()
        .map(|one| format!("{} {} {}", one["rule"], one["audit"][0]["verdict"], one["audit"][0]["rule"]));
    assert_eq!(Vec::from_iter(marks), [r#""audit" "review" "deploy""#, r#""audit" "deny" "no-route""#]);
    assert_eq!(scene.machine.records("start")[0]["audit"], true);
    scene.machine.stockade(&["log"]).finish().says("audit").says("no-route");
    assert_eq!(scene.machine.stockade(&["report", "--json"]).finish().json_lines()[0]["audited"], 2);

    let replay = scene.machine.stockade(&["policy", "replay", "-p", "../profile.toml"]).finish();
    replay.exits(1).says("Was allow, audited as deny (no-route), and would be deny (no-route)").says("2 would change");
}

#[test]
fn the_walls_the_masks_and_the_binding_of_credentials_hold() {
    let other = Server::start(None, |_| async { reply(200, "") });
    let scene = Scene::new(&format!("[hosts.'other.test']\naddress = '{}'", other.address));
    scene.machine.write("server.key", "fake-masked");
    scene.machine.write("../private/notes", "fake-unlisted");
    let script = "get -d x http://other.test/; get http://api.test/items/a; cat server.key ~/private/notes || echo held
        mkdir .vscode; echo {} >.vscode/tasks.json || echo sealed; env";
    let run = audited(&scene, script).succeeds().says("credential-needs-tls").says("held").says("sealed");
    run.never_says("fake-masked").never_says("fake-unlisted").never_says(KEY);
    assert!(matches!(&other.seen()[..], [one] if one.method == "POST" && !one.headers.contains_key("authorization")));
}

#[test]
fn one_rule_can_be_audited_while_the_others_are_enforced() {
    let scene = Scene::new("[policy]\nfiles = ['own.cedar']");
    scene.edit_profile("verb = 'deploy', reversible", "reversible");
    let rule = |id: &str, mark: &str| {
        format!(
            "@id(\"{id}\") @why(\"No.\") {mark} forbid (principal, action, resource) when {{ resource.name like \"https:*/{id}\" }};"
        )
    };
    scene.machine.write("../own.cedar", rule("a", "@audit") + &rule("b", ""));
    scene.run("get https://api.test/items/a; get https://api.test/items/b").says("audit mode let 1 action pass");
    assert_eq!(scene.machine.verdicts(), ["allow audit", "deny b"]);
    let explained =
        scene.machine.stockade(&["explain", "-p", "../profile.toml", "--url", "https://api.test/items/a"]).finish();
    explained.succeeds().says("Audit: deny by a");
}
