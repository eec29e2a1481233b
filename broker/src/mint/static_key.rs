//! `kind = "static"`: an existing key, read on the host at the start.

use async_trait::async_trait;
use profiles::Static;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{Attempt, Minted, Provider};
use crate::stored_key::is_one_line;

pub struct StaticKey {
    source: String,
    key: SecretString,
}

impl StaticKey {
    pub fn new(settings: &Static, key: SecretString) -> Result<Self, String> {
        if !is_one_line(key.expose_secret()) {
            return Err(format!("{} holds more than one line of ASCII text\nLeave only the key in it.", settings.from));
        }
        Ok(Self { source: settings.from.to_string(), key })
    }
}

#[async_trait]
impl Provider for StaticKey {
    fn scope(&self) -> Value {
        json!({"from": self.source})
    }

    async fn mint(&self, _: &mut Attempt) -> Result<Minted, String> {
        Ok(Minted::token(self.key.expose_secret(), None))
    }

    fn is_a_git_password(&self) -> bool {
        true
    }
}
