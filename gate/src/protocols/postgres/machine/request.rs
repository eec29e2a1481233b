//! A client's message, taken apart as far as the gate needs it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use policy::sql::{self, Command, HELD_PREFIX, MAX_NAME, Statement};

use super::wire::{self, broken};

/// What an entry costs beside its text, so that empty ones count too.
const OVERHEAD: usize = 1 << 10;
pub const NO_TYPES: &[u8] = &[0; 2];

#[derive(Clone, Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not in UTF-8")]
    Encoding,
    #[error("call the function with SELECT, and not by its number")]
    FunctionNumber,
    #[error(transparent)]
    Sql(sql::SqlError),
}

fn parse(text: &str) -> Result<Vec<Statement>, Unreadable> {
    sql::parse(text).map_err(Unreadable::Sql)
}

pub struct ClientRequest<'b> {
    pub tag: u8,
    pub body: &'b [u8],
    pub message: ClientMessage<'b>,
}

pub enum ClientMessage<'b> {
    /// `rest` follows the text, and is empty unless the message is faulty.
    Query {
        query: Arc<Query>,
        rest: &'b [u8],
    },
    FunctionCall {
        query: Arc<Query>,
        values: &'b [u8],
    },
    Parse {
        name: &'b [u8],
        query: Arc<Query>,
    },
    Bind {
        portal: &'b [u8],
        name: &'b [u8],
        values: &'b [u8],
    },
    Execute {
        portal: &'b [u8],
    },
    Describe,
    Close {
        kind: u8,
        name: &'b [u8],
    },
    Sync,
    Flush,
    CopyData,
    /// CopyDone or CopyFail.
    CopyEnd,
    Terminate,
}

pub struct Query {
    pub text: Vec<u8>,
    /// Or why they cannot be read.
    pub statements: Result<Vec<Statement>, Unreadable>,
    /// Of its parameters, as a Parse gives them.
    pub types: Vec<u8>,
    _charge: Charge,
}

/// Counts the bytes that one connection's statements and portals take in the gate.
#[derive(Default)]
pub struct Budget(Arc<AtomicUsize>);

pub struct Charge(Arc<AtomicUsize>, usize);

impl Budget {
    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.fetch_add(bytes + OVERHEAD, Ordering::Relaxed);
        Charge(Arc::clone(&self.0), bytes + OVERHEAD)
    }

    pub fn used(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn query(&self, text: Vec<u8>, statements: Result<Vec<Statement>, Unreadable>, types: &[u8]) -> Arc<Query> {
        Arc::new(Query { _charge: self.charge(text.len() + types.len()), text, statements, types: types.into() })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

impl Query {
    pub fn each(&self) -> impl Iterator<Item = &Statement> {
        self.statements.iter().flatten()
    }

    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        self.each().filter_map(|statement| statement.command.as_ref())
    }

    pub fn depends_on_order(&self) -> bool {
        self.statements.is_err() || self.each().any(Statement::depends_on_order)
    }
}

impl<'b> ClientRequest<'b> {
    pub fn decode(tag: u8, body: &'b [u8], is_read_only: bool, budget: &Budget) -> io::Result<Self> {
        let read = |text: &[u8], types| {
            let statements = str::from_utf8(text).map_err(|_| Unreadable::Encoding).and_then(parse);
            let mut text = text.to_vec();
            // Some drivers ask for READ WRITE in every transaction. The length stays, and so each error's position.
            for span in statements.iter().flatten().flat_map(|statement| &statement.read_write) {
                if is_read_only {
                    text.splice(span.clone(), *b"ONLY ");
                }
            }
            budget.query(text, statements, types)
        };
        let (mut rest, cut_short) = (body, || broken("a message is cut short"));
        let message = match tag {
            b'Q' => ClientMessage::Query { query: read(wire::string(&mut rest)?, NO_TYPES), rest },
            b'F' => {
                let (oid, values) = body.split_first_chunk().ok_or_else(cut_short)?;
                ClientMessage::FunctionCall { query: function_call(u32::from_be_bytes(*oid), budget), values }
            }
            b'P' => ClientMessage::Parse { name: name(&mut rest)?, query: read(wire::string(&mut rest)?, rest) },
            b'B' => ClientMessage::Bind { portal: name(&mut rest)?, name: name(&mut rest)?, values: rest },
            b'E' => ClientMessage::Execute { portal: name(&mut rest)? },
            b'D' | b'C' => {
                let kind = *rest.split_off_first().ok_or_else(cut_short)?;
                let name = name(&mut rest)?;
                if tag == b'D' { ClientMessage::Describe } else { ClientMessage::Close { kind, name } }
            }
            b'S' => ClientMessage::Sync,
            b'H' => ClientMessage::Flush,
            b'd' => ClientMessage::CopyData,
            b'c' | b'f' => ClientMessage::CopyEnd,
            b'X' => ClientMessage::Terminate,
            _ => return Err(broken("the client sent a message that the gate does not know")),
        };
        Ok(Self { tag, body, message })
    }
}

/// The SELECT that a call by number stands for.
fn function_call(oid: u32, budget: &Budget) -> Arc<Query> {
    let known = sql::function_by_oid(oid).map(|name| format!("SELECT {name}()"));
    let statements = known.as_deref().ok_or(Unreadable::FunctionNumber).and_then(parse);
    budget.query(known.unwrap_or_else(|| format!("-- The function with the OID {oid}")).into(), statements, NO_TYPES)
}

/// Of a statement or a portal.
fn name<'b>(body: &mut &'b [u8]) -> io::Result<&'b [u8]> {
    let name = wire::string(body)?;
    if name.starts_with(HELD_PREFIX.as_bytes()) {
        return Err(broken(format!("names that start with {HELD_PREFIX} are the gate's")));
    }
    Ok(name)
}

/// As much of a name as the server goes by.
pub fn key(name: &[u8]) -> &[u8] {
    &name[..name.len().min(MAX_NAME)]
}
