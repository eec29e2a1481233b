//! Builds, pulls and pushes.

use std::process::Stdio;

use crate::host::Host;
use crate::support::{Daemon, Finish, Server, free_port, reply};

on_each_engine!(
    a_build_works_and_its_image_goes_with_the_session,
    a_build_cannot_use_the_engines_own_reach,
    a_pull_is_a_read_and_a_push_is_a_write
);

/// That of `dev:fake-password`.
const LOGIN: &str = "ZGV2OmZha2UtcGFzc3dvcmQ=";

fn a_build_works_and_its_image_goes_with_the_session(host: &Host) {
    let dockerfile = "# syntax=docker/dockerfile:1\r\nARG BASE=plain\r\nFROM ${BASE} AS build\r\nARG WORD\r\nARG TARGETOS\r\nCOPY . /src\r\n\
        RUN --mount=type=cache,target=/cache ls -A /src >/list && \\\r\n  echo $WORD $TARGETOS >>/list\r\n\
        FROM plain\r\nCOPY --from=build /list /list\r\nCMD [\"cat\", \"/list\"]\r\n";
    host.machine.write("deep/App.Dockerfile", dockerfile);
    host.machine.write(".dockerignore", "ignored");
    host.machine.outside("touch ignored shown; echo KEY=fake-secret >.env");
    let build = "docker build -f deep/App.Dockerfile --build-arg WORD=given";
    let script = format!(
        "{build} -t app . >/dev/null; docker run --rm app; {build} --compress --target build -t app:early . | grep -ic 'using cache' >/dev/null
        docker run --rm app:early cat /src/.env; docker images --format '{{{{.Repository}}}}:{{{{.Tag}}}}' app | sort; docker rmi app:early
        printf 'FROM plain\\nRUN exit 3' | docker build - >/dev/null 2>&1 || echo failed"
    );
    let said = host.inside(&script).succeeds().stdout;
    assert_eq!(
        said,
        ".env\ndeep\nshown\ngiven linux\nKEY=stockade-placeholder\napp:early\napp:latest\nUntagged: app:early\nfailed\n"
    );
    host.assert_no_container();
    // The other is Stockade's own, which has no files.
    assert_eq!(host.as_user("images -aq").lines().count(), 2);
}

fn a_build_cannot_use_the_engines_own_reach(host: &Host) {
    let canary = Server::start(None, |_| async { reply(200, "the-hosts-own") });
    let url = format!("http://{}/file", canary.address);
    host.machine.write("../trap/Dockerfile", format!("FROM plain\nONBUILD ADD {url} /x"));
    let mut build = host.engine.command(&host.machine, &["build", "-t", "trap", "../trap"]);
    build.envs([("BUILDAH_FORMAT", "docker"), ("DOCKER_BUILDKIT", "0")]).finish().succeeds();
    let lines = [
        format!("ADD {url} /x"),
        format!("ENV U={url}\\nADD $U /x"),
        format!("RUN --network=host wget {url}"),
        "FROM trap".into(),
    ];
    let mut script = String::from_iter(lines.map(|line| {
        format!("printf 'FROM plain\\n{line}' >Dockerfile; docker build . 2>&1 | grep -c container-limit\n")
    }));
    script += &format!(
        "printf 'FROM plain\\nRUN wget {url}' >Dockerfile; docker build --network host . 2>&1 | grep -c container-limit
        docker build . 2>&1 | grep -c 'Connection refused'"
    );
    assert_eq!(host.inside(&script).succeeds().stdout, "1\n".repeat(6));
    assert!(canary.seen().is_empty());
}

fn a_pull_is_a_read_and_a_push_is_a_write(host: &Host) {
    let (machine, name) = (&host.machine, format!("localhost:{}", free_port()));
    // The password is `fake-password`.
    machine.write("../htpasswd", format!("dev:{}", include_str!("password.bcrypt")));
    let settings = serde_json::json!({
        "version": "0.1", "log": {"level": "error"}, "http": {"addr": name}, "storage": {"filesystem": {"rootdirectory": machine.folder("../registry")}},
        "auth": {"htpasswd": {"realm": "test", "path": machine.home.join("htpasswd")}},
    });
    machine.write("../registry.yml", settings.to_string());
    machine
        .write("../.config/containers/registries.conf", format!("[[registry]]\nlocation = '{name}'\ninsecure = true"));
    let mut server = machine.command("docker-registry");
    let _registry = Daemon::start(
        server.args(["serve", "../registry.yml"]).stdout(Stdio::null()).stderr(Stdio::null()),
        machine,
        &[&format!("http://{name}/")],
    );
    machine.write("../.docker/config.json", serde_json::json!({"auths": {&name: {"auth": LOGIN}}}).to_string());
    machine.write("Dockerfile", "FROM plain\nRUN echo from-the-registry >/mark");

    let with = |access: &str, script: &str| host.session(&["--host", &format!("{name}{access}")], script).finish();
    let push = format!(
        "docker build -q -t {name}/app:1 .; docker push {name}/app:1; docker run --rm {name}/app:1 true; ! grep -rs {LOGIN} ~"
    );
    let once_approved = |access| {
        with(access, &push).fails("rule deploy");
        machine.review_latest("approve").succeeds();
        with(access, &push)
    };
    once_approved("").fails("rule read-only-host");
    assert!(!machine.has("../registry/docker/registry/v2/repositories/app"));
    once_approved("=write").succeeds();
    assert!(!host.as_user("images").contains("/app"));

    let run = format!("docker run --rm {name}/app:1 cat /mark");
    host.inside(&run).exits(125).says("rule unlisted-host");
    with("", &run).succeeds().says("from-the-registry");
    host.inside(&format!("docker pull {name}/app:1; {run}")).succeeds().says("is there already");
}
