//! Reads the client's messages, and passes on those whose statements are permitted.
//!
//! A prepared statement is judged at each Bind. The server may have skipped a Parse, and so know a name as an older
//! statement than the gate does. So one that is not allowed outright is prepared under a name that is never used again.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use ledger::Form;
use policy::sql::{self, HELD_PREFIX, LONGEST_QUERY, Statement, Tables};
use policy::{Call, Deed, Finding, Verdict};
use profiles::{ResourceKind, Verb};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::replies::{BUFFER, Batch, REFUSED, Replies};
use super::wire::{self, broken};
use super::{Connection, counts};
use crate::gate::body::BUFFER_BUDGET;
use crate::gate::reply;
use crate::gate::review::{self, Asked, STORED};
use crate::permit::{Permit, Refusal};

const MOST_PREPARED: usize = 20_000;
const MOST_READS_KNOWN: usize = 10_000;
const MOST_UNANSWERED: usize = 10_000;
/// The server tells names apart by no more than this.
const LONGEST_NAME: usize = 63;

pub struct Query {
    /// `None` if it is too long for a proposal.
    pub text: Option<String>,
    /// Or why they cannot be read.
    pub statements: Result<Vec<Statement>, String>,
    /// Of its parameters, as a Parse gives them.
    pub types: Vec<u8>,
    /// Its name on the server, if that is not the client's own.
    held_as: Option<Vec<u8>>,
}

struct Reader<'a, W> {
    connection: &'a Connection<'a>,
    permit: &'a Permit,
    replies: &'a Replies,
    server: W,
    output: Vec<u8>,
    prepared: HashMap<Vec<u8>, Arc<Query>>,
    held: u64,
    /// The same read of the same table is decided and logged once for each connection.
    allowed_reads: HashSet<(String, String)>,
    /// The portal of a held statement, which must be run next.
    bound: Option<Vec<u8>>,
    /// Since the last Sync.
    has_refused: bool,
    has_committed: bool,
    /// The server ignores a Sync that comes while it takes a COPY.
    ended_with_sync: bool,
}

pub async fn judge(
    connection: &Connection<'_>,
    permit: &Permit,
    replies: &Replies,
    mut client: impl AsyncRead + Unpin,
    server: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let (output, prepared, held, allowed_reads, bound, has_refused, has_committed, ended_with_sync) =
        Default::default();
    let mut reader = Reader {
        connection,
        permit,
        replies,
        server,
        output,
        prepared,
        held,
        allowed_reads,
        bound,
        has_refused,
        has_committed,
        ended_with_sync,
    };
    let (mut input, mut share) = (BytesMut::new(), None);
    loop {
        while let Some((tag, length)) = wire::header(&input, LONGEST_QUERY)? {
            if length > STORED.bytes && share.is_none() {
                reader.flush().await?;
                share = BUFFER_BUDGET.acquire_many(length as u32).await.ok();
            }
            let Some(body) = wire::take(&mut input, length) else { break };
            reader.take(tag, &body).await?;
            if share.take().is_some() {
                input = BytesMut::from(&input[..]);
            }
        }
        reader.flush().await?;
        input.reserve(BUFFER);
        if client.read_buf(&mut input).await? == 0 {
            return Ok(());
        }
    }
}

impl Query {
    fn new(text: &[u8], types: &[u8]) -> Self {
        let text = str::from_utf8(text);
        let statements = text.map_err(|_| "it is not in UTF-8".to_owned()).and_then(sql::parse);
        Self {
            text: text.ok().filter(|text| text.len() <= STORED.bytes).map(str::to_owned),
            statements,
            types: types.into(),
            held_as: None,
        }
    }

    pub fn any(&self, holds: impl Fn(&Statement) -> bool) -> bool {
        self.statements.iter().flatten().any(holds)
    }
}

impl<'a, W: AsyncWrite + Unpin> Reader<'a, W> {
    async fn flush(&mut self) -> io::Result<()> {
        self.permit.sent.add(self.output.len());
        self.server.write_all(&self.output).await?;
        self.output.clear();
        self.output.shrink_to(BUFFER);
        self.server.flush().await
    }

    async fn wait_for_server(&mut self, unanswered: usize) -> io::Result<()> {
        if self.replies.unanswered() > unanswered {
            self.flush().await?;
            self.replies.until_at_most(unanswered).await;
        }
        Ok(())
    }

    fn send(&mut self, tag: u8, parts: &[&[u8]]) {
        self.output.extend(wire::message(tag, parts));
    }

