//! AssumeRoleWithWebIdentity, for one role that trusts one issuer.

use std::collections::HashMap;
use std::error::Error;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::sigv4::hex;
use crate::{Refusal, refuse};

const ROLE: &str = "arn:aws:iam::123456789012:role/agent";
const AUDIENCE: &str = "sts.amazonaws.com";

#[derive(Clone)]
pub struct Session {
    pub secret: String,
    pub token: String,
    pub expires: SystemTime,
    pub policy: Value,
}

pub struct TokenService {
    keys: JwkSet,
    validation: Validation,
    sessions: Mutex<HashMap<String, Session>>,
    /// Lets the demo search the sandbox's output for the real values.
    minted: fs::File,
}

impl TokenService {
    pub fn open(folder: &Path) -> Result<Self, Box<dyn Error>> {
        let published = |name| fs::read(folder.join("issuer/.well-known").join(name));
        let discovery: Value = serde_json::from_slice(&published("openid-configuration")?)?;
        let mut validation = Validation::new(Algorithm::RS256);
        validation.set_issuer(&[discovery["issuer"].as_str().ok_or("the discovery document names no issuer")?]);
        validation.set_audience(&[AUDIENCE]);
        validation.set_required_spec_claims(&["iss", "aud", "sub", "exp"]);
        let keys = serde_json::from_slice(&published("jwks.json")?)?;
        Ok(Self { keys, validation, sessions: Mutex::default(), minted: fs::File::create(folder.join("minted"))? })
    }

    pub fn session(&self, key_id: &str) -> Option<Session> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner).get(key_id).cloned()
    }

    pub fn mint(&self, form: &[u8]) -> Result<String, Refusal> {
        let form = String::from_utf8_lossy(form).replace('+', " ");
        let field = |name: &str| {
            let value = form.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
            percent_decode_str(value.unwrap_or_default()).decode_utf8_lossy()
        };
        if field("Action") != "AssumeRoleWithWebIdentity" || field("RoleArn") != ROLE {
            return Err(Refusal("AccessDenied", format!("only {ROLE} can be assumed, with a web identity")));
        }
        self.verify(&field("WebIdentityToken")).map_err(refuse("InvalidIdentityToken"))?;
        let seconds = field("DurationSeconds").parse().ok().filter(|seconds| (900..=43200).contains(seconds));
        let seconds = seconds.ok_or("the duration is out of range").map_err(refuse("ValidationError"))?;
        let policy = serde_json::from_str(&field("Policy")).map_err(refuse("MalformedPolicyDocument"))?;

        let expires = SystemTime::now() + Duration::from_secs(seconds);
        let (key_id, secret, token) = (random("DEMO")?, random("demo-secret-")?, random("demo-token-")?);
        writeln!(&self.minted, "{key_id}\n{secret}\n{token}").map_err(refuse("InternalFailure"))?;
        let reply = format!(
            "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
             <AccessKeyId>{key_id}</AccessKeyId><SecretAccessKey>{secret}</SecretAccessKey>\
             <SessionToken>{token}</SessionToken><Expiration>{}</Expiration>\
             </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>",
            humantime::format_rfc3339_seconds(expires)
        );
        let session = Session { secret, token, expires, policy };
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner).insert(key_id, session);
        Ok(reply)
    }

    fn verify(&self, token: &str) -> Result<(), Box<dyn Error>> {
        let key_id = jsonwebtoken::decode_header(token)?.kid.unwrap_or_default();
        let key = self.keys.find(&key_id).ok_or("the token's key is not published")?;
        jsonwebtoken::decode::<Value>(token, &DecodingKey::from_jwk(key)?, &self.validation)?;
        Ok(())
    }
}

fn random(prefix: &str) -> Result<String, Refusal> {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).map_err(refuse("InternalFailure"))?;
    Ok(format!("{prefix}{}", hex(bytes)))
}
