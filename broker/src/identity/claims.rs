//! What an identity token says. Trust policies are written against this, so it cannot change.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use policy::Actor;
use serde_json::{Value, json};

pub const NAMES: [&str; 11] =
    ["iss", "sub", "aud", "iat", "nbf", "exp", "jti", "user", "workspace", "profile", "session"];

const LIFETIME_SECONDS: u64 = 300;
const CLOCK_SKEW_SECONDS: u64 = 60;

/// No name can pass for a separator in the subject, or for a wildcard in a trust policy.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@').remove(b'/');

pub fn claims(issuer: &str, audience: &str, actor: &Actor) -> Result<Value, aws_lc_rs::error::Unspecified> {
    let escape = |text: &str| utf8_percent_encode(text, ESCAPED).to_string();
    let profile = actor.profiles.iter().map(|name| escape(name)).collect::<Vec<_>>().join("+");
    let now = jsonwebtoken::get_current_timestamp();
    let mut id = [0; 16];
    aws_lc_rs::rand::fill(&mut id)?;
    Ok(json!({
        "iss": issuer,
        // AWS can test only the subject and the audience. The session is left out so that the subject is stable.
        "sub": format!("user:{}:profile:{profile}:workspace:{}", escape(&actor.user), escape(&actor.workspace)),
        "aud": audience,
        "iat": now,
        "nbf": now.saturating_sub(CLOCK_SKEW_SECONDS),
        "exp": now + LIFETIME_SECONDS,
        "jti": hex::encode(id),
        "user": actor.user,
        "workspace": actor.workspace,
        "profile": profile,
        "session": actor.session,
    }))
}
