//! People's logins. Only a digest of each secret is stored.

use std::time::Duration;

use ledger::wire::LoginOffer;
use ledger::{after, digest, random_hex};
use serde_json::json;

use crate::access::Person;
use crate::db::settings;
use crate::db::{Transaction, now, values};
use crate::error::{BadRequest, Forbidden, Result, StartupError};

/// So that secret scanners know one, and the server tells it from a JWT.
pub const PREFIX: &str = "stockade_";

const LINK_LASTS: Duration = Duration::from_hours(1);
const DOUBLE_CLICK: Duration = Duration::from_secs(10);
const OFFER_LASTS: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LoginKind {
    Browser,
    Terminal,
    Link,
    /// A terminal's, that nobody has confirmed yet.
    Offer,
}

/// Returns its secret.
pub fn create(
    db: &mut Transaction,
    kind: LoginKind,
    code: &str,
    person: Option<&Person>,
    life: Duration,
) -> Result<String> {
    let secret = format!("{PREFIX}{}", random_hex(32)?);
    let name = person.map_or("", |person| &person.name);
    let row =
        values![digest(secret.as_bytes()), policy::word(kind), code, name, json!(person).to_string(), after(life)];
    db.run("INSERT INTO logins VALUES ($1, $2, $3, $4, $5, $6)", row).map(|()| secret)
}

pub fn find(db: &mut Transaction, kind: LoginKind, secret: &str) -> Result<Option<Person>> {
    let query = "SELECT person FROM logins WHERE secret = $1 AND kind = $2 AND expires > $3";
    db.row(query, values![digest(secret.as_bytes()), policy::word(kind), now()])?
        .map(|row| row.json("person"))
        .transpose()
}

pub fn link(db: &mut Transaction, person: &Person) -> Result<String> {
    let url = settings::get(db, settings::URL)?.ok_or(StartupError::UnusedDatabase)?;
    Ok(format!("{url}/login/link?secret={}", create(db, LoginKind::Link, "", Some(person), LINK_LASTS)?))
}

/// Returns the secret of a browser's login. For a moment, the form with this `nonce` can be sent again, since a double
/// click drops the first reply.
pub fn spend_link(db: &mut Transaction, secret: &str, nonce: &str, life: Duration) -> Result<String> {
    let spend = "UPDATE logins SET code = $3, expires = CASE WHEN code = '' THEN $4 ELSE expires END
        WHERE secret = $1 AND kind = 'link' AND expires > $2 AND code IN ('', $3) RETURNING person";
    let (own, until) = (digest(secret.as_bytes()), if nonce.is_empty() { 0 } else { after(DOUBLE_CLICK) });
    let person: Person = db
        .row(spend, values![&own, now(), digest(nonce.as_bytes()), until])?
        .ok_or(Forbidden::SpentLink)?
        .json("person")?;
    // Each start printed one, and there is only one first administrator.
    db.run("DELETE FROM logins WHERE kind = 'link' AND name = $1 AND secret <> $2", values![&person.name, own])?;
    settings::set(db, settings::LINK_USED, "yes")?;
    create(db, LoginKind::Browser, "", Some(&person), life)
}

pub fn offer(db: &mut Transaction, url: &str) -> Result<LoginOffer> {
    let digits = random_hex(5)?.to_uppercase();
    let token = create(db, LoginKind::Offer, &digits, None, OFFER_LASTS)?;
    let code = format!("{}-{}", &digits[..5], &digits[5..]);
    Ok(LoginOffer { token, code, link: format!("{url}/login/terminal"), seconds: OFFER_LASTS.as_secs() })
}

/// It ends with the login of the browser whose `secret` this is, since it has that one's groups.
pub fn confirm(db: &mut Transaction, typed: &str, person: &Person, secret: &str) -> Result<()> {
    let code: String = typed.to_uppercase().chars().filter(char::is_ascii_alphanumeric).collect();
    let confirm = "UPDATE logins SET kind = 'terminal', code = '', name = $1, person = $2,
        expires = COALESCE((SELECT expires FROM logins WHERE secret = $3), 0)
        WHERE code = $4 AND kind = 'offer' AND expires > $5 RETURNING kind";
    let confirmed =
        db.row(confirm, values![&person.name, json!(person).to_string(), digest(secret.as_bytes()), code, now()])?;
    confirmed.map(drop).ok_or_else(|| BadRequest::LoginCode.into())
}

/// A browser's takes with it those of the terminals that it has confirmed, which have its very person and end.
pub fn end(db: &mut Transaction, secret: &str) -> Result<()> {
    let ended = db.row(
        "DELETE FROM logins WHERE secret = $1 RETURNING kind, name, expires",
        values![digest(secret.as_bytes())],
    )?;
    match ended {
        Some(row) if row.text("kind")? == "browser" => db.run(
            "DELETE FROM logins WHERE kind = 'terminal' AND name = $1 AND expires = $2",
            values![row.text("name")?, row.int("expires")?],
        ),
        _ => Ok(()),
    }
}

pub fn end_all(db: &mut Transaction, name: &str) -> Result<usize> {
    // A link that has just been spent has a code, and was no login any more.
    let ended = db.rows("DELETE FROM logins WHERE name = $1 RETURNING code", values![name])?;
    Ok(ended.iter().filter(|row| row.text("code").is_ok_and(str::is_empty)).count())
}

pub fn end_everyone(db: &mut Transaction) -> Result<()> {
    db.run("DELETE FROM logins", &[])
}

pub fn delete_expired(db: &mut Transaction) -> Result<()> {
    db.run("DELETE FROM logins WHERE expires < $1", values![now()])
}
