//! The server's Helm chart: a real API server accepts it, and the server starts on what it lays out.

use std::process::Stdio;

use serde_json::Value;

use crate::cluster::Cluster;
use crate::support::{Daemon, Finish, Postgres, free_port};

const VALUES: &str = r#"
url: https://stockade.test
image: { repository: registry.test/stockade }
ingress: { enabled: true, className: nginx, tlsSecret: certificate }
config: |
  administrators = ["*@acme.test"]
  [projects.shop]
  rules = ["team.cedar"]
  managed = "managed.toml"
files:
  team.cedar: '@id("a") @why("{{ Text }}: \"quoted\"") forbid (principal, action, resource) when { resource.tier > 2 };'
  managed.toml: |
    [ceiling]
    hosts = ["*.acme.test"]
"#;

#[test]
fn it_passes_lint_and_the_restricted_pod_standard_and_its_server_starts_on_postgresql() {
    let cluster = Cluster::start();
    let machine = &cluster.machine;
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/helm/stockade");
    std::process::Command::new("cp").args(["-r", chart]).arg(&machine.workspace).finish().succeeds();
    machine.write("values.yaml", VALUES);
    let helm = |arguments: &str| machine.command("helm").args(arguments.split(' ')).finish();
    helm("lint --strict stockade").succeeds();
    helm("lint --strict stockade -f values.yaml").succeeds();
    helm("install team stockade -n shop").fails("Set `");
    helm("install team stockade -n shop -f values.yaml --set replica=3").fails("replica");

    cluster.kubectl("label namespace shop pod-security.kubernetes.io/warn=restricted");
    cluster.kubectl("-n shop create deployment control --image a").says("would violate");
    helm("install team stockade -n shop -f values.yaml")
        .succeeds()
        .says("stockade serve link")
        .never_says("would violate");
    cluster.kubectl("-n shop get service,ingress,poddisruptionbudget team-stockade");

    let get = |kind: &str| {
        serde_json::from_str::<Value>(&cluster.kubectl(&format!("-n shop get {kind} team-stockade -o json")).stdout)
            .unwrap()
    };
    for (name, text) in get("configmap")["data"].as_object().unwrap() {
        machine.write(format!("mounted/{name}"), text.as_str().unwrap());
    }
    let container = get("deployment")["spec"]["template"]["spec"]["containers"][0].clone();
    assert_eq!(container["image"], concat!("registry.test/stockade:", env!("CARGO_PKG_VERSION")));
    let (postgres, listen) = (Postgres::start(machine), format!("127.0.0.1:{}", free_port()));
    let mount = container["volumeMounts"][0]["mountPath"].as_str().unwrap();
    let here = |word: &Value| word.as_str().unwrap().replace("0.0.0.0:7380", &listen).replace(mount, "mounted");
    let values = [postgres.url(), "fake-database-key-0123456789-0123456789".into()];
    let secret = Vec::from_iter(
        container["env"].as_array().unwrap().iter().map(|one| one["name"].as_str().unwrap()).zip(values),
    );
    let mut server = machine.stockade(&[]);
    server
        .args(container["args"].as_array().unwrap().iter().map(here))
        .env_clear()
        .envs(secret.clone())
        .stdout(Stdio::null());
    let health = format!("http://{listen}{}", container["readinessProbe"]["httpGet"]["path"].as_str().unwrap());
    let _server = Daemon::start(&mut server, machine, &[&health]);
    machine
        .stockade(&["serve", "link"])
        .env_clear()
        .envs(secret)
        .finish()
        .succeeds()
        .says("https://stockade.test/login/link");
}
