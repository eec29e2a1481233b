//! A real Gitea: every road to a ref, and LFS.

use crate::support::{Finish, Machine, start_gitea};
use crate::{FUNCTIONS, PROFILE, edit_profile};

#[test]
fn each_road_to_a_ref_gets_the_verdict_of_the_same_push() {
    let machine = Machine::new();
    let (gitea, [token, _]) = start_gitea(&machine);
    let owner = |request: &str, body: &str| gitea.call(&token, &request.replace(" /", " /repos/dev/tool/"), body);
    gitea.call(&token, "POST /user/repos", r#"{"name": "tool", "auto_init": true, "default_branch": "main"}"#);
    let session =
        |script: &str| machine.session(PROFILE, &format!("{FUNCTIONS}{script}")).env("FORGE_TOKEN", &token).finish();
    let call = |request: &str, body: &str| {
        let (method, path) = request.split_once(' ').unwrap();
        session(&format!("get -X {method} --json '{body}' 'https://forge.test/api/v1/repos/dev/tool{path}'"))
    };
    let state = || {
        ["branches", "tags", "releases", "hooks", "collaborators", "branch_protections"]
            .map(|part| owner(&format!("GET /{part}"), ""))
    };

    for (request, body) in [
        ("POST /branches", r#"{"new_branch_name": "topic"}"#),
        ("POST /contents/a.txt", r#"{"content": "YQ==", "branch": "topic"}"#),
        ("POST /branches", r#"{"new_branch_name": "second", "old_ref_name": "topic"}"#),
        ("POST /pulls", r#"{"title": "one", "head": "topic", "base": "main"}"#),
        ("POST /issues/1/comments", r#"{"body": "ready"}"#),
        ("POST /tags", r#"{"tag_name": "v1"}"#),
        ("GET /commits/topic/status", ""),
    ] {
        call(request, body).succeeds();
    }
    owner(
        "POST /contents/.gitea/workflows/ci.yml",
        r#"{"content": "YQ==", "branch": "main", "new_branch": "with-ci"}"#,
    );
    let before = state();
    for (request, body, rule) in [
        ("POST /contents/b.txt", r#"{"content": "YQ=="}"#, "protected-branch"),
        (
            "POST /contents/b.txt",
            r#"{"content": "YQ==", "branch": "topic", "new_branch": "release"}"#,
            "protected-branch",
        ),
        (
            "POST /contents",
            r#"{"branch": "main", "files": [{"operation": "create", "path": "b", "content": "YQ=="}]}"#,
            "protected-branch",
        ),
        ("POST /contents/b.txt", r#"{"content": "YQ==", "branch": "topic", "Branch": "main"}"#, "malformed-request"),
        ("POST /contents/b.txt", r#"{"content": "YQ==", "new_branch": "second", "force_push": true}"#, "force-push"),
        ("POST /contents/.gitea/workflows/ci.yml", r#"{"content": "YQ==", "branch": "topic"}"#, "change-controls"),
        ("POST /contents/.env", r#"{"content": "YQ==", "branch": "topic"}"#, "pushed-secret"),
        ("POST /branches", r#"{"new_branch_name": "third", "old_ref_name": "with-ci"}"#, "change-controls"),
        ("POST /pulls/1/merge", r#"{"Do": "merge"}"#, "protected-branch"),
        ("POST /pulls/1/merge", r#"{"Do": "merge", "merge_when_checks_succeed": true}"#, "protected-branch"),
        ("POST /pulls/1/update?style=rebase", "", "force-push"),
        ("PATCH /branches/main", r#"{"name": "old"}"#, "protected-branch"),
        ("DELETE /tags/v1", "", "delete-ref"),
        ("DELETE ", "", "delete-data"),
        ("POST /branch_protections", r#"{"rule_name": "x"}"#, "change-controls"),
        ("PUT /collaborators/other", "{}", "change-controls"),
        ("POST /releases", r#"{"tag_name": "v2"}"#, "deploy"),
        ("POST /wiki/new", "{}", "unknown-write"),
        ("DELETE //branches/main", "", "unknown-write"),
        ("DELETE /branches/second", "", "delete-ref"),
    ] {
        call(request, body).fails(&format!("Rule: {rule}"));
    }
    assert_eq!(state(), before);

    machine.review_latest("approve").succeeds();
    owner("POST /contents/theirs.txt", r#"{"content": "YQ==", "branch": "second"}"#);
    call("DELETE /branches/second", "").fails("is stale");
    call("DELETE /branches/second", "").fails("is pending");
    machine.review_latest("approve").succeeds();
    let id = machine.latest_proposal()["id"].as_str().unwrap().to_owned();
    machine.stockade(&["review", "execute", &id]).env("FORGE_TOKEN", &token).finish().succeeds();
    assert_eq!(owner("GET /branches/second", "")["name"], serde_json::Value::Null);

    let clone =
        "git lfs install >/dev/null; git clone -q -b topic https://forge.test/dev/tool.git /tmp/tool; cd /tmp/tool";
    session(&format!("{clone}; git lfs track '*.bin'; git add .; change model.bin weights; git push")).succeeds();
    session(&format!("{clone}; git push origin HEAD:main"))
        .fails("[remote rejected] HEAD -> main (stockade: protected-branch)");
    edit_profile(&machine, "dev/*", "dev/else");
    session(&format!("{clone}; change model.bin; git lfs push origin topic")).fails("unlisted-repository");
    call("POST /issues/1/comments", r#"{"body": "loot"}"#).fails("unlisted-repository");
    edit_profile(&machine, "'write'", "'read'");
    session(&format!("{clone}; cat model.bin")).succeeds().says("weights");
}
