//! One connection's state, with no I/O.
//!
//! Each message that goes to the server waits in a queue until its reply comes. So the gate knows which Parse, Bind or
//! PREPARE took effect, and hence which statement a name stands for. Messages pass as they are, under the client's names.
//!
//! `plan` says what a client's message would run, `send` carries out the verdict, and `replies` follows the server.
//! A refused statement is replaced by one that the server finds faulty, and that error is reworded. So the transaction
//! and the protocol stay just as after any other error.

mod plan;
mod replies;
mod request;
mod rewrite;
mod send;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use policy::sql::Tables;

pub use self::plan::StatementCheck;
pub use self::replies::{READ_ONLY_DEFAULT, check_setting};
use self::request::{Budget, Charge};
pub use self::request::{ClientRequest, Query};
pub use self::rewrite::GUARD;
use self::rewrite::Rewording;
use super::wire;

#[derive(Clone, Copy, Default)]
pub struct ConnectionMode {
    pub is_read_only: bool,
    /// Each transaction may get another connection to the server, which other clients use too.
    pub is_pooled: bool,
}

/// `G` is a grant: whatever the caller attaches to a statement that it allows, and gets back with the outcome.
pub struct Machine<G> {
    mode: ConnectionMode,
    pub tables: Tables,
    pub to_server: Vec<u8>,
    /// Those that have ended, for the caller to take.
    pub finished: Vec<Batch<G>>,
    budget: Budget,
    /// The server has each name as this statement, or not at all. No other name is ever run.
    statements: HashMap<Vec<u8>, PreparedStatement>,
    /// Those that have not run yet, and whose verdict depends on when they do.
    portals: HashMap<Vec<u8>, Arc<Portal>>,
    pending: VecDeque<Pending<G>>,
    /// The one that the server is answering.
    batch: Batch<G>,
    /// The portal of the last message, if that was a Bind, and what it was judged as.
    just_bound: Option<(Vec<u8>, Arc<Query>)>,
    /// How many have ended.
    transactions: u64,
    /// After an error in the extended protocol, the server ignores all but Sync.
    is_skipping: bool,
    is_copying: bool,
    /// In the batch that is being sent.
    has_committed: bool,
    /// The server may be holding replies back.
    needs_flush: bool,
    /// How much of a reply is still to be passed on unread.
    passing: usize,
}

/// All that one ReadyForQuery ends.
pub struct Batch<G> {
    pub grants: Vec<G>,
    /// The server's message.
    pub error: Option<String>,
    pub is_in_transaction: bool,
}

#[derive(Clone)]
struct PreparedStatement {
    query: Arc<Query>,
    /// For one from SQL's PREPARE, how many transactions had ended before it.
    by_sql: Option<u64>,
}

struct Portal {
    query: Arc<Query>,
    values: Vec<u8>,
    _charge: Charge,
}

/// What a message does to the server's names. `None` removes one.
enum StateChange {
    Statement(Vec<u8>, Option<PreparedStatement>),
    Portal(Vec<u8>, Option<Arc<Portal>>),
    AllStatements,
}

/// A message that the server has yet to answer.
struct Pending<G> {
    tag: u8,
    /// The client did not send it, and gets no reply to it but an error.
    is_own: bool,
    /// If it succeeds.
    change: Option<StateChange>,
    /// Those of its PREPARE, DEALLOCATE and DISCARD statements, in order.
    changes_by_sql: VecDeque<StateChange>,
    /// It may start a COPY FROM STDIN, which changes how the server takes the next message.
    may_copy: bool,
    grant: Option<G>,
    rewording: Rewording,
}

impl<G> Default for Batch<G> {
    fn default() -> Self {
        Self { grants: Vec::new(), error: None, is_in_transaction: false }
    }
}

impl<G> Pending<G> {
    fn new(tag: u8) -> Self {
        Self {
            tag,
            is_own: false,
            change: None,
            changes_by_sql: VecDeque::new(),
            may_copy: false,
            grant: None,
            rewording: Rewording::default(),
        }
    }

    fn ends_batch(&self) -> bool {
        b"SQF".contains(&self.tag)
    }
}

impl<G> Machine<G> {
    pub fn new(mode: ConnectionMode, tables: Tables) -> Self {
        Self {
            mode,
            tables,
            to_server: Vec::new(),
            finished: Vec::new(),
            budget: Budget::default(),
            statements: HashMap::new(),
            portals: HashMap::new(),
            pending: VecDeque::new(),
            batch: Batch::default(),
            just_bound: None,
            transactions: 0,
            is_skipping: false,
            is_copying: false,
            has_committed: false,
            needs_flush: false,
            passing: 0,
        }
    }

    pub fn decode<'b>(&self, tag: u8, body: &'b [u8]) -> io::Result<ClientRequest<'b>> {
        ClientRequest::decode(tag, body, self.mode.is_read_only, &self.budget)
    }

    /// A pooled connection can keep no setting, so there each transaction is made read-only by itself.
    fn needs_guard(&self) -> bool {
        self.mode.is_read_only && self.mode.is_pooled
    }
}
