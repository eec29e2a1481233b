//! Encrypts the signing keys and the payloads with AES-256-GCM, under a key that is not in the database.
//!
//! A stored value reads `sealed:KEY-ID:BASE64`. Its row's name is authenticated with it, so it cannot be moved.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Transaction, values};
use crate::error::{Result, ServerError, StartupError};

const MARK: &str = "sealed:";
const MIN_KEY_LENGTH: usize = 32;
const ROWS_AT_ONCE: usize = 20;

/// A table, the column that names a row, the encrypted column, and which rows.
const SEALED: [(&str, &str, &str, &str); 3] = [
    ("settings", "name", "value", "name = 'decision_seed'"),
    ("token_keys", "public", "pem", "1 = 1"),
    ("payloads", "proposal", "parcel", "1 = 1"),
];

/// Each with its id. The first encrypts. With none, nothing is encrypted.
#[derive(Default)]
pub struct DatabaseKeys(Vec<(String, RandomizedNonceKey)>);

impl DatabaseKeys {
    /// One or more random texts, apart by white space or commas.
    pub fn parse(text: &str) -> Result<Self> {
        let key = |secret: &str| {
            let bytes = digest(&SHA256, format!("stockade database key {secret}").as_bytes());
            let key = RandomizedNonceKey::new(&AES_256_GCM, bytes.as_ref())
                .ok()
                .filter(|_| secret.len() >= MIN_KEY_LENGTH)?;
            Some((format!("{:.12}", ledger::digest(bytes.as_ref())), key))
        };
        let secrets = text.split(|c: char| c.is_whitespace() || c == ',').filter(|secret| !secret.is_empty());
        let keys = secrets.map(key).collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty());
        Ok(Self(keys.ok_or(StartupError::WeakKey)?))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Transaction {
    pub fn seal(&self, row: &str, text: &str) -> Result<String> {
        let Some((id, key)) = self.keys.0.first() else { return Ok(text.into()) };
        let mut bytes = text.as_bytes().to_vec();
        let nonce = key.seal_in_place_append_tag(Aad::from(row), &mut bytes).map_err(ServerError::database)?;
        Ok(format!("{MARK}{id}:{}", BASE64_STANDARD.encode([&nonce.as_ref()[..], &bytes].concat())))
    }

    /// What was stored with no key is returned as it is.
    pub fn unseal(&self, row: &str, stored: &str) -> Result<String> {
        let Some((id, sealed)) = stored.strip_prefix(MARK).and_then(|rest| rest.split_once(':')) else {
            return Ok(stored.into());
        };
        let (_, key) = self.keys.0.iter().find(|(known, _)| known == id).ok_or(StartupError::OtherKey)?;
        let open = || {
            let mut bytes = BASE64_STANDARD.decode(sealed).ok()?;
            let (nonce, rest) = bytes.split_at_mut_checked(NONCE_LEN)?;
            let text = key.open_in_place(Nonce::try_assume_unique_for_key(nonce).ok()?, Aad::from(row), rest).ok()?;
            String::from_utf8(text.to_vec()).ok()
        };
        open().ok_or_else(|| ServerError::database("an encrypted value has been changed"))
    }

    /// Encrypts a few of the values that are not under the first key. Returns whether there may be more.
    pub fn seal_older(&mut self) -> Result<bool> {
        let Some(current) = self.keys.0.first().map(|(id, _)| format!("{MARK}{id}:")) else { return Ok(false) };
        for (table, name, column, which) in SEALED {
            let older = format!(
                "SELECT {name} AS name, {column} AS stored FROM {table}
                 WHERE {which} AND substr({column}, 1, {}) <> $1 LIMIT {ROWS_AT_ONCE}",
                current.len()
            );
            let rows = self.rows(&older, values![&current])?;
            for row in &rows {
                let sealed = self.seal(row.text("name")?, &self.unseal(row.text("name")?, row.text("stored")?)?)?;
                self.run(
                    &format!("UPDATE {table} SET {column} = $2 WHERE {name} = $1"),
                    values![row.text("name")?, sealed],
                )?;
            }
            if !rows.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
