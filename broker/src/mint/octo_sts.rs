//! `kind = "octo-sts"`: the identity token for a GitHub token, with no app key on this machine.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use profiles::{HostPattern, OctoSts};
use serde_json::{Value, json};

use super::{MintAttempt, MintError, Minted, Placeholders, Provider, ProviderInputs, github};
use crate::token_service::{ServiceRequest, query};

/// That of every installation token. The reply does not say.
const LIFE: Duration = Duration::from_hours(1);

const ADVICE: &str = "Check that octo-sts is installed on `scope`, and that the policy file is on the default branch \
    and fits the identity token. `stockade identity setup` prints one.";

pub struct OctoStsProvider {
    settings: OctoSts,
    api: Option<String>,
}

impl OctoStsProvider {
    pub fn new(settings: OctoSts, ProviderInputs { name, hosts, .. }: &ProviderInputs<'_>) -> Self {
        let bound = hosts.iter().filter(|(_, host)| host.credential.as_deref() == Some(name));
        Self { settings, api: api_among(&bound.map(|(pattern, _)| pattern).collect::<Vec<_>>()) }
    }
}

/// Where the token is revoked. It follows from the credential's hosts, so that the token goes to no other GitHub.
fn api_among(hosts: &[&HostPattern]) -> Option<String> {
    let exact = || hosts.iter().filter(|host| !host.subdomains);
    if let Some(api) = exact().find(|host| host.name.as_str().starts_with("api.")) {
        return Some(format!("https://{api}"));
    }
    if hosts.iter().any(|host| ["github.com", "raw.githubusercontent.com"].contains(&host.name.as_str())) {
        return Some("https://api.github.com".into());
    }
    exact().next().map(|server| format!("https://{server}/api/v3"))
}

#[async_trait]
impl Provider for OctoStsProvider {
    fn scope(&self) -> Value {
        json!({"scope": self.settings.scope, "identity": self.settings.identity})
    }

    async fn mint(&self, attempt: &mut MintAttempt) -> Result<Minted, MintError> {
        let identity = attempt.identity().await?;
        let expires = Some(SystemTime::now() + LIFE);
        let asked = query(&[("scope", &self.settings.scope), ("identity", &self.settings.identity)]);
        let call = ServiceRequest::get(format!("{}/sts/exchange?{asked}", self.settings.endpoint()));
        let reply = attempt.call(call.bearer(identity.expose()), ADVICE).await?;
        let token = attempt.token_in(&reply, "token")?;
        if let Some(api) = &self.api {
            attempt.revoke_later(github::revocation(api, token), expires);
        }
        Ok(Minted::token(token, expires))
    }

    fn placeholders(&self, stand_in: &str) -> Placeholders {
        github::placeholders(stand_in)
    }

    fn is_a_git_password(&self) -> bool {
        true
    }

    fn revokes(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_revoked_only_at_the_github_that_it_is_bound_to() {
        for (hosts, api) in [
            ("github.com", Some("https://api.github.com")),
            ("*.github.com", Some("https://api.github.com")),
            ("forge.test api.forge.test", Some("https://api.forge.test")),
            ("forge.test:8443", Some("https://forge.test:8443/api/v3")),
            ("*.forge.test", None),
        ] {
            let hosts: Vec<HostPattern> = hosts.split(' ').map(|host| host.parse().unwrap()).collect();
            assert_eq!(api_among(&hosts.iter().collect::<Vec<_>>()).as_deref(), api);
        }
    }
}
