//! One identity token, with the claims that trust policies test. They are read, not verified: the service does that.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ledger::Claims;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::PlatformError;

pub struct IdentityToken {
    text: SecretString,
    claims: Value,
}

impl IdentityToken {
    /// `origin` names where the text came from.
    pub(crate) fn parse(text: &str, origin: &str) -> Result<Self, PlatformError> {
        let text = text.trim();
        let claims = match text.split('.').collect::<Vec<_>>()[..] {
            [_, claims, _] if text.bytes().all(|byte| byte.is_ascii_graphic()) => {
                BASE64_URL_SAFE_NO_PAD.decode(claims).ok()
            }
            _ => None,
        };
        let claims = claims.and_then(|claims| serde_json::from_slice(&claims).ok()).filter(Value::is_object);
        let claims = claims.ok_or_else(|| PlatformError::NotAJwt { origin: origin.into() })?;
        Ok(Self { text: text.into(), claims })
    }

    pub fn expose(&self) -> &str {
        self.text.expose_secret()
    }

    pub fn claims(&self) -> Claims {
        let claim = |name| self.claims[name].as_str().unwrap_or_default().to_owned();
        Claims { issuer: claim("iss"), subject: claim("sub"), audience: self.audiences().join(", ") }
    }

    pub(crate) fn expires(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(self.claims["exp"].as_f64()?).ok()?)
    }

    pub(super) fn audiences(&self) -> Vec<&str> {
        let audience = &self.claims["aud"];
        audience.as_array().into_iter().flatten().chain([audience]).filter_map(Value::as_str).collect()
    }
}
