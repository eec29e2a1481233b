//! `kind = "ssh"`: a private key that is read at the start, or else the user's agent.

use std::sync::Arc;

use async_trait::async_trait;
use profiles::Ssh;
use russh::keys::PrivateKey;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{MintAttempt, MintError, Minted, Provider, Secret};
use crate::stored_key::KeyError;

pub struct SshKey {
    source: String,
    key: Option<Arc<PrivateKey>>,
}

impl SshKey {
    pub fn new(settings: &Ssh, text: &SecretString) -> Result<Self, KeyError> {
        let Some(source) = &settings.from else { return Ok(Self { source: "the SSH agent".into(), key: None }) };
        let key = russh::keys::decode_secret_key(text.expose_secret(), None)
            .map_err(|cause| KeyError::NotSsh { from: source.clone(), cause })?;
        Ok(Self { source: source.to_string(), key: Some(key.into()) })
    }
}

#[async_trait]
impl Provider for SshKey {
    fn scope(&self) -> Value {
        json!({"from": self.source})
    }

    async fn mint(&self, _: &mut MintAttempt) -> Result<Minted, MintError> {
        Ok(Minted { secret: Secret::SshKey(self.key.clone()), expires: None, is_volatile: false })
    }
}
