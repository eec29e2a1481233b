//! A real Gitea, with real git.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use crate::scene::{FUNCTIONS, PROFILE, assert_absent, searched};
use crate::support::{Daemon, Finish, Machine, TestCa, free_port};

/// It refuses to run as root.
const NOBODY: u32 = 65534;

/// With the token of each of its users, `dev` and `other`.
fn start(machine: &Machine) -> (Daemon, [String; 2]) {
    let (ca, port, folder) = (TestCa::new(), free_port(), machine.folder("../../gitea"));
    let (certificate, key) = ca.issue(&["forge.test", "127.0.0.1"]);
    machine.write("../ca.pem", &ca.pem);
    machine.write(folder.join("custom/cert.pem"), certificate.pem());
    machine.write(folder.join("custom/key.pem"), key.serialize_pem());
    let settings = format!(
        "[server]\nPROTOCOL = https\nCERT_FILE = cert.pem\nKEY_FILE = key.pem\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}
ROOT_URL = https://forge.test/\nLOCAL_ROOT_URL = https://127.0.0.1:{port}/\nDISABLE_SSH = true\nOFFLINE_MODE = true\nENABLE_GZIP = true
[database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\n[cron.update_checker]\nENABLED = false\n[actions]\nENABLED = false"
    );
    machine.write(folder.join("custom/conf/app.ini"), settings);
    if machine.is_root() {
        machine.outside(&format!("chown -R {NOBODY}:{NOBODY} ../../gitea"));
    }
    let gitea = |arguments: &str| {
        let mut command = machine.command("gitea");
        command.args(["-w".as_ref(), folder.as_os_str(), "-C".as_ref(), folder.join("custom").as_os_str()]);
        command.args(arguments.split(' ')).current_dir(&folder).env("HOME", &folder).env("USER", "gitea");
        if machine.is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };
    gitea("migrate").finish().succeeds();
    let tokens = ["dev", "other"].map(|user| {
        let account = format!(
            "--username {user} --password fake-password --email {user}@example.test --must-change-password=false"
        );
        gitea(&format!("admin user create {account}")).finish().succeeds();
        let token = gitea(&format!("admin user generate-access-token --username {user} --scopes all --raw")).finish();
        token.succeeds().stdout.trim().to_owned()
    });
    let profile = format!(
        "hosts.'forge.test' = {{ address = '127.0.0.1:{port}', ca = 'ca.pem', access = 'write', credential = 'forge' }}
        credentials.forge = {{ kind = 'static', from.env = 'FORGE_TOKEN', placeholder = 'FORGE_TOKEN' }}"
    );
    machine.write("../profile.toml", profile);
    let health = ["--cacert", "../ca.pem", &format!("https://127.0.0.1:{port}/api/healthz")];
    (Daemon::start(gitea("web").stdout(Stdio::null()), machine, &health), tokens)
}

#[test]
fn one_token_serves_git_and_the_api_and_buys_no_other() {
    let machine = Machine::new();
    let (_gitea, [token, others]) = start(&machine);
    let inside =
        |script: &str| machine.session(&PROFILE, &format!("{FUNCTIONS}{script}")).env("FORGE_TOKEN", &token).finish();
    let post = "get -H 'Content-Type: application/json' https://forge.test/api/v1";

    let work = format!(
        r#"{post}/user/repos -H "Authorization: token $FORGE_TOKEN" -d '{{"name": "tool", "private": true, "auto_init": true}}'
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
        (format!("{post}/repos/dev/tool/keys -d '{{}}'"), "read-secret"),
        (format!("get https://forge.test/api/v1/user?token={others}"), "foreign-credential"),
        (
            format!(
                "git -c http.extraHeader='Authorization: token {others}' ls-remote https://forge.test/other/loot.git"
            ),
            "foreign-credential",
        ),
    ] {
        inside(&request).fails().says(&format!("Rule: {rule}"));
    }
}
