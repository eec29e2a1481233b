//! Strict mocks of GitHub and GitLab. They know each read that the gate may make, and count every write.

mod gitea;
mod reads;
mod stacks;

use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::support::{Machine, Run, Server, TestCa, reply};

const REPO: &str = "https://api.github.test/repos/acme/tool";
const PROJECT: &str = "https://gitlab.test/api/v4/projects/acme%2Ftool";

struct Forges {
    machine: Machine,
    writes: Arc<Mutex<Vec<String>>>,
    unknown_reads: Arc<Mutex<Vec<String>>>,
    _server: Server,
}

fn read(target: &str, body: &Value) -> Option<Value> {
    if let Some(found) = stacks::read(target, body) {
        return Some(found);
    }
    let (repository, base) =
        (json!({"nameWithOwner": "acme/tool"}), json!({"full_name": "acme/tool", "default_branch": "main"}));
    let pull = |into: &str| json!({"base": {"ref": into, "repo": base}, "head": {"ref": "topic", "sha": "plain", "repo": base}});
    let node = |node: Value| json!({"data": {"node": node}});
    let path = target.trim_start_matches("/repos/acme/tool").trim_start_matches("/api/v4/projects/acme%2Ftool");
    Some(match (path, body["variables"]["id"].as_str()) {
        ("" | "/repositories/7", _) => base,
        ("/api/v4/projects/7", _) => json!({"path_with_namespace": "acme/tool"}),
        ("/pulls/1", _) => pull("main"),
        ("/pulls/2", _) => pull("stack"),
        ("/pulls/404" | "/actions/runs" | "/variables", _) => json!({}),
        ("/merge_requests/1", _) => json!({"target_branch": "main", "source_branch": "topic", "sha": "plain"}),
        ("/merge_requests/2", _) => json!({"target_branch": "stack", "source_branch": "topic", "sha": "plain"}),
        _ if path.starts_with("/git/ref/")
            || path.starts_with("/repository/branches/")
            || path.starts_with("/repository/tags/") =>
        {
            json!({"object": {"sha": "abc"}})
        }
        _ if path.ends_with("...plain") || path.ends_with("to=plain") => {
            json!({"files": [{"filename": "a.txt"}], "diffs": [{"new_path": "a.txt"}]})
        }
        _ if path.ends_with("...with-ci") => {
            json!({"files": [{"filename": ".github/workflows/x.yml", "patch": "+theirs"}]})
        }
        ("/graphql", Some("ISSUE")) => node(json!({"repository": repository, "number": 7, "title": "Mend the pump!"})),
        ("/graphql", Some("R")) => node(repository),
        ("/graphql", Some("ELSEWHERE")) => node(json!({"repository": {"nameWithOwner": "other/loot"}})),
        ("/graphql", Some("PR")) => node(
            json!({"repository": repository, "baseRefName": "main", "headRefName": "topic", "headRefOid": "plain"}),
        ),
        ("/graphql", Some(name @ ("main" | "topic"))) => {
            node(json!({"repository": repository, "prefix": "refs/heads/", "name": name}))
        }
        ("/graphql", _) => node(Value::Null),
        _ => return None,
    })
}

impl Forges {
    fn new() -> Self {
        let (machine, ca, writes, unknown_reads) =
            (Machine::new(), TestCa::new(), Arc::<Mutex<Vec<_>>>::default(), Arc::<Mutex<Vec<_>>>::default());
        let books = (Arc::clone(&writes), Arc::clone(&unknown_reads));
        let server = Server::start(Some(ca.tls(&["api.github.test", "gitlab.test", "api.test"])), move |request| {
            let (writes, unknown_reads) = books.clone();
            async move {
                let (head, body) = request.into_parts();
                let (target, body) =
                    (head.uri.path_and_query().unwrap().to_string(), body.collect().await.unwrap().to_bytes());
                let body: Value = serde_json::from_slice(&body).unwrap_or_default();
                let is_read =
                    head.method == "GET" || body["query"].as_str().is_some_and(|query| !query.contains("mutation"));
                match is_read.then(|| read(&target, &body)) {
                    Some(Some(found)) => return reply(200, found.to_string()),
                    Some(None) => unknown_reads.lock().unwrap().push(target),
                    None => writes.lock().unwrap().push(target),
                }
                reply(if is_read { 404 } else { 201 }, "{}")
            }
        });
        machine.write("../ca.pem", &ca.pem);
        let host =
            |name| format!("hosts.'{name}' = {{ address = '{}', ca = 'ca.pem', access = 'write' }}\n", server.address);
        machine.write("../profile.toml", ["api.github.test", "gitlab.test", "api.test"].map(host).concat());
        machine.outside("git init -q; git remote add origin git@github.test:acme/tool.git; git remote add lab https://gitlab.test/acme/tool");
        Self { machine, writes, unknown_reads, _server: server }
    }

