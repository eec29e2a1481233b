//! Routes and rules that test a path's parameters, the query and the body.

use crate::scene::Scene;
use crate::support::Finish;

fn codes(scene: &Scene, requests: &[&str]) -> String {
    let script: String =
        requests.iter().map(|request| format!("get -o /dev/null -w '%{{http_code}} ' {request}\n")).collect();
    scene.run(&script).succeeds().stdout.trim().into()
}

#[test]
fn a_valid_call_for_the_wrong_tenant_or_record_is_refused() {
    let scene = Scene::new("");
    let route = "{ match = 'POST /t/{tenant}/refunds', params.tenant = ['acme'], query.mode = 'test', body = { 'order.id' = 7 } },";
    scene.edit_profile("routes = [", &format!("routes = [{route}"));
    let good = r#"--json '{"order":{"id":7}}' 'https://api.test/t/acme/refunds?mode=test'"#;
    let bad = [
        ("acme", "other"),
        ("=test", "=live"),
        ("=test", "=test&mode=live"),
        ("=test", "=test&MODE=live"),
        (":7", ":8"),
        (":7", r#":8,"id":7"#),
        (":7", r#":7,"\u0069d":8"#),
        ("}}", r#"},"Order":{"id":8}}"#),
    ];
    let bad = bad.map(|(old, new)| good.replace(old, new));
    assert_eq!(codes(&scene, &bad.each_ref().map(String::as_str)), ["403"; 8].join(" "));
    assert_eq!(
        codes(&scene, &[&good.replace("}}", "}"), &format!("-H 'Content-Encoding: gzip' {good}"), good]),
        "400 400 201"
    );
    assert_eq!(scene.effects(), 1);
}

#[test]
fn a_rule_reads_a_body_only_where_it_needs_one() {
    let scene = Scene::new("[policy]\nfiles = ['team.cedar']");
    scene.edit_profile("routes = [", "routes = [{ match = 'POST /t/{tenant}/**' },");
    scene.machine.write(
        "../team.cedar",
        r#"@id("large-refund") @why("Over 100.") @review forbid (principal, action, resource)
        when { context has http && context.http.path like "*/refunds" }
        unless { context has http && context.http.body_numbers.hasTag("amount") && context.http.body_numbers.getTag("amount") <= 100 };
        @id("own-tenant") @why("Only ours.") forbid (principal, action, resource)
        when { context has http && context.http.params.hasTag("tenant") && context.http.params.getTag("tenant") != "acme" };"#,
    );
    let refund = |tenant, amount| format!(r#"--json '{{"amount":{amount}}}' https://api.test/t/{tenant}/refunds"#);
    scene.machine.write("large", vec![b'x'; 2 << 20]);
    let requests = [
        refund("acme", "100"),
        refund("acme", "100.5"),
        refund("other", "1"),
        "-T large -X POST https://api.test/t/acme/files".into(),
    ];
    assert_eq!(codes(&scene, &requests.each_ref().map(String::as_str)), "201 403 403 201");
    assert_eq!(scene.machine.verdicts()[1..3], ["review large-refund", "deny own-tenant"]);

    let explain = ["explain", "-p", "../profile.toml", "--url", "POST https://api.test/t/acme/refunds", "--data"];
    scene.machine.stockade(&explain).arg(r#"{"amount": 5}"#).finish().succeeds();
    scene.machine.stockade(&explain).arg(r#"{"amount": 500}"#).finish().exits(1).says("It needs the approval of");
}
