use serde_json::json;

use crate::registry::{PASSWORD, Site, assert_cannot_publish};
use crate::support::Finish;

pub const NODE: &[&str] = &["-p", "node"];

/// The package `@firm/greet`, and a project that needs it.
pub fn site() -> Site {
    let site = Site::new();
    let Site { machine, index, files, ca } = &site;
    machine.write(files.folder.join("package/package.json"), r#"{"name":"@firm/greet","version":"1.0.0"}"#);
    machine.write(files.folder.join("package/index.js"), "console.log('hello from npm')");
    machine.outside(&format!("cd {}; tar czf greet.tgz package", files.folder.display()));
    let digest = machine.outside(&format!("sha1sum < {}/greet.tgz", files.folder.display())).stdout;
    for name in ["@firm/greet", "semver"] {
        let dist = json!({"tarball": files.url.clone() + "/greet.tgz", "shasum": digest[..40]});
        let version = json!({"name": name, "version": "1.0.0", "dist": dist});
        let record = json!({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
        machine.write(index.folder.join(name), record.to_string());
    }
    machine.write("../.npmrc", format!("registry={}/\ncafile={ca}\n", index.url));
    machine.write("package.json", r#"{"name":"app","version":"1.0.0","dependencies":{"@firm/greet":"1"}}"#);
    site
}

#[test]
fn npm_installs_a_scoped_package_and_then_from_its_cache() {
    let Site { machine, index, files, .. } = &site();
    for _ in 0..2 {
        let script = "rm -rf node_modules; npm install; node -e 'require(\"@firm/greet\")'";
        machine.inside(NODE, script).succeeds().says("hello from npm");
        assert_eq!(files.count("greet.tgz"), 1);
    }
    assert_eq!(index.count("/@firm%2fgreet") + index.count("/@firm%2Fgreet"), 1);
    assert!(!machine.has("../.npm"));
}

#[test]
fn npm_can_audit_and_cannot_publish() {
    let Site { machine, index, .. } = &site();
    assert_cannot_publish(machine, "node", |flags| {
        machine.inside(flags, &format!("npm publish --//{}/:_authToken=any", index.host))
    });
    index.assert_only_read();

    machine.inside(NODE, "npm install --no-audit; npm audit").succeeds();
    assert_eq!(index.count("/-/npm/v1/security/advisories/bulk"), 1);
}

#[test]
fn a_scope_keeps_its_registry_and_its_login_is_brokered() {
    let Site { machine, index, files, ca } = &site();
    let login = format!("//{}/:_authToken={PASSWORD}", index.host);
    machine.write("../.npmrc", format!("registry={}/\n@firm:registry={}/\n{login}\ncafile={ca}", files.url, index.url));
    let first = machine.inside(NODE, "cat /etc/npmrc; env").succeeds().never_says(PASSWORD);
    first.says(&format!("login for {} stays outside", index.host));

    machine.write("../token", PASSWORD);
    let credential = "[credentials.mirror]\nkind = 'static'\nfrom = { file = 'token' }";
    machine.write(
        "../firm.toml",
        format!("extends = ['node']\nhosts.'{}'.credential = 'mirror'\n{credential}", index.host),
    );
    machine.inside(&["-p", "../firm.toml"], "npm install --no-audit").succeeds().never_says("stays outside");
    assert_eq!(index.server.seen()[0].headers["authorization"], format!("Bearer {PASSWORD}"));
}

#[test]
fn a_password_in_the_registrys_url_stays_outside() {
    let Site { machine, index, ca, .. } = &site();
    machine.write("../.npmrc", format!("registry={}/\ncafile={ca}", index.url_with_login()));
    let run = machine.inside(NODE, "npm install --no-audit; cat /etc/npmrc; env").succeeds();
    run.says("stays outside").never_says(PASSWORD);
}

#[test]
fn pnpm_yarn_and_bun_install_from_the_users_registry() {
    let Site { machine, files, .. } = &site();
    for (round, tool) in ["pnpm", "yarn", "bun"].into_iter().enumerate() {
        let script = format!("rm -rf node_modules; {tool} install; node -e 'require(\"@firm/greet\")'");
        machine.inside(NODE, &script).succeeds().says("hello from npm");
        assert_eq!(files.count("greet.tgz"), round + 1, "{tool}");
    }
}

#[test]
fn yarn_has_a_registry_of_its_own() {
    let Site { machine, index, files, ca } = &site();
    machine.write("../.npmrc", format!("registry={}/\ncafile={ca}", files.url));
    machine.write("../.yarnrc", format!("registry \"{}/\"", index.url));
    let script = "yarn install; node -e 'require(\"@firm/greet\")'";
    let mut run = machine.stockade(&["run", "-p", "node", "--", "sh", "-ec", script]);
    run.env("SSL_CERT_FILE", ca).finish().succeeds().says("hello from npm");
}

#[test]
fn the_host_and_a_session_take_turns_with_pnpm() {
    for settings in ["", "storeDir: ~/../store"] {
        let Site { machine, ca, .. } = &site();
        let top = machine.home.parent().unwrap().display().to_string();
        machine.write("../.config/pnpm/config.yaml", settings.replace("~/..", &top));
        machine.folder(format!("{top}/store"));
        let outside = |line: &str| machine.outside(&format!("NODE_EXTRA_CA_CERTS={ca} pnpm {line}"));
        outside("install");
        let store = outside("store path").stdout;
        machine.inside(NODE, &format!("pnpm add semver; touch {}/planted", store.trim())).succeeds();
        outside("remove semver");
        assert!(!machine.has(format!("{}/planted", store.trim())));
    }
}
