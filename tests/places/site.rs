//! A server that is an API and a token service, and a profile that leads to it.

use crate::support::{Finish, Machine, Server, TestCa, reply};

pub const TOKEN: &str = "fake-minted-token";

pub struct Site(pub Server);

impl Site {
    pub fn start(machine: &Machine) -> Self {
        let ca = TestCa::new();
        machine.write("../ca.pem", &ca.pem);
        machine.stockade(&["identity", "init", "--issuer", "https://issuer.test"]).finish().succeeds();
        Self(Server::start(Some(ca.tls(&["api.test", "127.0.0.1"])), |request| async move {
            match request.uri().path() {
                "/token" => {
                    reply(200, format!(r#"{{"access_token": "{TOKEN}", "token_type": "Bearer", "expires_in": 600}}"#))
                }
                _ => reply(200, format!("welcome {:?}\n", request.headers().get("authorization"))),
            }
        }))
    }

    /// `ca` is where the profile finds that file.
    pub fn profile(&self, ca: &str) -> String {
        let address = self.0.address;
        format!(
            "network.ca = '{ca}'
            [hosts.'api.test']
            address = '{address}'
            access = 'write'
            credential = 'main'
            routes = [
              {{ match = 'POST /deploy', verb = 'deploy' }},
              {{ match = 'POST /release', verb = 'deploy', idempotency = 'Idempotency-Key' }},
              {{ match = 'GET /**' }},
            ]
            [credentials.main]
            kind = 'token-exchange'
            endpoint = 'https://{address}/token'
            revocation_endpoint = 'https://{address}/revoke'
            identity_audience = 'sts.amazonaws.com'
            audience = 'orders'\n"
        )
    }

    pub fn calls(&self, path: &str) -> usize {
        self.0.seen().iter().filter(|seen| seen.target == path).count()
    }
}
