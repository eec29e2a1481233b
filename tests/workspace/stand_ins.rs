//! Secret files that are also settings: their tools must still work.

use crate::project::Project;
use crate::support::Finish;

const NPMRC: &str = "# For the company's packages\r\n@shop:registry=https://me:fake-secret@npm.test/\r\nsave-exact = true\r\n\
    //npm.test/:_authToken=fake-secret\r\n_password=12345\r\n; old: fake-secret\r\nunknown=fake-secret\r\nomit[]=dev\r\n";

#[test]
fn common_files_of_keys_are_masked() {
    let project = Project::empty();
    let names = "service-account.json app/credentials.json kubeconfig gha-creds-1a2b.json terraform.tfstate.1700.backup \
        client_secret_1.json a/prod-service_account.json AuthKey_1.p8 .my.cnf";
    for name in names.split(' ').chain(["example.env", "service-account.yaml"]) {
        project.write(name, if name.contains("example") || name.ends_with("yaml") { "plain" } else { "fake-secret" });
    }
    let run = project.run(&format!("cat example.env service-account.yaml {names}")).fails("plainplain");
    assert_eq!(run.never_says("fake-secret").stderr.matches(": Permission denied").count(), names.split(' ').count());
}

#[test]
fn npm_gets_its_settings_and_no_token() {
    let project = Project::empty();
    project.outside("git init -q; mkdir left; echo '{\"name\": \"left\", \"version\": \"1.0.0\"}' > left/package.json");
    project.write(".npmrc", NPMRC);
    let script =
        "cat .npmrc; npm config get @shop:registry save-exact; npm init -y; npm install --offline ./left; git add -A";
    let run = project.run(script).succeeds().says("@shop:registry=https://npm.test/").says("save-exact=true");
    run.says("added 1 package").never_says("fake-secret").never_says("12345");
    project.outside("git ls-files").says("package.json").never_says(".npmrc");
    project.run("npm config set --location project fund false").succeeds().says(".npmrc ended with the session");
    project.run("rm .npmrc || mv .npmrc moved").fails("busy");
    assert_eq!(project.read(".npmrc"), NPMRC);
    project.under("files.secret = ['!.npmrc']", "cat .npmrc").finish().succeeds().says("fake-secret");
}

#[test]
fn one_that_holds_no_secret_is_an_ordinary_file() {
    let project = Project::empty();
    project.outside("git init -qb topic");
    project.run("printf '# Pinned\\n//npm.test/:_authToken=${NPM_TOKEN}\\n' > .npmrc").succeeds();
    project.run("echo fund=false >> .npmrc; git add -A").succeeds().never_says("stockade");
    project.outside("git show :.npmrc").says("fund=false");
}

#[test]
fn a_named_dotenv_file_keeps_its_keys() {
    let project = Project::empty();
    let pem = "KEY=\"-----BEGIN KEY-----\nFAKESECRET=\n-----END KEY-----\"";
    project
        .write("deploy/prod.env", format!("export URL=fake-secret\nPORT=8080\nPIN=4321\nDEBUG=false\n{pem}\nLAST=1"));
    let run = project.run("cat deploy/prod.env >&2; . deploy/prod.env; echo $URL $PORT $DEBUG $LAST").succeeds();
    assert_eq!(run.stdout, "stockade-placeholder 8080 false 1\n");
    run.never_says("fake-secret").never_says("FAKESECRET").never_says("4321");
}

#[test]
fn docker_and_terraform_get_valid_settings_with_no_login() {
    let project = Project::empty();
    project.write(".docker/config.json", r#"{"auths": {"r.test": {"auth": "fake-secret"}}, "currentContext": "ci"}"#);
    let backend =
        r#"{"version": 3, "backend": {"type": "s3", "hash": 7, "config": {"bucket": "state", "secret_key": KEY}}}"#;
    project.write("infra/.terraform/terraform.tfstate", backend.replace("KEY", "\"fake-secret\""));
    project.write("infra/.terraform/modules/a/test.pem", "fixture");
    project.write("plain/.terraform/terraform.tfstate", backend.replace("KEY", "null"));
    let script = "cat .docker/config.json; cd infra/.terraform; cat terraform.tfstate modules/a/test.pem
        python3 -c 'import json; print(json.load(open(\"terraform.tfstate\"))[\"backend\"])'; rm -r ../../plain/.terraform";
    let run = project.run(script).succeeds().says("\"ci\"").says("fixture").never_says("fake-secret");
    run.says("'bucket': 'state'").says("'secret_key': None").says("'hash': 7");
    project.write(".docker/config.json", "{\"auth\": \"fake-secret\"");
    project.run("cat .docker/config.json").fails("Permission denied").never_says("fake-secret");
}

#[test]
fn yarn_s_and_composer_s_logins_stay_outside_and_their_namesakes_are_ordinary() {
    let project = Project::empty();
    project.write(".yarnrc.yml", "nodeLinker: pnp\nnpmScopes:\n  shop:\n    npmRegistryServer: https://npm.test\n    npmAuthToken: fake-secret\n");
    project.write("auth.json", r#"{"http-basic": {"php.test": {"username": "me", "password": "fake-secret"}}}"#);
    for (path, text) in
        [("en/auth.json", r#"{"title": "Log in"}"#), ("pkg/kubeconfig/a.go", "package"), ("py.env/a", "plain")]
    {
        project.write(path, text);
        project.run(&format!("cat {path}")).succeeds().says(text);
    }
    let run = project.run("cat .yarnrc.yml auth.json").succeeds().never_says("fake-secret");
    run.says("  shop:\n    npmRegistryServer: https://npm.test\n").says("php.test");
}

#[test]
fn no_stand_in_is_committed_and_a_release_s_tracked_files_stay_visible() {
    let project = Project::clean();
    project.run("true").succeeds();
    project.outside(
        "echo A=one > app.env; echo one > a.pem; git add .; git commit -qm env; echo B=two | tee -a app.env a.pem",
    );
    project.run("git commit -qm x app.env").fails("Permission denied");
    // As the release before these names were secret left it.
    let memory = r#"{"version": 1, "tracked": []}"#;
    project.outside(&format!("cd '{}'/workspaces/*; echo '{memory}' > tracked.json", project.state.display()));
    project
        .run("cat app.env; git commit -qm x app.env; cat a.pem")
        .fails("a.pem: Permission denied")
        .says("A=one\nB=two");
}