    async fn take(&mut self, tag: u8, body: &[u8]) -> io::Result<()> {
        if !b"dcfX".contains(&tag) {
            // If a function lifts the read-only default, the server says so at the end of that batch.
            self.wait_for_server(if self.connection.login.is_read_only { 0 } else { MOST_UNANSWERED }).await?;
        }
        let mut rest = body;
        if !b"DH".contains(&tag)
            && self.bound.take().is_some_and(|portal| tag != b'E' || wire::string(&mut rest).ok() != Some(&portal))
        {
            return Err(broken(
                "a statement that changes the schema, or that was approved, must be executed right after its Bind",
            ));
        }
        match tag {
            b'S' => {
                self.send(tag, &[]);
                self.end_batch(true);
            }
            // After an error the server skips these too.
            _ if self.has_refused && tag != b'H' => {}
            b'Q' => self.query(wire::string(&mut rest)?).await?,
            b'P' => self.parse(name(&mut rest)?, wire::string(&mut rest)?, rest).await?,
            b'B' => self.bind(name(&mut rest)?, name(&mut rest)?, rest).await?,
            b'D' | b'C' => self.describe_or_close(tag, body)?,
            b'c' | b'f' if std::mem::take(&mut self.ended_with_sync) && self.replies.unanswered() > 0 => {
                self.replies.books().batches.pop_back();
                self.send(tag, &[body]);
            }
            b'E' | b'H' | b'd' | b'c' | b'f' | b'X' => self.send(tag, &[body]),
            b'F' => {
                self.query_as(
                    Query {
                        statements: Err("call the function with SELECT, and not by its number".into()),
                        ..Query::new(b"", b"")
                    },
                    None,
                )
                .await?
            }
            _ => return Err(broken("the client sent a message that the gate does not know")),
        }
        Ok(())
    }

    fn end_batch(&mut self, is_sync: bool) {
        self.replies.books().batches.push_back(Batch::default());
        (self.has_refused, self.has_committed, self.ended_with_sync) = (false, false, is_sync);
    }

    async fn query(&mut self, text: &[u8]) -> io::Result<()> {
        self.query_as(Query::new(text, b"\0\0"), Some(text)).await
    }

    /// With no `text`, nothing can be sent for it.
    async fn query_as(&mut self, query: Query, text: Option<&[u8]>) -> io::Result<()> {
        let allowed = match text {
            Some(text) => self.obtain(&query, &[0; 6]).await?.map(|()| text),
            None => Err(self.connection.gate.judge.turn_away(&self.call(&query, &mut Tables::default()))),
        };
        let text = allowed.unwrap_or_else(|refusal| self.instead(&refusal));
        self.send(b'Q', &[text, b"\0"]);
        self.end_batch(false);
        Ok(())
    }

