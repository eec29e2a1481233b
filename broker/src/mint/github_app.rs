//! `kind = "github-app"`: an installation token for the named repositories and permissions.

use async_trait::async_trait;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use profiles::{GithubApp, Level};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use super::attempt::{assumed_expiry, expiry_at};
use super::{Attempt, Minted, Placeholders, Provider, github};
use crate::token_service::Call;

const ADVICE: &str = "Check that `key` belongs to `app`, that the app is installed on each repository with these \
    permissions, and this machine's clock.";

pub struct App {
    settings: GithubApp,
    key: EncodingKey,
}

impl App {
    pub fn new(settings: GithubApp, key: &SecretString) -> Result<Self, String> {
        // A CI variable often holds the line ends as `\n`.
        let key = Some(key.expose_secret().replace("\\n", "\n")).filter(|pem| pem.contains("PRIVATE KEY"));
        let key = key.and_then(|pem| EncodingKey::from_rsa_pem(pem.as_bytes()).ok()).ok_or_else(|| {
            format!("{} is not an RSA private key\nGive the whole .pem file from the app's settings.", settings.key)
        })?;
        Ok(Self { settings, key })
    }

    /// GitHub takes ten minutes at most, and its clock may differ.
    fn assertion(&self) -> Result<String, String> {
        let now = jsonwebtoken::get_current_timestamp();
        let claims = json!({"iss": self.settings.app.to_string(), "iat": now.saturating_sub(60), "exp": now + 300});
        jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &self.key)
            .map_err(|cause| format!("cannot sign with {}: {cause}\nMake a new key for the app.", self.settings.key))
    }

    async fn installation(&self, attempt: &Attempt, assertion: &str) -> Result<String, String> {
        if let Some(id) = &self.settings.installation {
            return Ok(id.to_string());
        }
        let first = self.settings.repositories.first().map_or("", String::as_str);
        let call = Call::get(format!("{}/repos/{first}/installation", self.settings.endpoint()));
        let id = attempt.call(github::api(call, assertion), ADVICE).await?["id"].as_u64();
        Ok(id.ok_or("the token service's reply names no installation\nCheck `endpoint`.")?.to_string())
    }

    /// What GitHub does not understand in a request, it may leave unlimited.
    fn is_wider_than_asked(&self, reply: &Value) -> bool {
        let was_asked = |(name, level): (&String, &Value)| {
            let asked = self.settings.permissions.get(name).copied().or((name == "metadata").then_some(Level::Read));
            Level::deserialize(level).is_ok_and(|level| Some(level) <= asked)
        };
        let names = self.settings.repository_names();
        let was_named = |repository: &Value| {
            names.iter().any(|name| name.eq_ignore_ascii_case(repository["name"].as_str().unwrap_or_default()))
        };
        reply["repository_selection"] == "all"
            || !reply["permissions"].as_object().into_iter().flatten().all(was_asked)
            || !reply["repositories"].as_array().into_iter().flatten().all(was_named)
    }
}

#[async_trait]
impl Provider for App {
    fn scope(&self) -> Value {
        json!({"repositories": self.settings.repositories, "permissions": self.settings.permissions})
    }

    async fn mint(&self, attempt: &mut Attempt) -> Result<Minted, String> {
        let (endpoint, assertion) = (self.settings.endpoint(), self.assertion()?);
        attempt.conceal(&assertion);
        let url =
            format!("{endpoint}/app/installations/{}/access_tokens", self.installation(attempt, &assertion).await?);
        let asked = json!({"repositories": self.settings.repository_names(), "permissions": self.settings.permissions});
        let reply = attempt.call(github::api(Call::json(url, &asked), &assertion), ADVICE).await?;
        let (token, expires) = (attempt.token_in(&reply, "token")?, expiry_at(&reply["expires_at"]));
        attempt.revoke_later(github::revocation(endpoint, token), expires);
        if self.is_wider_than_asked(&reply) {
            return Err(
                "GitHub granted more than was asked for\nCheck the names in `permissions` and `repositories`.".into()
            );
        }
        Ok(Minted::token(token, Some(expires.unwrap_or_else(assumed_expiry))))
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
