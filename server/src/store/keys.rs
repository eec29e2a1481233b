//! The key that signs decisions, which never changes, and those that sign identity tokens, which do.

use std::time::Duration;

use ledger::{SigningKey, TokenKey, after, random_hex};
use serde_json::{Value, json};

use super::proposals;
use crate::db::settings;
use crate::db::{Transaction, ago, now, values};
use crate::error::{Dependency, Result, ServerError};

/// A key is published this long before it signs, for those who keep the set. Or for half its life, if that is less.
const NOTICE: Duration = Duration::from_hours(24);

/// After its successor has begun to sign. No token lasts as long.
const KEPT_FOR: Duration = Duration::from_hours(24);

pub fn decision_key(db: &mut Transaction) -> Result<SigningKey> {
    let new = db.seal(settings::DECISION_SEED, &random_hex(32)?)?;
    let stored = settings::set_once(db, settings::DECISION_SEED, &new)?;
    Ok(SigningKey::from_seed(&db.unseal(settings::DECISION_SEED, &stored)?)?)
}

pub fn signing(db: &mut Transaction) -> Result<TokenKey> {
    let row = db.row(
        "SELECT pem, public FROM token_keys WHERE signs_from <= $1 ORDER BY signs_from DESC LIMIT 1",
        values![now()],
    )?;
    let missing = || ServerError::Unavailable { what: Dependency::TokenKey, cause: "it has none yet".into() };
    let row = row.ok_or_else(missing)?;
    Ok(TokenKey::from_pem(&db.unseal(row.text("public")?, row.text("pem")?)?)?)
}

pub fn published(db: &mut Transaction) -> Result<Vec<Value>> {
    db.rows("SELECT public FROM token_keys ORDER BY signs_from DESC", &[])?
        .iter()
        .map(|row| row.json("public"))
        .collect()
}

/// When the next key should begin to sign, if it is time to make it.
pub fn next_due(db: &mut Transaction, every: Duration) -> Result<Option<i64>> {
    let Some(newest) = db.row("SELECT signs_from FROM token_keys ORDER BY signs_from DESC LIMIT 1", &[])? else {
        return Ok(Some(now()));
    };
    let notice = NOTICE.min(every / 2);
    Ok((newest.int("signs_from")? < ago(every - notice)).then(|| after(notice)))
}

pub struct NewKey {
    pem: String,
    public: String,
}

impl NewKey {
    /// It takes a while, so no transaction waits for it.
    pub fn generate() -> Result<Self> {
        let pem = TokenKey::generate().map_err(ServerError::database)?;
        Ok(Self { public: json!(TokenKey::from_pem(&pem)?.public).to_string(), pem })
    }

    /// Unless another replica has made one meanwhile.
    pub fn add_if_due(self, db: &mut Transaction, every: Duration) -> Result<()> {
        proposals::lock(db)?;
        let superseded =
            "DELETE FROM token_keys WHERE signs_from < (SELECT max(signs_from) FROM token_keys WHERE signs_from < $1)";
        db.run(superseded, values![ago(KEPT_FOR)])?;
        next_due(db, every)?.map_or(Ok(()), |signs_from| self.add(db, signs_from))
    }

    pub fn sign_from_now(self, db: &mut Transaction, drops_old_keys: bool) -> Result<()> {
        proposals::lock(db)?;
        let now = now();
        db.run("DELETE FROM token_keys WHERE signs_from >= $1", values![if drops_old_keys { 0 } else { now }])?;
        self.add(db, now)
    }

    fn add(self, db: &mut Transaction, signs_from: i64) -> Result<()> {
        let pem = db.seal(&self.public, &self.pem)?;
        db.run("INSERT INTO token_keys VALUES ($1, $2, $3)", values![signs_from, pem, self.public])
    }
}
