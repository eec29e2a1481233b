//! Credentials that cannot work, or would be wider than they look, are refused by `profile check` and at the start.

use crate::support::{Finish, Machine};

const AWS: &str = "kind = 'aws'\nrole = 'arn:aws:iam::1:role/a'\nallow = [{ actions = ['s3:*'], resources = ['*'] }]";
const APP: &str =
    "kind = 'github-app'\napp = 1\nkey.command = ['true']\nrepositories = ['team/tool']\npermissions.issues = 'read'";
const GCP: &str = "kind = 'gcp'\nprovider = 'projects/1/locations/global/workloadIdentityPools/p/providers/x'";
const AZURE: &str = "kind = 'azure'\ntenant = 't'\nclient_id = 'c'\nscope = 'api://a/.default'";
const VAULT: &str = "kind = 'vault'\nendpoint = 'https://vault.test'\nrole = 'r'\npath = 'kv/a'\nfield = 'f'";
const EXCHANGE: &str = "kind = 'token-exchange'\nendpoint = 'https://sts.test'\nscope = 'a'";
const OIDC: &str = "kind = 'oidc'\naudience = 'a'";

#[test]
fn each_is_refused_with_its_cause_and_its_neighbour_is_valid() {
    let machine = Machine::new();
    let check = |credential: &str| {
        machine.write("p.toml", format!("hosts.'a.test'.credential = 'c'\n[credentials.c]\n{credential}\n"));
        machine.stockade(&["profile", "check", "p.toml"]).finish()
    };
    let bound = |host: &str| format!("{OIDC}\n[hosts.'{host}']\ncredential = 'c'");
    for valid in [AWS, APP, GCP, AZURE, VAULT, EXCHANGE, OIDC, &bound("*.team.github.io"), &bound("github.io")] {
        check(valid).succeeds();
    }
    let rule = format!("{{ bucket = 'b', roles = ['roles/r'], prefix = '{}' }},", "p".repeat(400));
    for (credential, cause) in [
        (AWS.replace("'*'", &format!("'arn:{}'", "r".repeat(2048))), "AWS takes 2048"),
        (AWS.replace("role/a", "role/"), "not the ARN of a role"),
        (AWS.replace("s3:*", "GetObject"), "a service and a name"),
        (AWS.replace("'*'", "'builds/*'"), "an ARN or *"),
        (format!("{AWS}\nlogin = 'default'\nexternal_id = 'a b'"), "refuse this id"),
        (APP.replace("issues", "content"), "Did you mean `contents`?"),
        (format!("{OIDC}\nsend = 'basic'"), "{ basic = \"USER\" }"),
        (format!("{AWS}\nttl = '13h'"), "15 minutes to 12 hours"),
        (format!("{AWS}\ntags = {{ team = 'a', Team = 'b' }}"), "only in case"),
        (format!("{AWS}\nsource_identity = 'a b'"), "refuse this name"),
        (format!("{AWS}\ntags.team = 'a'\n[identity]\nsource = 'github-actions'"), "only the `local` source"),
        (APP.replace("['team/tool']", "[]"), "would grant all"),
        (APP.replace("permissions.issues = 'read'", "permissions = {}"), "would grant all"),
        (APP.replace("permissions.issues = 'read'", ""), "`permissions` is missing"),
        (APP.replace("'team/tool'", "'team/*'"), "no URL or wildcard"),
        (APP.replace("'team/tool'", "'team/tool', 'other/tool'"), "one owner"),
        (APP.replace("issues", "pull-requests"), "pull_requests"),
        (APP.replace("key.command = ['true']", "key.file = 'absent.pem'"), "absent.pem is missing"),
        (APP.replace("key.command = ['true']", "key = 'fake-pasted'"), "never holds it"),
        (GCP.replace("projects/1", "projects/name"), "project's number"),
        (format!("{GCP}\nttl = '1h'"), "Add `service_account`"),
        (format!("{GCP}\nservice_account = 'a@b'\nttl = '13h'"), "to 12 hours"),
        (format!("{GCP}\nboundary = []"), "1 to 10 rules"),
        (format!("{GCP}\nboundary = [{}]", rule.repeat(3)), "Google takes 2048"),
        (AZURE.replace("/.default", ""), "/.default"),
        (AZURE.replace("'t'", "'t/../x'"), "not a tenant"),
        (VAULT.replace("kv/a", "/v1/kv/a"), "no /v1/"),
        (VAULT.replace("https", "http"), "plain http"),
        (EXCHANGE.replace("scope = 'a'", ""), "nothing narrows"),
        (OIDC.replace("'a'", "''"), "audience is empty"),
        ("kind = 'static'\nfrom.env = 'ABSENT'".into(), "ABSENT is missing"),
        (format!("{OIDC}\n[identity]\nsource = 'env'"), "where its token is"),
        (format!("{OIDC}\n[identity]\nfile = 'token'"), "would be ignored"),
        (format!("{OIDC}\n[identity]\nsource = ['gitlab']"), "unknown value `gitlab`"),
        (bound("b.test") + "\naccess = 'write'\ninspect = false", "needs inspection"),
        (bound("*.com"), "public suffix"),
        (bound("*.co.uk:8443"), "public suffix"),
        (bound("*.github.io"), "public suffix"),
        (bound("*.s3.amazonaws.com"), "public suffix"),
    ] {
        check(&credential).exits(125).says("p.toml:").says(cause).never_says("fake-pasted");
        machine.inside(&["-p", "p.toml"], "touch ran").exits(125).says(cause);
    }
    assert!(!machine.has("ran"));
}
