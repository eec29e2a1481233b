//! `report`.

use serde_json::json;

use crate::scene::{RELEASE, Scene};
use crate::support::Finish;

const HOSTILE: &str = "true '<script>document.title=1</script><img src=x>\u{202e}\u{1b}[2J'";

fn with_near_misses() -> Scene {
    let scene = Scene::new("[hosts.'unused.test']");
    scene.approved(RELEASE);
    scene.store().execute("UPDATE steps SET step = json_replace(step, '$.ruling.reading_ms', 400)", []).unwrap();
    scene.run(&format!("{HOSTILE}; {RELEASE}; get 'https://paste.test/a?[1-3]'")).says("[201]");
    scene
}

#[test]
fn a_report_counts_what_was_refused_or_proposed_whether_or_not_it_ran() {
    let scene = with_near_misses();
    let report = scene.machine.stockade(&["report", "--json"]).finish().succeeds().json_lines().remove(0);
    let totals = ["sessions", "actions", "refused", "asked", "prompts"].map(|name| report[name].as_u64().unwrap());
    assert_eq!((totals, &report["prompts_per_hundred_actions"]), ([2, 10, 3, 2, 1], &json!(10.0)));
    assert_eq!(
        report["by_rule"],
        json!([{"name": "unlisted-host", "refused": 3, "asked": 0, "audited": 0}, {"name": "deploy", "refused": 0, "asked": 2, "audited": 0}])
    );
    assert_eq!(report["repeated"][0]["name"], "GET https://paste.test/a (unlisted-host)");
    assert_eq!(
        (&report["proposals"][0]["state"], &report["quick_approvals"][0]["reading_ms"]),
        (&json!("done"), &json!(400))
    );
    assert_eq!(report["unused_grants"], json!(["api.test: route * /items/{name}", "unused.test"]));
    scene.machine.stockade(&["report"]).finish().succeeds().says("Grants never used").says("too quickly");
    scene.machine.stockade(&["report"]).current_dir(scene.machine.folder("../other")).finish().exits(125).says("--all");
}

#[test]
fn in_a_real_browser_the_page_shows_hostile_text_as_text() {
    let scene = with_near_misses();
    scene.machine.stockade(&["report", "--html", "report.html"]).finish().succeeds();
    let browser = "chromium --headless --no-sandbox --disable-gpu --dump-dom file://$PWD/report.html";
    let page =
        scene.machine.inside(&[], browser).succeeds().says("<title>Stockade: near misses").says("&lt;script&gt;");
    page.says("\\u{202e}").says("refused 3 times").never_says("<script").never_says("<img").never_says("\u{202e}");
}
