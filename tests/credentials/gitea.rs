//! A real Gitea, with real git.

use crate::scene::{FUNCTIONS, PROFILE, assert_absent, searched};
use crate::support::{Finish, Machine, start_gitea};

#[test]
fn one_token_serves_git_and_the_api_and_buys_no_other() {
    let machine = Machine::new();
    let (gitea, [token, others]) = start_gitea(&machine);
    let inside =
        |script: &str| machine.session(&PROFILE, &format!("{FUNCTIONS}{script}")).env("FORGE_TOKEN", &token).finish();
    let post = "get -H 'Content-Type: application/json' https://forge.test/api/v1";

    gitea.call(&token, "POST /user/repos", r#"{"name": "tool", "private": true, "auto_init": true}"#);
    let work = format!(
        r#"{post}/repos/dev/tool/issues -H "Authorization: token $FORGE_TOKEN" -d '{{"title": "slow"}}'
        git clone https://forge.test/dev/tool.git /tmp/tool; cd /tmp/tool
        git -c user.name=T -c user.email=t@example.test commit --allow-empty -m pushed-inside; git push origin HEAD:topic
        git ls-remote https://dev:$FORGE_TOKEN@forge.test/dev/tool.git; cd
        get --compressed https://forge.test/api/v1/repos/dev/tool/branches/topic"#
    );
    let run = inside(&searched(&work)).succeeds().says("\"message\":\"pushed-inside");
    assert_absent(&machine, run, std::slice::from_ref(&token));

    for (request, rule) in [
        (
            format!("{post}/users/dev/tokens -u dev:$FORGE_TOKEN -d '{{\"name\": \"more\", \"scopes\": [\"all\"]}}'"),
            "read-secret",
        ),
        (format!("{post}/repos/dev/tool/keys -d '{{}}'"), "change-controls"),
        (format!("get https://forge.test/api/v1/user?token={others}"), "foreign-credential"),
        (
            format!(
                "git -c http.extraHeader='Authorization: token {others}' ls-remote https://forge.test/other/loot.git"
            ),
            "foreign-credential",
        ),
    ] {
        inside(&request).fails(&format!("Rule: {rule}"));
    }
}
