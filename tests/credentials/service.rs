//! What the mock token services share: the request as they read it, the identities that they trust, and their books.

use std::collections::HashMap;

use hyper::HeaderMap;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, JwkSet};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use rcgen::{KeyPair, PKCS_RSA_SHA256, RsaKeySize};
use serde_json::{Value, json};

use crate::support::{Reply, reply};

pub const LOCAL_ISSUER: &str = "https://issuer.test";
pub const PLATFORM_ISSUER: &str = "https://platform.test";

#[derive(Clone, Debug)]
pub struct Asked {
    /// Like `POST /token`.
    pub route: String,
    pub headers: HeaderMap,
    /// Of the query and the form.
    pub fields: HashMap<String, String>,
    pub json: Value,
}

impl Asked {
    pub fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn bearer(&self) -> &str {
        self.header("authorization").strip_prefix("Bearer ").unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Books {
    pub asked: Vec<Asked>,
    /// Every token that was issued, and every identity token that was shown.
    pub secrets: Vec<String>,
    /// Those that the API accepts.
    pub valid: Vec<String>,
    pub issuers: Vec<(&'static str, JwkSet)>,
}

impl Books {
    /// The claims, or which of the signature, issuer, audience and expiry is wrong.
    pub fn verify(&mut self, token: &str, audience: &str) -> Result<Value, &'static str> {
        self.secrets.extend((!token.is_empty()).then(|| token.to_owned()));
        let id = jsonwebtoken::decode_header(token).ok().and_then(|header| header.kid).unwrap_or_default();
        let (issuer, key) =
            self.issuers.iter().find_map(|(issuer, keys)| Some((issuer, keys.find(&id)?))).ok_or("issuer")?;
        let mut validation = Validation::new(Algorithm::RS256);
        validation.leeway = 0;
        validation.set_issuer(&[issuer]);
        validation.set_audience(&[audience]);
        match jsonwebtoken::decode(token, &DecodingKey::from_jwk(key).unwrap(), &validation) {
            Ok(token) => Ok(token.claims),
            Err(error) => Err(match error.kind() {
                ErrorKind::InvalidAudience => "audience",
                ErrorKind::InvalidIssuer => "issuer",
                ErrorKind::ExpiredSignature => "expiry",
                _ => "signature",
            }),
        }
    }

    /// One that only the token service itself takes.
    pub fn issue_interim(&mut self) -> String {
        self.secrets.push(format!("fake-minted.{}.s3cr3t_value", self.secrets.len()));
        self.secrets.last().unwrap().clone()
    }

    pub fn issue(&mut self) -> String {
        let token = self.issue_interim();
        self.valid.push(token.clone());
        token
    }

    pub fn revoke(&mut self, token: &str) -> bool {
        self.valid.extract_if(.., |valid| valid == token).count() == 1
    }
}

pub fn answer(status: u16, body: Value) -> Reply {
    reply(status, body.to_string())
}

pub fn oauth_error(code: &str, description: &str) -> Reply {
    answer(400, json!({"error": code, "error_description": description}))
}

/// An RSA key, such as a CI platform's or a GitHub App's.
pub struct Signer {
    pub pem: String,
}

impl Signer {
    pub fn new() -> Self {
        Self { pem: KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, RsaKeySize::_2048).unwrap().serialize_pem() }
    }

    pub fn public(&self) -> Jwk {
        let mut key = Jwk::from_encoding_key(&self.private(), Algorithm::RS256).unwrap();
        key.common.key_id = Some("platform".into());
        key
    }

    /// As a platform would issue it. `life` is in seconds.
    pub fn token(&self, subject: &str, audience: &str, life: i64) -> String {
        let now = jsonwebtoken::get_current_timestamp();
        let claims =
            json!({"iss": PLATFORM_ISSUER, "sub": subject, "aud": [audience], "exp": now.saturating_add_signed(life)});
        let header = Header { kid: Some("platform".into()), ..Header::new(Algorithm::RS256) };
        jsonwebtoken::encode(&header, &claims, &self.private()).unwrap()
    }

    fn private(&self) -> EncodingKey {
        EncodingKey::from_rsa_pem(self.pem.as_bytes()).unwrap()
    }
}