    /// Each row is the rule that answers, and curl's arguments. Those of `granted-host` alone may arrive.
    #[track_caller]
    fn check(&self, rows: &[(&str, String)]) -> Run {
        // No more than twenty proposals may wait at once.
        assert!(
            rows.iter()
                .filter(|(rule, _)| [
                    "change-controls",
                    "deploy",
                    "delete-ref",
                    "move-tag",
                    "ambiguous-ref",
                    "unknown-write"
                ]
                .contains(rule))
                .count()
                <= 20
        );
        let line = |(_, arguments): &(_, String)| {
            format!("curl -sSo /dev/null -w '%header{{stockade-rule}}\\n' -g {arguments}\n")
        };
        let run = crate::inside(&self.machine, &rows.iter().map(line).collect::<String>()).succeeds();
        let seen = run.stdout.lines().map(|rule| if rule.is_empty() { "granted-host" } else { rule });
        let wrong: Vec<_> = rows.iter().zip(seen).filter(|((rule, _), seen)| rule != seen).collect();
        assert!(wrong.is_empty(), "{wrong:#?}");
        assert_eq!(
            self.writes.lock().unwrap().drain(..).count(),
            rows.iter().filter(|(rule, _)| *rule == "granted-host").count()
        );
        assert_eq!(*self.unknown_reads.lock().unwrap(), [""; 0]);
        run
    }
}

fn rest(base: &str, request: &str, body: &str) -> String {
    let (method, path) = request.split_once(' ').unwrap();
    format!("-X {method} '{base}{path}' --json '{body}'")
}

fn mutation(field: &str) -> String {
    format!("https://api.github.test/graphql --json '{}'", json!({"query": format!("mutation {{ {field} {{ x }} }}")}))
}

