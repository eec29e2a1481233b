//! This machine's store of proposals: one SQLite file that all of a user's Stockade processes share.
//! Each method is one transaction, so of two changes that race only one happens. There is no daemon, so each
//! transaction first takes the steps that time or a crash has brought.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use policy::Proof;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use super::machine::{self, Expiry, ProposalDraft};
use super::rows::{self, TransactionError};
use super::{Filter, Payload, Proposal, ProposalMetadata, ProposalReader, ProposalState, Proposed, Ruling};
use super::{ProposalWatch, Step, Store, StoreError, StoredPayload};
use crate::Ledger;
use crate::time::{after, unix_millis};

const VERSION: u32 = 1;

/// How long another process may hold the lock.
const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_WAITS: usize = 40;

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
        let stamp = self.proposals.with_extension("due");
        let changed = |path: &PathBuf| path.metadata()?.modified();
        let Ok(last_change) = changed(&self.proposals) else { return };
        let due = std::fs::read_to_string(&stamp).ok().and_then(|text| text.trim().parse::<i64>().ok());
        if changed(&stamp).is_ok_and(|noted| noted > last_change) && due > Some(after(Duration::ZERO)) {
            return;
        }
        // Whoever next uses the store hears what is wrong with it.
        let next = |db: &Connection, _| {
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
            let path = &self.proposals;
            let connection = Connection::open(path)?;
            connection.busy_timeout(TIMEOUT)?;
            retry_while_busy(path, || {
                connection.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON")
            })?;
            migrate(&connection, path)?;
            Ok(LocalStore { connection, ledger: self.clone() })
        };
        open().map_err(|error| self.store_error(error))
    }

    fn store_error(&self, error: TransactionError) -> StoreError {
        match error {
            TransactionError::Database(cause) => StoreError::Unusable { path: self.proposals.clone(), cause },
            TransactionError::Refused(error) => error,
        }
    }
}

/// SQLite keeps no queue, so in a crowd one may lose many times. It waits on for as long as others get their work done.
fn retry_while_busy<T>(path: &Path, attempt: impl Fn() -> rusqlite::Result<T>) -> rusqlite::Result<T> {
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
    retry_while_busy(path, || Transaction::new_unchecked(connection, TransactionBehavior::Immediate))
}

fn migrate(connection: &Connection, path: &Path) -> rows::Result<()> {
    let version =
        |connection: &Connection| connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0));
    if retry_while_busy(path, || version(connection))? != VERSION {
        let transaction = begin(connection, path)?;
        match version(&transaction)? {
            0 => transaction.execute_batch(include_str!("schema.sql"))?,
            VERSION => {}
            _ => return Err(io::Error::other("it is from a newer Stockade").into()),
        }
        transaction.commit()?;
    }
    Ok(())
}

impl LocalStore {
    /// All or nothing, with no other writer. `work` gets the time at which the lock was won.
    fn transact<T>(&mut self, work: impl FnOnce(&Connection, SystemTime) -> rows::Result<T>) -> Result<T, StoreError> {
        let Self { connection, ledger } = self;
        let run = || {
            let transaction = begin(connection, &ledger.proposals)?;
            let now = SystemTime::now();
            catch_up(&transaction, ledger, now)?;
            match work(&transaction, now) {
                Err(error @ TransactionError::Database(_)) => Err(error),
                // What was saved before a refusal stands.
                result => transaction.commit().map_err(Into::into).and(result),
            }
        };
        run().map_err(|error| ledger.store_error(error))
    }

    pub fn export(&mut self, proposal: &Proposal) -> Result<StoredPayload, StoreError> {
        if proposal.state != ProposalState::Pending {
            return Err(StoreError::NotExportable { id: proposal.id.clone(), state: proposal.state });
        }
        self.transact(|db, _| Ok(rows::payload(db, proposal)?.ok_or(rusqlite::Error::QueryReturnedNoRows)?))
    }

