//! Redis. The gate makes its own login, and then judges every command and encodes it afresh.
//!
//! `wire` reads the protocol, `replies` keeps refusals in order with the server's replies, and `server` logs in.

mod replies;
mod server;
mod wire;

use std::io;
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use ipc::{CallDraft, Refusal};
use ledger::{Form, Payload, ProposalState};
use net::{BoxError, Duplex, lock};
use policy::redis::{Command, Database};
use policy::{Call, Operation};
use profiles::{Access, Environment, Protocol, ResourceKind, Verb};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use self::replies::{Marked, Markers};
use self::server::{Prober, ServerLogin};
use super::database::{Repeats, accept_tls, close_with, refuse, unreachable, with_login_timeout};
use super::{Serving, TLS_HANDSHAKE, WireProtocol};
use crate::body::STORED;
use crate::connection::Connection;
use crate::memory::MAX_REMEMBERED;
use crate::permit::Ticket;
use crate::request::malformed;
use crate::splice::BUFFER;
use crate::{Gate, permit};

/// A longer key is never the session's own.
const MAX_KEY: usize = 512;

pub struct Redis;

struct RedisSession<'a> {
    gate: &'a Gate,
    connection: &'a Connection,
    ticket: &'a Ticket,
    database: Database<'a>,
    prober: Prober<'a>,
    markers: &'a Markers,
    repeats: Repeats,
    /// For the server.
    output: Vec<u8>,
}

impl WireProtocol for Redis {
    fn claims(&self, _: &Gate, call: &Call<'_>) -> bool {
        call.protocol() == Some(Protocol::Redis)
    }

    fn serve(&self, gate: Arc<Gate>, connection: Arc<Connection>, client: TcpStream) -> Serving {
        Box::pin(async move {
            let mut first = [0];
            let Ok(1) = client.peek(&mut first).await else { return };
            let mut client: Box<dyn Duplex> = Box::new(client);
            let last_word = converse(&gate, &connection, &mut client, first == [TLS_HANDSHAKE]).await.err();
            let last_word = last_word.map(|error| wire::error(&error.to_string())).unwrap_or_default();
            close_with(&mut client, last_word).await;
        })
    }
}

async fn converse(
    gate: &Gate,
    connection: &Connection,
    client: &mut Box<dyn Duplex>,
    has_tls: bool,
) -> Result<(), BoxError> {
    if has_tls {
        accept_tls(gate, connection, client, &[]).await?;
    }
    let (_, host) = gate.hosts.find(&connection.host, connection.port).ok_or("its host is not listed")?;
    let url = format!("redis://{}:{}", connection.host, connection.port);
    let database = Database { server: &url, host, number: 0 };
    let call = Call { operations: vec![database.connecting()], ..connection.call(&gate.hosts, false, None) };
    let draft = async { CallDraft::held(Form::Statement, url.clone(), Vec::new()) };
    let mut permitted = permit::authorize_or_propose(gate, connection, &call, draft).await?;
    let logged_in = with_login_timeout(ServerLogin::open(gate, permitted.ticket(), host, has_tls)).await;
    permitted
        .settle(if logged_in.is_ok() { ProposalState::Done } else { ProposalState::Failed }, "the login was tried")
        .await;
    let ticket = permitted.ticket();
    let (server, login) = match logged_in {
        Ok(logged_in) => logged_in,
        Err(error) => return Err(unreachable(gate, connection, ticket, error).await),
    };

    let markers = Markers::new()?;
    let (prober, repeats) = (Prober::new(gate, ticket, login), Repeats::of(is_ordinary));
    let session =
        RedisSession { gate, connection, ticket, database, prober, markers: &markers, repeats, output: Vec::new() };
    let ((from_client, to_client), (from_server, to_server)) = (tokio::io::split(client), tokio::io::split(server));
    let ended = tokio::select! {
        ended = session.requests(from_client, to_server) => ended,
        ended = markers.relay(from_server, to_client, &ticket.received) => ended,
    };
    match ended {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Err(refuse(gate, connection, malformed(error)).await)
        }
        _ => Ok(()),
    }
}

/// A cache gets thousands of these in a second, and a record of each would bury the rest.
fn is_ordinary(operation: &Operation) -> bool {
    operation.action.verb <= Verb::Write
        && operation.action.kind == ResourceKind::Database
        && operation.finding.is_none()
}

