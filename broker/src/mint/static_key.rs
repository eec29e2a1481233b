//! `kind = "static"`: an existing key, read on the host at the start, or asked of a program when it is needed.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use profiles::{CredentialKind, LoginUrl, SecretSource, Static};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{MintAttempt, MintError, Minted, Provider, ProviderInputs, Secret};
use crate::stored_key::{self, HostProgramFinder, KeyError, is_one_line};

/// The program may ask to unlock a keyring, in a window of its own.
const PROGRAM_TIMEOUT: Duration = Duration::from_mins(1);

pub struct StaticKey {
    settings: Static,
    /// Empty if it is asked for when it is needed.
    key: SecretString,
    launcher: HostProgramFinder,
}

impl StaticKey {
    pub fn new(settings: Static, inputs: ProviderInputs<'_>) -> Result<Self, KeyError> {
        if settings.refresh().is_none() && !is_one_line(inputs.key.expose_secret()) {
            return Err(KeyError::NotOneLine { from: settings.from });
        }
        Ok(Self { settings, key: inputs.key, launcher: inputs.launcher.clone() })
    }

    /// The user, if the program names one, and the key.
    async fn ask(&self) -> Result<(Option<String>, String), net::BoxError> {
        let (source, launcher) = (self.settings.from.clone(), self.launcher.clone());
        let asking = tokio::task::spawn_blocking(move || stored_key::ask_quietly(&source, &launcher, PROGRAM_TIMEOUT));
        let output = asking.await??;
        let field = |name| output.expose_secret().lines().find_map(|line| line.strip_prefix(name));
        let (user, key) = match self.settings.from {
            SecretSource::Git(_) => (field("username="), field("password=").unwrap_or_default()),
            _ => (None, output.expose_secret().trim()),
        };
        // GitLab's API takes a token only as a bearer's.
        let user = user.filter(|user| !key.starts_with("glpat-") && *user != "oauth2");
        Ok((user.map(Into::into), is_one_line(key).then(|| key.into()).ok_or("it printed no key")?))
    }
}

#[async_trait]
impl Provider for StaticKey {
    fn scope(&self) -> Value {
        json!({"from": self.settings.from.to_string()})
    }

    async fn mint(&self, _: &mut MintAttempt) -> Result<Minted, MintError> {
        let (from, key) = (&self.settings.from, self.key.expose_secret());
        let url = LoginUrl::parse(key).filter(|_| matches!(from, SecretSource::Dotenv(_)));
        let (user, value) = match (self.settings.refresh(), url.map(|url| url.login())) {
            (Some(_), _) => self.ask().await.map_err(|cause| MintError::LoginLapsed {
                cause: format!("cannot get {from}: {}", cause.to_string().lines().next().unwrap_or_default()),
                command: self.settings.renewal().unwrap_or_else(|| "its program".into()),
            })?,
            (None, Some([user, password])) => (Some(user), password),
            (None, None) => (None, key.to_owned()),
        };
        let secret = Secret::Token { value: value.into(), user: user.filter(|_| self.settings.send().is_none()) };
        Ok(Minted { secret, expires: self.settings.refresh().map(|life| SystemTime::now() + life), is_volatile: false })
    }

    fn is_a_git_password(&self) -> bool {
        true
    }
}
