//! The agent's own container: the key `image`, a dev container, a home that lasts, and containers beside it.

use crate::host::{GET, Host, SERVE};
use crate::support::{Finish, Live, Machine};

on_each_engine!(
    the_profile_names_an_image_whose_home_lasts,
    the_host_may_replace_gits_config_and_a_masked_file,
    a_dev_container_counts_once_it_is_trusted_and_runs_nothing_on_the_host,
    a_session_in_an_image_has_containers_too,
);

fn in_image(host: &Host, flags: &[&str], script: &str) -> std::process::Command {
    host.stockade(&[&["run"], flags, &["--", "sh", "-ec", script]].concat())
}

fn the_profile_names_an_image_whose_home_lasts(host: &Host) {
    let build = |word| {
        host.engine.build(
            &host.machine,
            "agent",
            &format!(
                "busybox; mkdir root; echo {word} | tee root/tool >mark; echo root:x:0:0::/root:/bin/sh >etc/passwd"
            ),
            &[],
        )
    };
    build("first");
    host.machine.write("../image.toml", "image = 'agent'");
    let run = |flags: &[&str], script| in_image(host, &[&["-p", "../image.toml"], flags].concat(), script).finish();
    run(&[], "cat /mark; echo history >~/kept").succeeds().says("first");
    build("second");
    run(&[], "cat ~/kept; [ $HOME != /root ] || cmp /mark ~/tool").succeeds().says("history");
    run(&["-p", "rust"], "test ! -e ~/kept").succeeds();
    run(&["--image", "plain"], "test ! -e /mark").succeeds();
    run(&["--isolation", "landlock"], "true").exits(125).says("image.toml:1").says("cannot run in an image");
}

fn the_host_may_replace_gits_config_and_a_masked_file(host: &Host) {
    host.machine.outside("git init -q; echo KEY=fake-secret >.env; echo old >.envrc");
    let script = "echo ready; read go; for try in $(seq 600); do ! grep -q fake .env .git/config && ! touch .envrc 2>/dev/null && break; sleep 0.1; done
        cat .env .envrc; echo '[core] fsmonitor = planted' >>.git/config";
    let session = Live::start(&mut in_image(host, &["--image", "plain"], script));
    host.machine.outside("git config remote.a.url https://me:fake-secret@forge.test/a; sed -i s/secret/secret2/ .env; sed -i s/old/new/ .envrc");
    session.resume().succeeds().says("placeholder\nnew").never_says("fake-secret");
    assert!(
        !host.machine.read(".git/config").contains("planted")
            && host.machine.read(".git/config").contains("forge.test")
    );
}

fn a_dev_container_counts_once_it_is_trusted_and_runs_nothing_on_the_host(host: &Host) {
    let machine = &host.machine;
    let trust = || host.stockade(&["trust", "--devcontainer"]).finish();
    let run = |script| in_image(host, &["--devcontainer"], script).finish();
    run("true").exits(125).says("has no .devcontainer/devcontainer.json");
    let others = format!(
        r#""initializeCommand": "touch {}/ran", "runArgs": ["--privileged"], "containerEnv": {{"OWN": "set", "TAKEN": "${{localEnv:HOME}}"}},"#,
        machine.home.display()
    );
    let describe = |source: &str| {
        machine.write(".devcontainer/devcontainer.json", format!("\u{feff}// Ours\r\n{{{source}, {others}}}"))
    };
    describe(r#""image": "plain""#);
    run("true").exits(125).says("stockade trust --devcontainer");
    trust().succeeds().says("image plain");
    run("echo $OWN-${TAKEN:-none}").succeeds().says("set-none").says("`initializeCommand`, `runArgs`");

    machine.write(".devcontainer/Dockerfile", "FROM plain\nARG WORD\nCOPY tools/ needs*.txt /setup/\nENV WORD=$WORD");
    machine.outside("mkdir tools; touch tools/install needs-dev.txt other; echo KEY=fake-secret >tools/.env");
    describe(r#""build": {"dockerfile": "Dockerfile", "context": "..", "args": {"WORD": "built"}}"#);
    run("true").exits(125).says("has changed");
    trust().succeeds().says("- tools/install").never_says("other");
    assert_eq!(run("ls -A /setup; echo $WORD").succeeds().stdout, "install\nneeds-dev.txt\nbuilt\n");
    run("echo planted >tools/install").succeeds().never_says("building");
    run("true").exits(125).says("has changed");

    let compose = "x-base: &base\n  LEVEL: 3\nservices:\n  db:\n    image: other\n  app:\n    environment: *base\n    privileged: true\n    build:
      context: ..\n      dockerfile: .devcontainer/Dockerfile\n      args: [WORD=composed]\n";
    machine.write(".devcontainer/compose.yml", compose);
    describe(r#""dockerComposeFile": "compose.yml", "service": "app""#);
    trust().succeeds();
    run("echo $WORD $LEVEL").succeeds().says("composed 3").says("the service db");
    describe(r#""build": {"dockerfile": "Dockerfile", "context": "../.."}"#);
    trust().exits(125).says("out of the workspace");
    assert!(!machine.has("../ran"));
}

fn a_session_in_an_image_has_containers_too(host: &Host) {
    host.engine.build(
        &host.machine,
        "agent",
        "busybox; cp $(which docker) bin/; add $(which docker) 2>/dev/null || true",
        &[],
    );
    host.machine.write(".env", "KEY=fake-secret");
    let script = format!(
        "{GET}; docker run -d -p 8080:80 {SERVE} beside >/dev/null; get 127.0.0.1:8080; docker run --rm -v $PWD:/app plain cat /app/.env"
    );
    let run = host.session(&["--image", "agent"], &script).finish().succeeds();
    assert_eq!(run.stdout, "beside\nKEY=stockade-placeholder\n");
    host.engine.await_no_container(&host.machine);
}

#[test]
fn a_failed_install_of_a_system_package_points_to_an_image() {
    let machine = Machine::new();
    machine.inside(&[], "sudo apt install -y jq || false").fails("--image or --devcontainer");
    machine.inside(&[], "apt-get --version; false").exits(1).never_says("--devcontainer");
}
