//! The SQLite file that holds the proposals: opening it, and reading from it.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OptionalExtension, Params, TransactionBehavior};

use super::{Payload, Proposal};
use crate::{Ledger, digest};

const VERSION: u32 = 1;

/// How long another process may hold the lock.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "cannot use the proposals in {}: {cause}\nIf another program has that file locked, end it. If it is damaged, \
         restore it or move it aside: the logs are not in it.", path.display()
    )]
    Unusable { path: PathBuf, cause: String },
    /// The store is well, and what was asked of it cannot be done.
    #[error("{0}")]
    Refused(String),
}

pub(super) enum Fault {
    Unusable(String),
    Refused(String),
}

impl<E: std::error::Error> From<E> for Fault {
    fn from(cause: E) -> Self {
        Self::Unusable(cause.to_string())
    }
}

pub struct Proposals {
    connection: Connection,
    ledger: Ledger,
}

#[derive(Default)]
pub struct Filter<'a> {
    pub workspace: Option<&'a str>,
    /// Leave out those that have ended.
    pub only_open: bool,
}

impl Ledger {
    /// `None` if there has never been a proposal.
    pub fn existing_proposals(&self) -> Result<Option<Proposals>, StoreError> {
        self.proposals.symlink_metadata().is_ok().then(|| self.open_proposals()).transpose()
    }

    /// With no daemon, this is what deletes payloads when nobody looks at them. It does so once an hour at most.
    pub fn tidy_proposals(&self) {
        let stamp = self.proposals.with_extension("tidied");
        let age = stamp.metadata().and_then(|status| status.modified()).ok().and_then(|time| time.elapsed().ok());
        if self.proposals.exists() && age.is_none_or(|age| age > Duration::from_hours(1)) {
            // Whoever next uses the store hears what is wrong with it.
            let _ = std::fs::write(stamp, "\n");
            let _ = self.open_proposals().and_then(|mut store| store.transact(|_| Ok(())));
        }
    }

    pub fn open_proposals(&self) -> Result<Proposals, StoreError> {
        let open = || {
            // Closing any descriptor of the file would drop this process's locks on it.
            if !self.proposals.exists() {
                File::options().append(true).create(true).mode(0o600).open(&self.proposals)?;
            }
            let mut connection = Connection::open(&self.proposals)?;
            connection.busy_timeout(PATIENCE)?;
            connection.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON")?;
            migrate(&mut connection)?;
            Ok(Proposals { connection, ledger: self.clone() })
        };
        open().map_err(|fault| self.explain(fault))
    }

    fn explain(&self, fault: Fault) -> StoreError {
        match fault {
            Fault::Unusable(cause) => StoreError::Unusable { path: self.proposals.clone(), cause },
            Fault::Refused(reason) => StoreError::Refused(reason),
        }
    }
}

fn migrate(connection: &mut Connection) -> Result<(), Fault> {
    let version =
        |connection: &Connection| connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0));
    if version(connection)? != VERSION {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        match version(&transaction)? {
            0 => transaction.execute_batch(include_str!("schema.sql"))?,
            VERSION => {}
            _ => return Err(Fault::Unusable("it is from a newer Stockade".into())),
        }
        transaction.commit()?;
    }
    Ok(())
}

