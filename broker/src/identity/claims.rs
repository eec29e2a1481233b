//! What an identity token says. Trust policies are written against this, so it cannot change.

use ledger::TokenKey;
use policy::Actor;
use serde_json::{Value, json};

pub const NAMES: [&str; 11] =
    ["iss", "sub", "aud", "iat", "nbf", "exp", "jti", "user", "workspace", "profile", "session"];

const LIFETIME_SECONDS: u64 = 300;

pub fn claims(issuer: &str, audience: &str, actor: &Actor) -> std::io::Result<Value> {
    let escape = TokenKey::escape;
    let profile = actor.profiles.iter().map(|name| escape(name)).collect::<Vec<_>>().join("+");
    let now = jsonwebtoken::get_current_timestamp();
    Ok(json!({
        "iss": issuer,
        // AWS can test only the subject and the audience. The session is left out so that the subject is stable.
        "sub": format!("user:{}:profile:{profile}:workspace:{}", escape(&actor.user), escape(&actor.workspace)),
        "aud": audience,
        "iat": now,
        "nbf": now.saturating_sub(TokenKey::CLOCK_SKEW_SECONDS),
        "exp": now + LIFETIME_SECONDS,
        "jti": ledger::random_hex(16)?,
        "user": actor.user,
        "workspace": actor.workspace,
        "profile": profile,
        "session": actor.session,
    }))
}
