//! The key of an OpenID Connect issuer, on one machine or a team's, and the document that publishes it.

use jsonwebtoken::errors::Result;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse, ThumbprintHash};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rcgen::{KeyPair, PKCS_RSA_SHA256, RsaKeySize};
use serde::Serialize;
use serde_json::{Value, json};

/// The one algorithm that AWS, Google and Azure all accept.
const ALGORITHM: Algorithm = Algorithm::RS256;

pub struct TokenKey {
    private: EncodingKey,
    pub public: Jwk,
}

impl TokenKey {
    /// Where the key set is published, beneath the issuer's URL.
    pub const KEY_SET: &str = ".well-known/jwks.json";
    pub const DISCOVERY: &str = ".well-known/openid-configuration";

    /// A token counts from this long before it was made.
    pub const CLOCK_SKEW_SECONDS: u64 = 60;

    /// So that no name can pass for a separator in a subject, or for a wildcard in a trust policy.
    pub fn escape(name: &str) -> String {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@').remove(b'/');
        utf8_percent_encode(name, ESCAPED).to_string()
    }

    /// In PKCS #8 PEM.
    pub fn generate() -> std::result::Result<String, rcgen::Error> {
        Ok(KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, RsaKeySize::_2048)?.serialize_pem())
    }

    pub fn from_pem(pem: &str) -> Result<Self> {
        let private = EncodingKey::from_rsa_pem(pem.as_bytes())?;
        let mut public = Jwk::from_encoding_key(&private, ALGORITHM)?;
        public.common.key_id = Some(public.thumbprint(ThumbprintHash::SHA256)?);
        public.common.public_key_use = Some(PublicKeyUse::Signature);
        Ok(Self { private, public })
    }

    pub fn sign(&self, claims: &impl Serialize) -> Result<String> {
        let header = Header { kid: self.public.common.key_id.clone(), ..Header::new(ALGORITHM) };
        jsonwebtoken::encode(&header, claims, &self.private)
    }

    pub fn discovery(issuer: &str, claims: &[&str]) -> Value {
        json!({
            "issuer": issuer,
            "jwks_uri": format!("{issuer}/{}", Self::KEY_SET),
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": [ALGORITHM],
            "claims_supported": claims,
        })
    }
}
