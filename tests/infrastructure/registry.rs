//! A real registry, with crane.

use std::process::Stdio;

use serde_json::json;

use crate::support::{Daemon, Machine, TestCa, free_port};
use crate::{ALLOWED, check, edit_profile, inside};

#[test]
fn a_new_tag_is_a_write_and_moving_or_deleting_one_is_not() {
    let (machine, ca, port) = (Machine::new(), TestCa::new(), free_port());
    let (certificate, key) = ca.issue(&["registry.test", "127.0.0.1"]);
    let tls = json!({"certificate": machine.write("../cert", certificate.pem()), "key": machine.write("../key", key.serialize_pem())});
    let settings = json!({
        "version": "0.1", "http": {"addr": format!("127.0.0.1:{port}"), "tls": tls, "relativeurls": true},
        "storage": {"filesystem": {"rootdirectory": machine.folder("../registry")}, "delete": {"enabled": true}},
        "auth": {"htpasswd": {"realm": "test", "path": machine.write("../users", format!("dev:{}", include_str!("../containers/password.bcrypt")))}},
    });
    machine.write("../registry.yml", settings.to_string());
    machine.write("../ca.pem", &ca.pem);
    machine.write("../password", "fake-password");
    let mut server = machine.command("docker-registry");
    server.args(["serve", "../registry.yml"]).stdout(Stdio::null()).stderr(Stdio::null());
    let _registry =
        Daemon::start(&mut server, &machine, &["--cacert", "../ca.pem", &format!("https://127.0.0.1:{port}/")]);
    let profile = format!(
        "credentials.registry = {{ kind = 'static', from.file = 'password', send.basic = 'dev' }}
        [hosts.'registry.test']\naccess = 'write'\nenvironment = 'staging'\ncredential = 'registry'
        address = '127.0.0.1:{port}'\nca = 'ca.pem'"
    );
    machine.write("../profile.toml", profile);
    machine.outside("for name in one two; do echo $name >$name; tar cf $name.tar $name; done");
    let tagged = |tag: &str| {
        machine.read(format!("../registry/docker/registry/v2/repositories/app/_manifests/tags/{tag}/current/link"))
    };

    let push = "crane append -f one.tar -t registry.test/app:1; crane append -f two.tar -t registry.test/app:2
        crane tag registry.test/app:1 stable; crane tag registry.test/app:1 stable; crane copy registry.test/app:1 registry.test/other:1
        crane pull registry.test/app:2 pulled.tar; crane ls registry.test/app";
    inside(&machine, push).succeeds().says("stable");
    let (delete, moving) =
        ("crane delete registry.test/app@$(crane digest registry.test/app:1)", "crane tag registry.test/app:2 stable");
    check(&machine, &[("delete-data", delete), ("move-tag", moving)]).says("DENIED");
    assert_eq!(tagged("stable"), tagged("1"));
    machine.review_latest("approve").succeeds();
    check(&machine, &[(ALLOWED, moving)]);
    assert_eq!(tagged("stable"), tagged("2"));

    edit_profile(&machine, "'staging'", "'test'");
    inside(&machine, &format!("{delete}; crane ls registry.test/app | paste -s")).succeeds().says("2\tstable");
}