    /// It is pending here for `life`, with `note` on its first step.
    pub fn import(
        &mut self,
        id: &str,
        metadata: &ProposalMetadata,
        payload: &Payload,
        life: Duration,
        note: &str,
    ) -> Result<Proposal, StoreError> {
        self.transact(|db, now| {
            if !rows::ids(db, "id = ?1", [id])?.is_empty() {
                return Err(StoreError::AlreadyImported { id: id.to_owned() }.into());
            }
            let draft =
                ProposalDraft { note: Some(note.into()), ..draft(db, id.into(), metadata.clone(), payload, life)? };
            rows::insert(db, machine::import(draft, now)?)
        })
    }
}

impl ProposalReader for LocalStore {
    fn matching(&mut self, start: &str) -> Result<Vec<Proposal>, StoreError> {
        self.transact(|db, _| rows::select(db, "substr(id, 1, length(?1)) = ?1 LIMIT 2", [start]))
    }

    fn get(&mut self, id: &str) -> Result<Proposal, StoreError> {
        self.transact(|db, _| rows::load(db, id))
    }

    fn precedents(&mut self, Proposal { id, metadata, .. }: &Proposal) -> Result<Vec<Proposal>, StoreError> {
        self.transact(|db, _| {
            machine::precedents(|state, limit| rows::same_target(db, metadata, Some(id), state, limit))
        })
    }

    fn corrections(&mut self, proposal: &Proposal) -> Result<Vec<Proposal>, StoreError> {
        let named = "id IN (SELECT proposal FROM steps WHERE step ->> '$.unverified.corrects' = ?1) ORDER BY rowid";
        let mut found = self.transact(|db, _| rows::select(db, named, [&proposal.id]))?;
        found.retain(|later| machine::corrects(later, proposal));
        Ok(found)
    }

    fn each(&mut self, filter: &Filter, visit: &mut dyn FnMut(Proposal)) -> Result<(), StoreError> {
        let open = if filter.only_open { "state IN ('pending', 'approved', 'executing', 'unknown')" } else { "1" };
        self.transact(|db, _| {
            let ids = rows::ids(db, &format!("{open} ORDER BY rowid"), [])?;
            ids.iter().try_for_each(|id| rows::load(db, id).map(&mut *visit))
        })
    }

    fn payload(&mut self, proposal: &Proposal) -> Result<Option<Payload>, StoreError> {
        let stored = self.transact(|db, _| rows::payload(db, proposal))?;
        Ok(stored.map(|stored| stored.payload_of(proposal)).transpose()?)
    }

    /// To look costs little, and decisions come from other processes, which share nothing else.
    fn watch(&self, _: &Proposal) -> ProposalWatch {
        Box::new(|| true)
    }
}

impl Store for LocalStore {
    fn repeat(&mut self, call: &str, workspace: &str, session: &str) -> Result<Option<Proposal>, StoreError> {
        self.transact(|db, now| repeat(db, call, workspace, session, now))
    }

    fn propose(
        &mut self,
        metadata: ProposalMetadata,
        payload: &Payload,
        pending_for: Duration,
    ) -> Result<Proposed, StoreError> {
        self.transact(|db, now| {
            if let Some(known) = repeat(db, &metadata.call, &metadata.workspace, &metadata.session, now)? {
                return Ok(Proposed::Known(known));
            }
            let pending = rows::ids(db, "state = 'pending' AND workspace = ?1", [&metadata.workspace])?.len();
            let same_call = rows::latest(db, "substr(call, 1, 64) = ?1", [metadata.bare_call()])?;
            let draft = draft(db, format!("p-{}", crate::random_hex(5)?), metadata, payload, pending_for)?;
            rows::insert(db, machine::propose(draft, pending, same_call.as_ref(), now)?).map(Proposed::New)
        })
    }

