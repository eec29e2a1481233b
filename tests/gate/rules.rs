//! Verdicts beyond the list of hosts: deploys, production, and the user's own rules.

use crate::site::{Site, TUNNEL, WRITE, offered_lines};

const PRODUCTION: &str = "access = 'write'\nenvironment = 'production'";

fn with_rules(rules: &str) -> Site {
    let site = Site::new();
    site.machine.write("../team.cedar", rules);
    site.profile(&(site.host("api.test", WRITE) + "[policy]\nfiles = ['team.cedar']"));
    site
}

fn forbid(id: &str, marks: &str, condition: &str) -> String {
    format!(
        "@id(\"{id}\") @why(\"Because of {id}.\") {marks} forbid (principal, action, resource) when {{ {condition} }};\n"
    )
}

#[test]
fn a_deploy_needs_review_which_refuses_and_says_so() {
    let routes = "routes = [{ match = 'POST /releases', verb = 'deploy' }, { match = 'POST /**' }]";
    let site = Site::new().with(&format!("{WRITE}\n{routes}"));
    site.run("get -d x https://api.test/releases").says("[403]").says("Rule: deploy").says("needs review");
    assert_eq!(site.machine.verdicts(), ["review deploy"]);
    let requests =
        ["-d x https://api.test//releases", "-d x https://api.test/Releases/", "-d x https://api.test/notes"];
    assert_eq!(site.codes(&requests), "403 403 200");
    assert_eq!(site.requests(), ["POST /notes"]);
}

#[test]
fn production_takes_a_write_only_if_its_route_is_reversible() {
    let (site, script) = (Site::new().with(PRODUCTION), "get -d x https://api.test/flags");
    assert_eq!(site.codes(&["https://api.test/flags"]), "200");
    let refusal = site.run(script).says("[403]").says("Rule: irreversible-in-production");
    let site = site.with(&format!("{PRODUCTION}\nroutes = [{}]", offered_lines(&refusal.stdout)));
    site.run(script).says("hello [200]");
    assert_eq!(site.requests(), ["GET /flags", "POST /flags"]);
}

#[test]
fn a_tunnel_is_refused_in_production() {
    let site = Site::new().with(&format!("{TUNNEL}\nenvironment = 'production'"));
    site.run("get https://api.test/").fails("irreversible-in-production");
    assert_eq!(site.server.connections(), 0);
    assert_eq!(site.with(&format!("{TUNNEL}\nenvironment = 'staging'")).codes(&["https://api.test/"]), "200");
}

#[test]
fn a_users_rule_refuses_in_its_own_words_however_the_path_is_spelt() {
    let site = with_rules(&forbid("no-admin", "", r#"context has http && context.http.path like "/admin*""#));
    site.run("get https://api.test/admin").says("Rule: no-admin").says("Because of no-admin.").says("team.cedar");
    let requests =
        ["https://api.test//admin", "https://api.test/%61dmin", "https://API.test./admin", "https://api.test/"];
    assert_eq!(site.codes(&requests), "403 403 403 200");
    assert_eq!(site.requests(), ["GET /"]);
}

#[test]
fn deny_beats_review_and_review_beats_allow() {
    let asks = forbid("ask", "@review", r#"context has network && action != Action::"read""#);
    let site = with_rules(&(asks + &forbid("keep", "", r#"action == Action::"delete""#)));
    assert_eq!(
        site.codes(&["-X DELETE https://api.test/", "-d x https://api.test/", "https://api.test/"]),
        "403 403 200"
    );
    assert_eq!(site.machine.verdicts(), ["deny keep", "review ask", "allow granted-host"]);
}

#[test]
fn a_rule_that_fails_to_evaluate_denies() {
    let site = with_rules(&forbid("overflows", "", "context has network && resource.tier + 9223372036854775807 < 0"));
    site.run("get -d x https://api.test/; get https://api.test/").says("could not decide").says("hello [200]");
    assert_eq!(site.machine.verdicts(), ["deny overflows", "allow granted-host"]);
    assert_eq!(site.requests(), ["GET /"]);
}

#[test]
fn a_users_permit_opens_no_host() {
    let site = with_rules(r#"@id("all") @why("Anything goes.") permit (principal, action, resource);"#);
    assert_eq!(site.codes(&["https://other.test/", "https://api.test/"]), "403 200");
}
