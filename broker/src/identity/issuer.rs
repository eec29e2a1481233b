//! The local OpenID Connect issuer: a signing key, the documents that publish it, and its tokens.

use std::path::{Path, PathBuf};
use std::{fs, io};

use jsonwebtoken::EncodingKey;
use jsonwebtoken::jwk::{Jwk, JwkSet};
use ledger::TokenKey;
use net::BoxError;
use policy::Actor;
use profiles::ServiceUrl;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::claims;

const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum IssuerError {
    #[error("this machine has no identity yet\nMake one with `stockade identity init --issuer URL`.")]
    Missing,
    #[error("an identity already exists in {}\nUse `stockade identity rotate` for a new key, or remove that file to start over.", .0.display())]
    Exists(PathBuf),
    #[error("cannot use the identity in {}: {cause}\nRestore that file, or remove it and run `stockade identity init`.", path.display())]
    Unusable { path: PathBuf, cause: BoxError },
}

pub struct Issuer {
    path: PathBuf,
    stored: IssuerFile,
}

#[derive(Serialize, Deserialize)]
struct IssuerFile {
    version: u32,
    issuer: String,
    /// In PKCS #8 PEM.
    signing_key: String,
    /// The public half of the key before the last rotation.
    previous_key: Option<Jwk>,
}

impl Issuer {
    pub fn create(path: &Path, url: &ServiceUrl) -> Result<Self, IssuerError> {
        let signing_key = TokenKey::generate().map_err(unusable(path))?;
        let stored = IssuerFile { version: VERSION, issuer: url.as_str().to_owned(), signing_key, previous_key: None };
        match ledger::create_private(path, &serde_json::to_vec(&stored).map_err(unusable(path))?) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(IssuerError::Exists(path.to_owned())),
            written => written.map(|()| Self { path: path.to_owned(), stored }).map_err(unusable(path)),
        }
    }

    pub fn open(path: &Path) -> Result<Self, IssuerError> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(IssuerError::Missing),
            read => read.map_err(unusable(path))?,
        };
        // Serde's own message could quote the key.
        let stored: IssuerFile = serde_json::from_slice(&bytes).map_err(|_| "it is damaged").map_err(unusable(path))?;
        if stored.version != VERSION {
            return Err(unusable(path)("it is from a newer Stockade"));
        }
        // A damaged key should stop a session at its start, and not at its first request.
        EncodingKey::from_rsa_pem(stored.signing_key.as_bytes()).map_err(unusable(path))?;
        Ok(Self { path: path.to_owned(), stored })
    }

    /// The old key signs no more, but stays published until the next rotation.
    pub fn rotate(&mut self) -> Result<(), IssuerError> {
        self.stored.previous_key = Some(self.key()?.public);
        self.stored.signing_key = TokenKey::generate().map_err(unusable(&self.path))?;
        let bytes = serde_json::to_vec(&self.stored).map_err(unusable(&self.path))?;
        ledger::replace_private(&self.path, &bytes).map_err(unusable(&self.path))
    }

    pub fn url(&self) -> &str {
        &self.stored.issuer
    }

    pub fn discovery(&self) -> Value {
        TokenKey::discovery(self.url(), &claims::NAMES)
    }

    pub fn key_set(&self) -> Result<Value, IssuerError> {
        let keys = [self.key()?.public].into_iter().chain(self.stored.previous_key.clone()).collect();
        serde_json::to_value(JwkSet { keys }).map_err(unusable(&self.path))
    }

    pub(super) fn token(
        &self,
        actor: &Actor,
        audience: &str,
        mut claims: Map<String, Value>,
    ) -> Result<SecretString, IssuerError> {
        let usual = claims::claims(self.url(), audience, actor).map_err(unusable(&self.path))?;
        claims.extend(usual.as_object().cloned().unwrap_or_default());
        self.key()?.sign(&claims).map(Into::into).map_err(unusable(&self.path))
    }

    fn key(&self) -> Result<TokenKey, IssuerError> {
        TokenKey::from_pem(&self.stored.signing_key).map_err(unusable(&self.path))
    }
}

fn unusable<E: Into<BoxError>>(path: &Path) -> impl FnOnce(E) -> IssuerError {
    move |cause| IssuerError::Unusable { path: path.to_owned(), cause: cause.into() }
}