#[test]
fn githubs_rest_api_is_held_to_the_rules_for_a_push() {
    let call = |request, body| rest(REPO, request, body);
    let forges = Forges::new();
    forges.check(&[
        ("granted-host", call("POST /pulls", r#"{"head": "topic", "base": "main"}"#)),
        ("granted-host", call("POST /issues/1/comments", r#"{"body": "done"}"#)),
        ("granted-host", call("POST /pulls/1/reviews", r#"{"event": "COMMENT"}"#)),
        ("granted-host", call("PUT /contents/a.txt", r#"{"branch": "topic", "content": "YQ=="}"#)),
        ("granted-host", call("POST /git/refs", r#"{"ref": "refs/heads/new", "sha": "plain"}"#)),
        ("granted-host", call("PATCH /git/refs/heads/topic", r#"{"sha": "plain", "force": false}"#)),
        ("granted-host", call("PUT /pulls/2/merge", "{}")),
        ("protected-branch", call("PUT /contents/a.txt", r#"{"content": "YQ=="}"#)),
        (
            "protected-branch",
            call("PUT /contents/a.txt", r#"{"content": "YQ==", "new_branch": "topic", "branch": null}"#),
        ),
        ("protected-branch", call("DELETE /contents/a.txt", r#"{"branch": "refs/heads/main"}"#)),
        ("protected-branch", call("PATCH /git/refs/heads%2Fmain", r#"{"sha": "plain"}"#)),
        ("protected-branch", call("DELETE /git/refs/heads/release/1", "")),
        ("protected-branch", call("POST /merges", r#"{"base": "main", "head": "plain"}"#)),
        ("protected-branch", call("PUT /pulls/1/merge", "{}")),
        ("protected-branch", call("PUT /pulls/404/merge", "{}")),
        ("protected-branch", call("POST /branches/topic/rename", r#"{"new_name": "master"}"#)),
        ("protected-branch", rest("https://api.github.test/repositories/7", "DELETE /git/refs/heads/main", "")),
        ("force-push", call("PATCH /git/refs/heads/topic", r#"{"sha": "plain", "force": true}"#)),
        ("malformed-request", call("PUT /contents/a.txt", r#"{"branch": "topic", "branch": "main"}"#)),
        ("malformed-request", call("PUT /contents/a.txt?branch=topic", "{}")),
        ("unlisted-repository", rest("https://api.github.test/repos/other/loot", "POST /issues", "{}")),
        ("delete-data", call("DELETE ", "")),
        ("delete-ref", call("DELETE /git/refs/heads/topic", "")),
        ("move-tag", call("PATCH /git/refs/tags/v1", r#"{"sha": "plain"}"#)),
        ("deploy", call("POST /releases", "{}")),
        ("deploy", call("POST /actions/workflows/ci.yml/dispatches", "{}")),
        ("unknown-write", call("POST /import", "{}")),
        ("unknown-write", call("PATCH /pulls/2", r#"{"base": "main"}"#)),
        ("unknown-write", rest("https://api.github.test", "POST /gists", "{}")),
        ("change-controls", call("DELETE /branches/main/protection", "")),
        ("change-controls", call("PUT /collaborators/them", "{}")),
        ("change-controls", call("POST /keys", "{}")),
        ("change-controls", call("POST /hooks", "{}")),
        ("change-controls", call("PUT /actions/secrets/KEY", "{}")),
        ("change-controls", call("POST /pulls/1/reviews", r#"{"event": "APPROVE"}"#)),
        ("change-controls", call("PATCH /git/refs/heads/topic", r#"{"sha": "with-ci"}"#)),
    ]);
    forges.machine.review_latest("show").says("+theirs");
    crate::inside(&forges.machine, &format!("get {REPO}/actions/runs")).succeeds();
    let gh = "GH_HOST=github.test GH_ENTERPRISE_TOKEN=fake gh api -X PUT";
    crate::inside(&forges.machine, &format!("{gh} {REPO}/pulls/1/merge")).fails("gh: Stockade refused this");
}

#[test]
fn githubs_mutations_are_found_however_they_are_written() {
    let at = |host: &str, query: &str, variables: Value| {
        format!("https://{host}/graphql --json '{}'", json!({"query": query, "variables": variables}))
    };
    let ask = |query: &str| at("api.github.test", query, Value::Null);
    let commit = |branch, path| {
        let input = json!({"branch": {"repositoryNameWithOwner": "acme/tool", "branchName": branch}, "fileChanges": {"additions": [{"path": path}]}});
        at("api.github.test", "mutation($i: X!) { createCommitOnBranch(input: $i) { x } }", json!({"i": input}))
    };
    let forges = Forges::new();
    forges.check(&[
        ("granted-host", ask(r#"mutation { createPullRequest(input: {repositoryId: "R"}) { x } }"#)),
        ("granted-host", ask(r#"mutation { addComment(input: {subjectId: "PR", body: "deleteRef"}) { x } }"#)),
        ("granted-host", ask(r#"mutation { updateRef(input: {refId: "topic", oid: "plain"}) { x } }"#)),
        ("granted-host", commit("topic", "a.txt")),
        ("granted-host", at("api.test", "mutation { createIssue(input: {}) { x } }", Value::Null)),
        ("protected-branch", commit("main", "a.txt")),
        ("protected-branch", ask(r#"mutation { addComment: mergePullRequest(input: {pullRequestId: "PR"}) { x } }"#)),
        ("protected-branch", ask(r#"mutation { ...F } fragment F on Mutation { ... { ...F enablePullRequestAutoMerge(input: {pullRequestId: "PR"}) { x } } }"#)),
        ("protected-branch", ask(r#"query A { x } mutation B($r: ID = "main") { deleteRef(input: {refId: $r}) { x } }"#)),
        ("protected-branch", ask(r#"mutation { deleteRef(input: {refId: "unheard-of"}) { x } }"#)),
        ("protected-branch", ask(r#"mutation { updateRefs(input: {repositoryId: "R", refUpdates: {name: "refs/heads/main", afterOid: "0000"}}) { x } }"#)),
        ("force-push", ask(r#"mutation { updateRef(input: {refId: "topic", oid: "plain", force: true}) { x } }"#)),
        ("unlisted-repository", ask(r#"mutation { addComment(input: {subjectId: "ELSEWHERE"}) { x } }"#)),
        ("unlisted-repository", ask(r#"mutation { addComment(input: {subjectId: "ELSEWHERE", id: "R"}) { x } }"#)),
        ("malformed-request", ask(r#"mutation { deleteRef(input: {refId: "main", refId: "topic"}) { x } }"#)),
        ("malformed-request", ask("mutation { deleteRef(")),
        ("malformed-request", ask(&format!("mutation {}{}", "{ a ".repeat(5000), "}".repeat(5000)))),
        ("delete-ref", ask(r#"mutation { deleteRef(input: {refId: "topic"}) { x } }"#)),
        ("change-controls", commit("topic", "./.github//workflows/x.yml")),
        ("change-controls", ask(r#"mutation { deleteBranchProtectionRule(input: {branchProtectionRuleId: "B"}) { x } }"#)),
        ("unknown-write", ask("mutation { somethingNew(input: {}) { x } }")),
    ]);
    crate::edit_profile(&forges.machine, "'write'", "'read'");
    crate::inside(&forges.machine, &format!("get {}", ask("{ viewer { login } }"))).succeeds();
    forges.check(&[("read-only-host", ask(r#"mutation { addComment(input: {subjectId: "PR"}) { x } }"#))]);
}

#[test]
fn gitlab_is_held_to_the_same_rules() {
    let call = |request, body| rest(PROJECT, request, body);
    let accept =
        json!({"query": r#"mutation { mergeRequestAccept(input: {projectPath: "acme/tool", iid: "1"}) { x } }"#});
    Forges::new().check(&[
        ("granted-host", call("POST /merge_requests", r#"{"source_branch": "topic", "target_branch": "main"}"#)),
        ("granted-host", call("POST /merge_requests/1/notes", r#"{"body": "please /merge"}"#)),
        ("granted-host", call("POST /repository/branches?branch=new&ref=plain", "")),
        ("granted-host", call("PUT /repository/files/src%2Fa.txt", r#"{"branch": "topic", "content": "a"}"#)),
        ("granted-host", call("PUT /merge_requests/2/merge", "")),
        ("protected-branch", call("PUT /merge_requests/1/merge", r#"{"merge_when_pipeline_succeeds": true}"#)),
        ("protected-branch", call("POST /merge_requests/1/notes", r#"{"body": "done\n/merge"}"#)),
        ("protected-branch", call("POST /repository/commits", r#"{"branch": "main", "actions": []}"#)),
        (
            "protected-branch",
            rest("https://gitlab.test/api/v4/projects/7", "DELETE /repository/branches/release%2F1", ""),
        ),
        ("protected-branch", format!("{PROJECT}/repository/files/a -d branch=main -d content=a")),
        ("protected-branch", format!("https://gitlab.test/api/graphql --json '{accept}'")),
        ("force-push", call("POST /repository/commits", r#"{"branch": "topic", "force": true}"#)),
        ("force-push", call("PUT /merge_requests/1/rebase", "")),
        ("malformed-request", call("POST /repository/commits?branch=main", r#"{"branch": "topic"}"#)),
        ("read-secret", format!("{PROJECT}/variables")),
        ("delete-ref", call("DELETE /repository/branches/topic", "")),
        (
            "change-controls",
            call(
                "POST /repository/commits",
                r#"{"branch": "topic", "actions": [{"file_path": "x", "previous_path": ".gitlab-ci.yml"}]}"#,
            ),
        ),
        ("change-controls", call("DELETE /protected_branches/main", "")),
        ("deploy", call("POST /pipeline?ref=main", "")),
        ("unknown-write", call("DELETE /repository/merged_branches", "")),
    ]);
}

#[test]
fn a_name_is_judged_alike_by_every_road() {
    let create = |name: &str| rest(REPO, "POST /git/refs", &json!({"ref": name, "sha": "plain"}).to_string());
    let link =
        |name: &str| mutation(&format!(r#"createLinkedBranch(input: {{issueId: "ISSUE", oid: "plain" {name}}})"#));
    let forges = Forges::new();
    forges.check(&[
        ("granted-host", create("refs/tags/v2")),
        ("granted-host", link("")),
        ("granted-host", link(r#"name: "pump""#)),
        ("protected-branch", link(r#"name: "release/2/x""#)),
        ("protected-branch", create("refs/heads/release/2/x")),
        ("protected-branch", rest(PROJECT, "DELETE /repository/branches/release%2F2%2Fx", "")),
        ("unlisted-repository", link(r#"name: "pump", repositoryId: "ELSEWHERE""#)),
        ("ambiguous-ref", create("refs/tags/main")),
        ("ambiguous-ref", create("refs/heads/HEAD")),
        ("ambiguous-ref", mutation(r#"createRef(input: {repositoryId: "R", name: "refs/tags/main", oid: "plain"})"#)),
        ("ambiguous-ref", rest(PROJECT, "POST /repository/tags?tag_name=main&ref=plain", "")),
        ("ambiguous-ref", rest(PROJECT, "POST /repository/branches?branch=heads/topic&ref=plain", "")),
    ]);
    crate::edit_profile(&forges.machine, "hosts", "git.protected = ['*-the-pump']\nhosts");
    forges.check(&[("protected-branch", link(""))]);
}

#[test]
fn housekeeping_passes_in_a_listed_repository() {
    Forges::new().check(&[
        ("granted-host", rest(REPO, "PUT /issues/1/lock", "{}")),
        ("granted-host", rest(REPO, "PATCH /labels/area%2Fcore", "{}")),
        ("granted-host", rest(REPO, "POST /milestones", "{}")),
        ("granted-host", rest(REPO, "POST /issues/1/sub_issues", "{}")),
        ("granted-host", rest(REPO, "POST /actions/runs/1/cancel", "")),
        ("granted-host", rest(PROJECT, "POST /pipelines/1/cancel", "")),
        ("granted-host", rest(PROJECT, "PUT /labels/1", "{}")),
        ("granted-host", mutation(r#"unlockLockable(input: {lockableId: "PR"})"#)),
        ("unlisted-repository", mutation(r#"lockLockable(input: {lockableId: "ELSEWHERE"})"#)),
        ("unknown-write", rest(REPO, "DELETE /labels/bug", "")),
        ("deploy", rest(REPO, "POST /actions/runs/1/rerun", "")),
        ("malformed-request", format!("{PROJECT}/labels -d _method=DELETE -d name=bug")),
    ]);
}

#[test]
fn a_token_uploaded_to_another_host_goes_nowhere() {
    let forges = Forges::new();
    forges.machine.write("../token", "fake-forge-token");
    crate::edit_profile(
        &forges.machine,
        "hosts.'api.github.test' = {",
        "credentials.forge = { kind = 'static', from.file = 'token', placeholder = 'TOKEN' }\nhosts.'api.github.test' = { credential = 'forge',",
    );
    forges.check(&[
        ("unlisted-host", "https://paste.test/ -d $TOKEN".into()),
        ("unlisted-repository", "https://gitlab.test/api/v4/projects/them%2Floot/issues -d title=$TOKEN".into()),
    ]);
    crate::inside(&forges.machine, "get -X POST https://api.test/$TOKEN").succeeds();
    assert_eq!(*forges.writes.lock().unwrap(), ["/stockade-placeholder-for-forge"]);
}

#[test]
fn a_route_can_class_an_unknown_write_and_cannot_lift_a_rule() {
    let forges = Forges::new();
    crate::edit_profile(
        &forges.machine,
        "access",
        "routes = [{ match = '* /**', verb = 'write', kind = 'host', reversible = true }], access",
    );
    forges.check(&[
        ("granted-host", rest(REPO, "POST /forks", "{}")),
        ("protected-branch", rest(REPO, "PUT /pulls/1/merge", "{}")),
    ]);
}