    fn rule(&mut self, id: &str, mut ruling: Ruling) -> Result<Proposal, StoreError> {
        self.transact(|db, now| {
            let mut proposal = rows::load(db, id)?;
            let ProposalMetadata { authority, requester, .. } = &proposal.metadata;
            (ruling.reviewer, ruling.authority) = match authority.admit(&ruling.proof) {
                Ok(name) => (name.to_owned(), authority.name.clone()),
                // To stop one's own session's call takes no authority.
                Err(_) if !ruling.approves && ruling.proof == Proof::User(requester.clone()) => {
                    (requester.clone(), "owner".into())
                }
                Err(reason) => return Err(StoreError::Unauthorized(reason.into()).into()),
            };
            let payload = if ruling.approves { rows::payload(db, &proposal)? } else { None };
            let quorum = quorum(&proposal);
            machine::rule(&mut proposal, ruling, payload.as_ref(), &quorum, now)?;
            rows::save(db, &proposal).map(|()| proposal)
        })
    }

    fn advance(&mut self, id: &str, from: ProposalState, step: Step) -> Result<(), StoreError> {
        self.transact(|db, now| {
            let mut proposal = rows::load(db, id)?;
            let twin = rows::in_doubt(db, &proposal.metadata.call)?.map(|twin| twin.id);
            let quorum = quorum(&proposal);
            let asked = step.state;
            machine::advance(&mut proposal, from, Step { by: None, ..step }, twin.as_deref(), &quorum, now)?;
            rows::save(db, &proposal)?;
            Ok(machine::check_claim(&proposal, asked)?)
        })
    }
}

fn quorum(proposal: &Proposal) -> impl Fn(&[&Ruling]) -> bool + use<> {
    let authority = proposal.metadata.authority.clone();
    move |rulings| authority.is_met_by(rulings.iter().map(|ruling| &ruling.proof))
}

fn draft(
    db: &Connection,
    id: String,
    metadata: ProposalMetadata,
    payload: &Payload,
    pending_for: Duration,
) -> rows::Result<ProposalDraft> {
    let earlier = rows::same_target(db, &metadata, None, None, 1)?.pop().map(|earlier| earlier.id);
    let head = serde_json::to_string(payload)?;
    Ok(ProposalDraft { id, metadata, head, body: payload.body.clone(), pending_for, earlier, note: None })
}

fn repeat(
    db: &Connection,
    call: &str,
    workspace: &str,
    session: &str,
    now: SystemTime,
) -> rows::Result<Option<Proposal>> {
    // An approval serves one workspace. A call that may be under way blocks its repeat from any.
    let mut known = match rows::in_doubt(db, call)? {
        None => rows::latest(db, "call = ?1 AND workspace = ?2", [call, workspace])?,
        twin => twin,
    };
    let known = known.take_if(|known| machine::repeat(known, session, now));
    known.map(|known| rows::save(db, &known).map(|()| known)).transpose()
}

fn catch_up(db: &Connection, ledger: &Ledger, now: SystemTime) -> rows::Result<()> {
    for id in rows::ids(db, "deadline <= ?1", [unix_millis(now)])? {
        let mut proposal = rows::load(db, &id)?;
        if machine::expire(&mut proposal, now)? == Expiry::PayloadExpired {
            rows::delete_payload(db, &id)?;
        }
        rows::save(db, &proposal)?;
    }
    for mut proposal in rows::select(db, "state = 'executing'", [])? {
        if !proposal.steps.iter().filter_map(|step| step.executor.as_ref()).any(|session| ledger.is_running(session)) {
            let why = "Stockade ended while it was carrying this out";
            machine::interrupt(&mut proposal, ProposalState::Unknown, why, now)?;
            rows::save(db, &proposal)?;
        }
    }
    Ok(())
}

#[cfg(test)]
impl LocalStore {
    pub(super) fn skip_syncs(&mut self) {
        self.connection.execute_batch("PRAGMA synchronous = OFF").unwrap();
    }
}
