//! `kind = "static"`: an existing key, read on the host at the start.

use async_trait::async_trait;
use profiles::Static;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{MintAttempt, MintError, Minted, Provider};
use crate::stored_key::{KeyError, is_one_line};

pub struct StaticKey {
    source: String,
    key: SecretString,
}

impl StaticKey {
    pub fn new(settings: &Static, key: SecretString) -> Result<Self, KeyError> {
        if !is_one_line(key.expose_secret()) {
            return Err(KeyError::NotOneLine { from: settings.from.clone() });
        }
        Ok(Self { source: settings.from.to_string(), key })
    }
}

#[async_trait]
impl Provider for StaticKey {
    fn scope(&self) -> Value {
        json!({"from": self.source})
    }

    async fn mint(&self, _: &mut MintAttempt) -> Result<Minted, MintError> {
        Ok(Minted::token(self.key.expose_secret(), None))
    }

    fn is_a_git_password(&self) -> bool {
        true
    }
}
