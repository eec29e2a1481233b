//! The SQLite file that holds the proposals: opening it, and reading from it.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Transaction, TransactionBehavior};

use super::{Filter, Payload, Proposal, ProposalReader, StoreError, StoredPayload, Watch, after};
use crate::Ledger;

const VERSION: u32 = 1;

/// How long another process may hold the lock.
const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_WAITS: usize = 40;

pub(super) enum Fault {
    Unusable(String),
    Refused(String),
}

impl<E: std::error::Error> From<E> for Fault {
    fn from(cause: E) -> Self {
        Self::Unusable(cause.to_string())
    }
}

pub struct LocalStore {
    connection: Connection,
    ledger: Ledger,
}

impl Ledger {
    /// `None` if there has never been a proposal.
    pub fn existing_proposals(&self) -> Result<Option<LocalStore>, StoreError> {
        self.proposals.symlink_metadata().is_ok().then(|| self.open_proposals()).transpose()
    }

    /// With no daemon, this is what deletes payloads when nobody looks at them. A file beside the store says when
    /// that is next due, so that most sessions need not open the store.
    pub fn tidy_proposals(&self) {
        let (stamp, changed) = (self.proposals.with_extension("due"), |path: &PathBuf| path.metadata()?.modified());
        let Ok(last_change) = changed(&self.proposals) else { return };
        let due = std::fs::read_to_string(&stamp).ok().and_then(|text| text.trim().parse::<i64>().ok());
        if changed(&stamp).is_ok_and(|noted| noted > last_change) && due > Some(after(Duration::ZERO)) {
            return;
        }
        // Whoever next uses the store hears what is wrong with it.
        let next = |db: &Connection| {
            Ok(db.query_row("SELECT min(deadline) FROM proposals", [], |row| row.get::<_, Option<i64>>(0))?)
        };
        if let Ok(due) = self.open_proposals().and_then(|mut store| store.transact(next)) {
            let _ = std::fs::write(stamp, format!("{}\n", due.unwrap_or(i64::MAX)));
        }
    }

    pub fn open_proposals(&self) -> Result<LocalStore, StoreError> {
        let open = || {
            // Closing any descriptor of the file would drop this process's locks on it.
            if !self.proposals.exists() {
                File::options().append(true).create(true).mode(0o600).open(&self.proposals)?;
            }
            let (connection, path) = (Connection::open(&self.proposals)?, &self.proposals);
            connection.busy_timeout(TIMEOUT)?;
            in_turn(path, || connection.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON"))?;
            migrate(&connection, path)?;
            Ok(LocalStore { connection, ledger: self.clone() })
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

/// SQLite keeps no queue, so in a crowd one may lose many times. It waits on for as long as others get their work done.
fn in_turn<T>(path: &Path, attempt: impl Fn() -> rusqlite::Result<T>) -> rusqlite::Result<T> {
    let changed = || path.metadata().and_then(|status| status.modified()).ok();
    for _ in 1..MAX_WAITS {
        let before = changed();
        match attempt() {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && changed() != before => {}
            result => return result,
        }
    }
    attempt()
}

fn begin<'c>(connection: &'c Connection, path: &Path) -> rusqlite::Result<Transaction<'c>> {
    in_turn(path, || Transaction::new_unchecked(connection, TransactionBehavior::Immediate))
}

fn migrate(connection: &Connection, path: &Path) -> Result<(), Fault> {
    let version =
        |connection: &Connection| connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0));
    if in_turn(path, || version(connection))? != VERSION {
        let transaction = begin(connection, path)?;
        match version(&transaction)? {
            0 => transaction.execute_batch(include_str!("schema.sql"))?,
            VERSION => {}
            _ => return Err(Fault::Unusable("it is from a newer Stockade".into())),
        }
        transaction.commit()?;
    }
    Ok(())
}

impl LocalStore {
    /// All or nothing, with no other writer, and on what is true now.
    pub(super) fn transact<T>(&mut self, work: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T, StoreError> {
        let Self { connection, ledger } = self;
        let run = || {
            let transaction = begin(connection, &ledger.proposals)?;
            super::transitions::catch_up(&transaction, ledger)?;
            match work(&transaction) {
                Err(fault @ Fault::Unusable(_)) => Err(fault),
                // A refusal comes before any change of its own.
                result => transaction.commit().map_err(Into::into).and(result),
            }
        };
        run().map_err(|fault| ledger.explain(fault))
    }
}

impl ProposalReader for LocalStore {
    fn matching(&mut self, start: &str) -> Result<Vec<Proposal>, StoreError> {
        self.transact(|db| {
            ids(db, "substr(id, 1, length(?1)) = ?1 LIMIT 2", [start])?.iter().map(|id| load(db, id)).collect()
        })
    }