impl Proposals {
    /// All or nothing, with no other writer, and on what is true now.
    pub(super) fn transact<T>(&mut self, work: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T, StoreError> {
        let Self { connection, ledger } = self;
        let run = || {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            super::transitions::catch_up(&transaction, ledger)?;
            match work(&transaction) {
                Err(fault @ Fault::Unusable(_)) => Err(fault),
                // A refusal comes before any change of its own.
                result => transaction.commit().map_err(Into::into).and(result),
            }
        };
        run().map_err(|fault| ledger.explain(fault))
    }

    /// By its id, or the start of it.
    pub fn find(&mut self, id: &str) -> Result<Proposal, StoreError> {
        self.transact(|db| {
            let start = format!("p-{}", id.trim().to_lowercase().trim_start_matches("p-"));
            match &ids(db, "substr(id, 1, length(?1)) = ?1 AND length(?1) > 2 LIMIT 2", [&start])?[..] {
                [only] => load(db, only),
                [] => Err(Fault::Refused(format!(
                    "there is no proposal {id:?}\n`stockade review list --all` lists them."
                ))),
                _ => Err(Fault::Refused(format!("several proposals match {id:?}\nGive more of the id."))),
            }
        })
    }

    pub fn get(&mut self, id: &str) -> Result<Proposal, StoreError> {
        self.transact(|db| load(db, id))
    }

    /// Oldest first, one at a time.
    pub fn each(&mut self, filter: &Filter<'_>, mut visit: impl FnMut(Proposal)) -> Result<(), StoreError> {
        self.transact(|db| {
            let open = if filter.only_open { "state IN ('pending', 'approved', 'executing', 'unknown')" } else { "1" };
            let ids =
                ids(db, &format!("{open} AND (?1 IS NULL OR workspace = ?1) ORDER BY rowid"), [filter.workspace])?;
            ids.iter().try_for_each(|id| load(db, id).map(&mut visit))
        })
    }

    /// `None` once it has been deleted. It is refused if it, or the facts, are not what the digest covers.
    pub fn payload(&mut self, proposal: &Proposal) -> Result<Option<Payload>, StoreError> {
        self.transact(|db| {
            let query = "SELECT facts, head, body FROM proposals JOIN payloads ON proposal = id WHERE id = ?1";
            let row =
                db.query_row(query, [&proposal.id], |row| <(String, String, Vec<u8>)>::try_from(row)).optional()?;
            let Some((facts, head, body)) = row else { return Ok(None) };
            if digest_of(&proposal.id, &facts, &head, &body) != proposal.digest {
                return Err(Fault::Refused("its stored content was altered after it was proposed".into()));
            }
            Ok(Some(Payload { body, ..serde_json::from_str(&head)? }))
        })
    }
}

/// JSON holds no NUL, so no part can pass for a piece of the next.
pub(super) fn digest_of(id: &str, facts: &str, head: &str, body: &[u8]) -> String {
    digest(&[id.as_bytes(), facts.as_bytes(), head.as_bytes(), body].join(&0))
}

pub(super) fn ids(db: &Connection, condition: &str, parameters: impl Params) -> Result<Vec<String>, Fault> {
    let mut statement = db.prepare(&format!("SELECT id FROM proposals WHERE {condition}"))?;
    Ok(statement.query_map(parameters, |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub(super) fn load(db: &Connection, id: &str) -> Result<Proposal, Fault> {
    type Row = (String, String, String, Option<String>, i64, Option<i64>);
    let query = "SELECT state, digest, facts, earlier, attempts, deadline FROM proposals WHERE id = ?1";
    let row = db.query_row(query, [id], |row| Row::try_from(row)).optional()?;
    let (state, digest, facts, earlier, attempts, deadline) =
        row.ok_or_else(|| Fault::Refused(format!("there is no proposal {id:?}")))?;
    let mut steps = db.prepare("SELECT step FROM steps WHERE proposal = ?1 ORDER BY rowid")?;
    let steps = steps.query_map([id], |row| row.get::<_, String>(0))?.map(|step| Ok(serde_json::from_str(&step?)?));
    Ok(Proposal {
        id: id.to_owned(),
        state: serde_json::from_value(state.into())?,
        digest,
        facts: serde_json::from_str(&facts)?,
        earlier,
        attempts: attempts.unsigned_abs(),
        deadline: deadline.map(|millis| SystemTime::UNIX_EPOCH + Duration::from_millis(millis.unsigned_abs())),
        steps: steps.collect::<Result<_, Fault>>()?,
    })
}

#[cfg(test)]
impl Proposals {
    pub(super) fn skip_syncs(&mut self) {
        self.connection.execute_batch("PRAGMA synchronous = OFF").unwrap();
    }
}
