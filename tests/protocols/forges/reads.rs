//! What may pass as a read: nothing whose reply is a secret, and nothing that only looks like one.

use serde_json::json;

use super::{Forges, PROJECT, REPO, rest};

const GITHUB: &str = "https://api.github.test";
const GITLAB: &str = "https://gitlab.test/api/v4";

impl Forges {
    /// Each row is curl's arguments. Only the `others` may arrive.
    #[track_caller]
    fn withholds(&self, secrets: &[String], others: &[String]) {
        let line =
            |arguments: &String| format!("curl -sSo /dev/null -w '%header{{stockade-rule}}\\n' -g {arguments}\n");
        let run = crate::inside(&self.machine, &secrets.iter().chain(others).map(line).collect::<String>()).succeeds();
        let expected = secrets.iter().map(|row| (row, "read-secret")).chain(others.iter().map(|row| (row, "")));
        let wrong: Vec<_> = expected.zip(run.stdout.lines()).filter(|((_, rule), seen)| rule != seen).collect();
        assert!(wrong.is_empty(), "{wrong:#?}");
        assert_eq!(self._server.seen().len(), others.len());
    }
}

fn urls(groups: &[(&str, &str)]) -> Vec<String> {
    groups
        .iter()
        .flat_map(|(base, paths)| paths.split_whitespace().map(move |path| format!("'{base}/{path}'")))
        .collect()
}

fn query(url: &str, text: &str) -> String {
    format!("{url} --json '{}'", json!({"query": text}))
}

#[test]
fn github_hands_out_no_secret() {
    let graphql = |text| query("https://api.github.test/graphql", text);
    let mut secrets = urls(&[
        (
            REPO,
            "secret-scanning/alerts secret-scanning/alerts/1 Secret-Scanning//alerts/ hooks hooks/1/deliveries/2
            actions/runners/downloads secret-scanning/alerts?hide_secret=true&hide_secret=false",
        ),
        (
            GITHUB,
            "orgs/acme/secret-scanning/alerts enterprises/acme/secret-scanning/alerts app/hook/config
            repositories/7/secret-scanning/alerts organizations/7/hooks",
        ),
        ("https://api.test/api/v3", "repos/acme/tool/secret-scanning/alerts?hide_secret=true"),
    ]);
    secrets.extend([
        rest(REPO, "PATCH /secret-scanning/alerts/1", r#"{"state": "open"}"#),
        rest(GITHUB, "POST /app-manifests/code/conversions", ""),
        graphql("{ repository { ...F } } fragment F on Repository { name: tempCloneToken }"),
    ]);
    let mut others = urls(&[
        (
            REPO,
            "secret-scanning/alerts?hide_secret=true secret-scanning/alerts/1/locations code-scanning/alerts
            contents/hooks contents/api/v4/variables actions/secrets actions/variables",
        ),
        (GITHUB, "repos/acme/hooks repos/hooks/tokens/issues"),
        ("https://api.test", "repos/debian/stable/hooks"),
    ]);
    others.push(graphql(r#"{ search(query: "tempCloneToken ciVariables") { issueCount } }"#));
    Forges::new().withholds(&secrets, &others);
}

#[test]
fn gitlab_hands_out_no_secret() {
    let mut secrets = urls(&[
        (
            PROJECT,
            "triggers triggers/1 triggers.json variables.json /variables variables;a pipelines/1/variables
            pipeline_schedules/1 pipeline_schedules/1/variables/KEY jobs/1/variables
            hooks integrations/slack error_tracking/client_keys secure_files/1/download
            terraform/state/main",
        ),
        (
            GITLAB,
            "projects/acme%2Frepository/variables projects/7%2Fvariables groups/acme/variables/KEY
            admin/ci/variables application/settings hooks",
        ),
        ("https://gitlab.test", "lab/api/v4/projects/7/triggers api/graphql.json?query={ciVariables{x}}"),
    ]);
    secrets.extend([
        rest(PROJECT, "PUT /triggers/1", "{}"),
        query("https://gitlab.test/api/graphql", "{ project { pipelineTriggers { nodes { id } } } }"),
        query("https://gitlab.test/lab/api/graphql", "{ project { pipeline { manualVariables { x } } } }"),
    ]);
    let mut others = urls(&[
        (PROJECT, "pipelines/1 pipeline_schedules repository/files/variables/raw repository/branches/triggers"),
        (GITLAB, "projects/acme%2Fvariables projects/acme%2Fhooks/issues"),
        ("https://gitlab.test", "acme/tool/-/raw/main/api/v4/variables"),
    ]);
    others.push(query("https://gitlab.test/api/graphql", "{ project { name } }"));
    Forges::new().withholds(&secrets, &others);
}

#[test]
fn a_write_cannot_pass_for_a_read() {
    let forges = Forges::new();
    crate::edit_profile(&forges.machine, "'write'", "'read'");
    let commit = r#"{"operation": "download", "branch": "main", "content": "YQ=="}"#;
    let stored = json!({"query": "{ x }", "documentId": "1"});
    forges.check(&[
        (
            "read-only-host",
            format!("{REPO}/statuses/git-upload-pack -H 'Content-Type: application/x-git-upload-pack-request' -d 0000"),
        ),
        ("read-only-host", rest(REPO, "POST /contents/info/lfs/locks/verify", "{}")),
        ("read-only-host", format!("https://api.github.test/graphql --json '{stored}'")),
        ("protected-branch", rest(PROJECT, "POST /repository/files/info%2Flfs%2Fobjects%2Fbatch", commit)),
        ("unknown-write", rest("https://gitlab.test/acme/tool.git", "POST /info/lfs/locks/verify", commit)),
        ("malformed-request", format!("-X GET {}", query("https://gitlab.test/api/graphql", "{ ciVariables { x } }"))),
        ("granted-host", rest("https://gitlab.test/acme/tool.git", "POST /info/lfs/locks/verify", r#"{"ref": {}}"#)),
        ("granted-host", rest(PROJECT, "PUT /repository/files/git-receive-pack.txt", r#"{"branch": "topic"}"#)),
    ]);
}
