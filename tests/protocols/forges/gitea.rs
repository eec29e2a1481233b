//! What the mocks assume, against a real Gitea.

use crate::support::{Finish, Machine, start_gitea};
use crate::{FUNCTIONS, PROFILE, edit_profile};

#[test]
fn gitea_keeps_its_secrets_takes_no_disguised_commit_and_follows_a_rename() {
    let machine = Machine::new();
    let (gitea, [token, _]) = start_gitea(&machine);
    let owner = |request: &str, body: &str| gitea.call(&token, request, body);
    let session =
        |script: &str| machine.session(PROFILE, &format!("{FUNCTIONS}{script}")).env("FORGE_TOKEN", &token).finish();
    let api = "https://forge.test/api/v1/repos/dev/tool";
    owner("POST /user/repos", r#"{"name": "tool", "auto_init": true, "default_branch": "main"}"#);
    edit_profile(&machine, "dev/*", "dev/tool");

    let hook = r#"{"type": "gitea", "active": false, "authorization_header": "Bearer fake-hook-key",
        "config": {"url": "https://hook.test/", "content_type": "json"}}"#;
    owner("POST /repos/dev/tool/hooks", hook);
    assert!(owner("GET /repos/dev/tool/hooks", "").to_string().contains("fake-hook-key"));
    session(&format!("get {api}/hooks")).fails("Rule: read-secret").never_says("fake-hook-key");
    session(&format!("get {api}/branches")).succeeds();

    let before = owner("GET /repos/dev/tool/branches/main", "");
    let commit = r#"{"operation": "download", "branch": "main", "content": "YQ=="}"#;
    session(&format!("get --json '{commit}' {api}/contents/info/lfs/objects/batch")).fails("Rule: protected-branch");
    assert_eq!(owner("GET /repos/dev/tool/branches/main", ""), before);

    owner("PATCH /repos/dev/tool", r#"{"name": "renamed"}"#);
    let clone = "git clone -q https://forge.test/dev/tool.git /tmp/tool; cd /tmp/tool; change a";
    session(&format!("{clone}; git push origin HEAD:refs/heads/topic")).succeeds();
    assert_eq!(owner("GET /repos/dev/renamed/branches/topic", "")["name"], "topic");
    session(&format!("{clone}; git push")).fails("Rule: protected-branch");
}