    fn get(&mut self, id: &str) -> Result<Proposal, StoreError> {
        self.transact(|db| load(db, id))
    }

    fn precedents(&mut self, proposal: &Proposal) -> Result<Vec<Proposal>, StoreError> {
        self.transact(|db| {
            let mut found = Vec::new();
            for (condition, most) in [("state = 'unknown'", 3), ("state = 'rejected'", 3), ("1", 1)] {
                let earlier = "target = ?1 AND rowid < (SELECT rowid FROM proposals WHERE id = ?2)";
                let query = format!("{condition} AND {earlier} ORDER BY rowid DESC LIMIT {most}");
                let latest = ids(db, &query, [&proposal.metadata.action.resource, &proposal.id])?;
                found.extend(latest.into_iter().filter(|id| !found.contains(id)).collect::<Vec<_>>());
            }
            let mut found = found.iter().map(|id| load(db, id)).collect::<Result<Vec<_>, _>>()?;
            // The same command has another target in another workspace.
            found.retain(|earlier| {
                proposal.metadata.form == super::Form::Network
                    || earlier.metadata.workspace == proposal.metadata.workspace
            });
            Ok(found)
        })
    }

    fn corrections(&mut self, proposal: &Proposal) -> Result<Vec<Proposal>, StoreError> {
        let query = "workspace = ?1 AND id IN (SELECT proposal FROM steps WHERE step ->> '$.unverified.corrects' = ?2)";
        self.transact(|db| {
            ids(db, query, [&proposal.metadata.workspace, &proposal.id])?.iter().map(|id| load(db, id)).collect()
        })
    }

    fn each(&mut self, filter: &Filter, visit: &mut dyn FnMut(Proposal)) -> Result<(), StoreError> {
        self.transact(|db| {
            let open = if filter.only_open { "state IN ('pending', 'approved', 'executing', 'unknown')" } else { "1" };
            ids(db, &format!("{open} ORDER BY rowid"), [])?.iter().try_for_each(|id| load(db, id).map(&mut *visit))
        })
    }

    fn payload(&mut self, proposal: &Proposal) -> Result<Option<Payload>, StoreError> {
        self.transact(|db| Ok(parcel(db, proposal).optional()?))?.map(|parcel| parcel.payload_of(proposal)).transpose()
    }

    /// To look costs little, and decisions come from other processes, which share nothing else.
    fn watch(&self, _: &Proposal) -> Watch {
        Box::new(|| true)
    }
}

pub(super) fn parcel(db: &Connection, proposal: &Proposal) -> rusqlite::Result<StoredPayload> {
    let query = "SELECT facts, head, body FROM proposals JOIN payloads ON proposal = id WHERE id = ?1";
    let (metadata, head, body): (_, _, Vec<u8>) = db.query_row(query, [&proposal.id], |row| row.try_into())?;
    Ok(StoredPayload::new(proposal, metadata, head, hex::encode(body)))
}

pub(super) fn ids(db: &Connection, condition: &str, parameters: impl Params) -> Result<Vec<String>, Fault> {
    let mut statement = db.prepare(&format!("SELECT id FROM proposals WHERE {condition}"))?;
    Ok(statement.query_map(parameters, |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub(super) fn load(db: &Connection, id: &str) -> Result<Proposal, Fault> {
    type Row = (String, String, String, Option<String>, i64, Option<i64>);
    let query = "SELECT state, digest, facts, earlier, attempts, deadline FROM proposals WHERE id = ?1";
    let row = db.query_row(query, [id], |row| Row::try_from(row)).optional()?;
    let (state, digest, metadata, earlier, attempts, deadline) =
        row.ok_or_else(|| Fault::Refused(format!("there is no proposal {id:?}")))?;
    let mut steps = db.prepare("SELECT step FROM steps WHERE proposal = ?1 ORDER BY rowid")?;
    let steps = steps.query_map([id], |row| row.get::<_, String>(0))?.map(|step| Ok(serde_json::from_str(&step?)?));
    Ok(Proposal {
        id: id.to_owned(),
        state: serde_json::from_value(state.into())?,
        digest,
        metadata: serde_json::from_str(&metadata)?,
        earlier,
        attempts: attempts.unsigned_abs(),
        deadline: deadline.map(|millis| SystemTime::UNIX_EPOCH + Duration::from_millis(millis.unsigned_abs())),
        steps: steps.collect::<Result<_, Fault>>()?,
        team: None,
    })
}

#[cfg(test)]
impl LocalStore {
    pub(super) fn skip_syncs(&mut self) {
        self.connection.execute_batch("PRAGMA synchronous = OFF").unwrap();
    }
}
