//! A real Vault, configured by what `identity setup` prints.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::scene::{GET, Scene};
use crate::support::{Daemon, Finish, Run, Server, free_port, publish_identity, reply, vault_server};

const STORED: &str = "fake-stored-in-vault";

struct Vault {
    scene: Scene,
    url: String,
    _process: Daemon,
    _issuer: Server,
}

impl Vault {
    /// The scene's own service stands in for a RabbitMQ, in which Vault makes and removes users.
    fn start() -> Self {
        let scene = Scene::new("", |asked, books| {
            books.secrets.extend(asked.json["password"].as_str().map(str::to_owned));
            reply(204, "")
        });
        let (machine, address) = (&scene.machine, format!("127.0.0.1:{}", free_port()));
        std::fs::remove_file(machine.state.join("identity.json")).unwrap();
        let _issuer = publish_identity(machine);
        let mut server = vault_server(machine, &address);
        server.env("SSL_CERT_FILE", "../ca.pem");
        let url = format!("http://{address}");
        let _process =
            Daemon::start(&mut server, machine, &["-H", "X-Vault-Token: root", &format!("{url}/v1/secret/config")]);
        Self { scene, url, _process, _issuer }
    }

    fn as_root(&self, script: &str) -> Run {
        self.scene.machine.outside(&format!("export VAULT_ADDR={} VAULT_TOKEN=root\n{script}", self.url))
    }

    fn read(&self, keys: &str) {
        self.scene.set_credential(&format!("kind = 'vault'\nendpoint = '{}'\nrole = 'agent'\n{keys}", self.url));
    }

    fn set_up(&self) {
        self.as_root(&self.scene.stockade(&["identity", "setup"]).succeeds().stdout);
    }

    /// Beside the root's.
    fn logins(&self) -> usize {
        self.as_root("vault list -format=yaml auth/token/accessors").stdout.lines().count() - 1
    }
}

#[test]
fn a_stored_secret_is_attached_and_the_login_is_revoked() {
    let vault = Vault::start();
    let scene = &vault.scene;
    vault.as_root(&format!("vault kv put secret/app token={STORED}; vault kv put secret/other token=other"));
    scene.books().valid.push(STORED.into());
    scene.books().secrets.push(STORED.into());
    vault.read("path = 'secret/data/app'\nfield = 'token'");
    vault.set_up();
    scene.works_and_leaks_nothing(GET).says("welcome").never_says("hvs.");
    assert_eq!((vault.logins(), scene.machine.records("revoke").len()), (0, 1));
    scene.stockade(&["doctor"]).succeeds().says("main (vault)");

    for (keys, reason) in [
        ("path = 'secret/data/app'\nfield = 'tokn'", "Its fields are: token."),
        ("path = 'secret/data/other'\nfield = 'token'", "permission denied"),
        ("path = 'secret/data/app'\nfield = 'token'\naudience = 'other'", "invalid audience"),
    ] {
        vault.read(keys);
        scene.run(GET).fails(reason).never_says(STORED);
    }
    vault.read("path = 'secret/data/app'\nfield = 'token'");
    let profile = scene.machine.home.join("profile.toml");
    let mut elsewhere = scene.machine.stockade(&["doctor", "-p", profile.to_str().unwrap()]);
    elsewhere
        .current_dir(scene.machine.folder("../elsewhere"))
        .finish()
        .exits(1)
        .says("invalid subject")
        .says("/elsewhere\"");
    assert_eq!(vault.logins(), 0);
}

#[test]
fn a_dynamic_secret_is_sent_as_its_user_and_its_lease_is_revoked() {
    let vault = Vault::start();
    let scene = &vault.scene;
    let server = format!("connection_uri={} username=a password=b verify_connection=false", scene.service_url());
    let connect = format!("vault write rabbitmq/config/connection {server}");
    vault.as_root(&format!(
        "vault secrets enable rabbitmq; vault write rabbitmq/roles/reader tags=management; {connect}"
    ));
    vault.read("path = 'rabbitmq/creds/reader'\nfield = 'password'\nuser_field = 'username'");
    vault.set_up();
    scene.run(GET).fails("username_template");
    vault.as_root(&format!("{connect} username_template='agent-{{{{random 8}}}}'"));
    scene.books().asked.clear();
    scene.works_and_leaks_nothing("curl -sS https://api.test/");

    let asked = scene.books().asked.clone();
    let user = asked[0].route.strip_prefix("PUT /api/users/").unwrap();
    let login = BASE64_STANDARD.encode(format!("{user}:{}", asked[0].json["password"].as_str().unwrap()));
    assert_eq!(scene.api.seen()[0].headers["authorization"], format!("Basic {login}"));
    assert_eq!(asked.last().unwrap().route, format!("DELETE /api/users/{user}"));
}

#[test]
fn the_set_up_serves_every_credential_that_shares_a_role() {
    let vault = Vault::start();
    vault.as_root("vault kv put secret/app token=fake-first; vault kv put secret/other token=fake-second");
    let second = format!("kind = 'vault'\nendpoint = '{}'\nrole = 'agent'\npath = 'secret/data/other'", vault.url);
    vault.read(&format!(
        "path = 'secret/data/app'\nfield = 'token'\n[hosts.'b.test']\ncredential = 'second'
        [credentials.second]\n{second}\nfield = 'token'"
    ));
    vault.set_up();
    vault.scene.stockade(&["doctor"]).succeeds().says("main (vault)").says("second (vault)");
}