impl RedisSession<'_> {
    async fn requests(
        mut self,
        mut client: impl AsyncRead + Unpin,
        mut server: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (mut reader, mut buffer) = (wire::CommandReader::default(), BytesMut::new());
        loop {
            while let Some((words, length)) = reader.next(&buffer)? {
                let words = Vec::from_iter(words.into_iter().map(|word| &buffer[word]));
                if !words.is_empty() {
                    self.command(&words, &mut server).await?;
                }
                buffer.advance(length);
            }
            self.flush(&mut server).await?;
            buffer.reserve(BUFFER);
            if client.read_buf(&mut buffer).await? == 0 {
                // It may still wait for its replies, and the server then closes in its turn.
                server.shutdown().await?;
                return std::future::pending().await;
            }
        }
    }

    async fn flush(&mut self, server: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        server.write_all(&self.output).await?;
        self.ticket.sent.add(self.output.len());
        self.output.clear();
        server.flush().await
    }

    async fn command(&mut self, words: &[&[u8]], server: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let command = Command::read(words);
        if let Err(refusal) = self.authorize(&command, words, server).await? {
            return self.markers.add(Marked::Reply(wire::error(&refusal.to_string())), &mut self.output);
        }
        let is_brokered = self.database.host.credential.is_some();
        match (command.name.as_str(), words) {
            // The gate has logged in, and the session gets no other account.
            ("auth", _) if is_brokered => return self.markers.add(Marked::Reply(b"+OK\r\n".into()), &mut self.output),
            ("auth", [_, login @ ..]) => self.prober.log_in_as(login),
            ("hello", [name, version, options @ ..]) => {
                let (login, rest) = server::split_login(options);
                if is_brokered {
                    wire::encode(&[&[*name, version], &rest[..]].concat(), &mut self.output);
                    return Ok(());
                }
                login.into_iter().for_each(|login| self.prober.log_in_as(login));
            }
            ("select", [_, number]) => return self.select(number, server).await,
            _ => {}
        }
        wire::encode(words, &mut self.output);
        Ok(())
    }

    /// The next command is judged in the database that the server has really gone to. Within MULTI the marker spoils the
    /// transaction, which must be so: the server would choose the database only later, or never.
    async fn select(&mut self, number: &[u8], server: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let Some(number) = str::from_utf8(number).ok().and_then(|number| number.parse::<u32>().ok()) else {
            return self.markers.add(Marked::Reply(b"-ERR invalid DB index\r\n".into()), &mut self.output);
        };
        let (sender, outcome) = oneshot::channel();
        self.markers.add(Marked::Outcome(sender), &mut self.output)?;
        wire::encode(&[b"SELECT", number.to_string().as_bytes()], &mut self.output);
        self.flush(server).await?;
        if outcome.await.map_err(io::Error::other)? {
            self.database.number = number;
        }
        Ok(())
    }

    async fn authorize(
        &mut self,
        command: &Command<'_>,
        words: &[&[u8]],
        server: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<Result<(), Refusal>> {
        let Self { gate, connection, .. } = *self;
        let is_own = self.has_own_keys(command).await;
        let operation = self.database.operation(command, gate.has_custom_rules || !gate.has_fixed_verdicts, is_own);
        let mut call = Call { operations: vec![operation], ..connection.call(&gate.hosts, false, None) };
        if self.repeats.covers(gate, &call).await {
            return Ok(Ok(()));
        }
        let mut permitted = match permit::authorize(gate, &call, ()).await {
            Ok(permitted) => permitted,
            Err((Refusal::NeedsReview(_), ())) => {
                // What came before it need not wait for a reviewer.
                self.flush(server).await?;
                if words.iter().map(|word| word.len()).sum::<usize>() > STORED.bytes {
                    return Ok(
                        Err(permit::refuse_for(gate, &mut call, policy::Finding::TooLarge(STORED.advice)).await),
                    );
                }
                let body =
                    Vec::from_iter(words.iter().map(|word| format!("\"{}\"", word.escape_ascii()))).join(" ").into();
                let url = format!("{}/{}", self.database.server, self.database.number);
                let draft =
                    CallDraft::new(Form::Statement, Payload { url, body, needs_client: true, ..Payload::default() });
                match permit::propose(gate, connection, &call, draft).await {
                    Ok(permitted) => permitted.map(drop),
                    Err(refusal) => return Ok(Err(refusal)),
                }
            }
            Err((refusal, ())) => return Ok(Err(refusal)),
        };
        self.repeats.remember(call, &permitted);
        permitted.settle(ProposalState::Done, "it was let through").await;
        Ok(Ok(()))
    }

    /// Whether each of its keys was absent when the session first wrote it, or is absent now. A write notes that.
    async fn has_own_keys(&mut self, command: &Command<'_>) -> bool {
        let Database { server, host, number } = self.database;
        // Elsewhere it changes no verdict, and is not worth a read.
        let counts = || [Environment::Local, Environment::Staging].contains(&self.database.environment());
        if !(command.writes() || command.deletes()) || host.access == Access::Read || !counts() {
            return false;
        }
        let place = (server.to_owned(), number);
        let unproven: Vec<_> = {
            let mut all = lock(&self.gate.memory.keys);
            let known = all.entry(place.clone()).or_default();
            let has_room = known.len() < MAX_REMEMBERED;
            let is_unproven = |key: &&[u8]| match command.writes() {
                true => has_room && key.len() <= MAX_KEY && !known.contains_key(*key),
                // A cache or a counter is written and then given a life, in every session.
                false if command.expires() => !known.contains_key(*key),
                false => known.get(*key) != Some(&true),
            };
            command.keys().filter(is_unproven).collect()
        };
        let absent = self.prober.are_absent(number, &unproven).await;
        // RENAME makes its second key.
        if command.writes() || command.name.starts_with("rename") {
            let mut all = lock(&self.gate.memory.keys);
            let (known, proven) = (all.entry(place).or_default(), unproven.iter().zip(&absent));
            let room = MAX_REMEMBERED.saturating_sub(known.len());
            known.extend(
                proven
                    .filter(|(key, is_absent)| key.len() <= MAX_KEY && (command.writes() || **is_absent))
                    .take(room)
                    .map(|(key, is_absent)| (key.to_vec(), *is_absent)),
            );
        }
        absent.into_iter().all(|is_absent| is_absent)
    }
}