    /// The statement to send in place of a refused one.
    fn instead(&self, refusal: &Refusal) -> &'static [u8] {
        self.replies.books().open().refusal = Some(wire::error("ERROR", &reply::text_of(refusal)));
        REFUSED.as_bytes()
    }

    fn refuse_until_sync(&mut self, refusal: &Refusal) {
        self.send(b'P', &[HELD_PREFIX.as_bytes(), b"\0", self.instead(refusal), b"\0\0\0"]);
        self.has_refused = true;
    }

    async fn parse(&mut self, name: &[u8], text: &[u8], types: &[u8]) -> io::Result<()> {
        let (mut query, judge) = (Query::new(text, types), &self.connection.gate.judge);
        let alone = self.call(&query, &mut Tables::default());
        let is_outright = self.is_known(&alone) || judge.decide(&alone).await.verdict == Verdict::Allow;
        if !is_outright {
            self.wait_for_server(0).await?;
            let mut tables = self.replies.books().tables.on_trial();
            let call = self.call(&query, &mut tables);
            let decision = judge.decide(&call).await;
            if decision.verdict == Verdict::Deny {
                self.refuse_until_sync(&judge.refuse(&call, decision));
                return Ok(());
            }
        }
        if !is_outright
            || query.any(Statement::is_tracked)
            || (self.connection.login.is_read_only && query.any(|statement| statement.commits))
        {
            self.held += 1;
            query.held_as = Some(format!("{HELD_PREFIX}{}", self.held).into());
        }
        if self.prepared.len() >= MOST_PREPARED {
            // Those that were allowed outright may run unseen.
            self.prepared.retain(|_, known| known.held_as.is_some());
        }
        if self.prepared.len() >= MOST_PREPARED {
            return Err(broken("it has over 20,000 statements prepared that are not allowed outright"));
        }
        query.text.take_if(|_| is_outright);
        let on_server = query.held_as.clone().unwrap_or_else(|| name.into());
        if let Some(old) = self.prepared.insert(name.into(), query.into()).and_then(|old| old.held_as.clone()) {
            self.replies.books().open().closes.push_back(true);
            self.send(b'C', &[b"S", &old, b"\0"]);
        }
        self.send(b'P', &[&on_server, b"\0", text, b"\0", types]);
        Ok(())
    }

    async fn bind(&mut self, portal: &[u8], name: &[u8], values: &[u8]) -> io::Result<()> {
        // One that the gate does not know comes from a PREPARE, which was allowed outright.
        let query = self.prepared.get(name).cloned().unwrap_or_else(|| Query::new(b"EXECUTE", b"").into());
        if let Err(refusal) = self.obtain(&query, values).await? {
            self.refuse_until_sync(&refusal);
            return Ok(());
        }
        self.bound = query.held_as.as_ref().map(|_| portal.into());
        self.send(b'B', &[portal, b"\0", query.held_as.as_deref().unwrap_or(name), b"\0", values]);
        Ok(())
    }

    fn describe_or_close(&mut self, tag: u8, body: &[u8]) -> io::Result<()> {
        let (kind, mut rest) = body.split_at_checked(1).ok_or_else(|| broken("a message is cut short"))?;
        let name = name(&mut rest)?;
        let held_as = self.prepared.get(name).filter(|_| kind == b"S").and_then(|query| query.held_as.clone());
        if tag == b'C' {
            self.replies.books().open().closes.push_back(false);
            (kind == b"S").then(|| self.prepared.remove(name));
        }
        self.send(tag, &[kind, held_as.as_deref().unwrap_or(name), b"\0"]);
        Ok(())
    }

    fn call(&self, query: &Query, tables: &mut Tables) -> Call<'a> {
        let database = &self.connection.database;
        self.connection.call(
            query
                .statements
                .as_ref()
                .map_or_else(|cause| vec![database.unread(cause)], |statements| database.deeds(statements, tables)),
        )
    }

    fn is_known(&self, call: &Call<'_>) -> bool {
        call.deeds.iter().all(|deed| {
            is_plain_read(deed) && self.allowed_reads.contains(&(deed.operation.clone(), deed.action.resource.clone()))
        })
    }

    /// `values` are those of a Bind.
    async fn obtain(&mut self, query: &Query, values: &[u8]) -> io::Result<Result<(), Refusal>> {
        let Connection { gate, dialled, login, database, .. } = self.connection;
        let mut call = self.call(query, &mut Tables::default());
        // What is the session's own depends on how the batches before this one end.
        if query.any(Statement::is_tracked) || call.deeds.iter().any(|deed| deed.action.verb == Verb::Delete) {
            self.wait_for_server(0).await?;
        }
        if !call.deeds.iter().all(is_plain_read) {
            let mut tables = self.replies.books().tables.on_trial();
            call = self.call(query, &mut tables);
        }
        let mut has_committed = self.has_committed;
        let follows_commit =
            query.statements.iter().flatten().any(|statement| std::mem::replace(&mut has_committed, statement.commits));
        let fault = match () {
            () if login.is_read_only && follows_commit => {
                Some("on a read-only connection, send what follows a COMMIT on its own")
            }
            () if self.is_known(&call) => None,
            () if (query.text.is_some() && !query.any(|statement| statement.prepares))
                || gate.judge.decide(&call).await.verdict != Verdict::Review =>
            {
                None
            }
            () => Some("it needs review, so send it by itself with no PREPARE, and within 1 MiB"),
        };
        if let Some(fault) = fault {
            return Ok(Err(gate.judge.turn_away(&Call { finding: Some(Finding::Malformed(fault.into())), ..call })));
        }
        if !self.is_known(&call) {
            let asked = async {
                let (text, mut deeds) = (query.text.clone().unwrap_or_default(), call.deeds.clone());
                let path = self.replies.books().tables.path.clone();
                let evidence = counts::evidence(self.connection, self.permit, &path, query, values).await;
                deeds.iter_mut().take(1).for_each(|deed| deed.evidence.clone_from(&evidence));
                // With other tables or another number of rows, it is another call.
                let counted: Vec<_> = evidence.lines().filter(|line| line.ends_with(counts::COUNTED)).collect();
                let call = (&login.user, path.history(), counted, &query.types, ledger::digest(values), &text);
                let gist = Some(serde_json::json!(call).to_string());
                let mut asked = Asked { gist, ..Asked::held(Form::Statement, database.0.clone(), text.into()) };
                asked.payload.deeds = deeds;
                asked
            };
            let leave = match review::obtain(gate, dialled, &call, asked).await {
                Ok(leave) => leave,
                Err(refusal) => return Ok(Err(refusal)),
            };
            if !leave.is_approved() && self.allowed_reads.len() < MOST_READS_KNOWN {
                self.allowed_reads.extend(
                    call.deeds.into_iter().filter(is_plain_read).map(|deed| (deed.operation, deed.action.resource)),
                );
            }
            self.replies.books().open().leaves.push(leave);
        }
        self.has_committed = has_committed;
        query.statements.iter().flatten().for_each(|statement| self.replies.books().tables.note(statement));
        Ok(Ok(()))
    }
}

fn is_plain_read(deed: &Deed) -> bool {
    (deed.action.verb, deed.action.kind) == (Verb::Read, ResourceKind::Database)
}

/// Of a statement or a portal.
fn name<'b>(body: &mut &'b [u8]) -> io::Result<&'b [u8]> {
    let name = wire::string(body)?;
    if name.starts_with(HELD_PREFIX.as_bytes()) {
        return Err(broken(format!("names that start with {HELD_PREFIX} are the gate's")));
    }
    Ok(&name[..name.len().min(LONGEST_NAME)])
}
