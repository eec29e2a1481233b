//! What the protocols of databases share: TLS on both sides, and what is decided once for a connection.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use net::{BoxError, DialError, Duplex, timeout};
use policy::{Call, Finding, Operation, Verdict};
use profiles::{Host, ResourceKind, Verb};
use tokio::io::AsyncWriteExt;
use tokio_rustls::TlsAcceptor;

use crate::Gate;
use crate::connection::Connection;
use crate::permit::{self, Permitted, Ticket};

/// For a login, and for the last words to a client.
pub const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPEATS_KNOWN: usize = 10_000;

#[derive(PartialEq)]
pub enum ServerTls {
    Required,
    IfOffered,
    /// A server on this machine often has a certificate that nothing could verify.
    Needless,
}

impl ServerTls {
    pub fn of(entry: &Host, ticket: &Ticket) -> Self {
        let is_loopback = entry.address.map_or(ticket.host.is_loopback(), |address| address.ip.is_loopback());
        let sends_password = entry.credential.is_some() && !(is_loopback && ticket.host.is_loopback());
        match () {
            () if sends_password || entry.ca.is_some() || entry.client_certificate.is_some() => Self::Required,
            () if is_loopback => Self::Needless,
            () => Self::IfOffered,
        }
    }
}

/// The operations that were allowed and logged on one connection, and are not logged again.
pub struct Repeats {
    may_repeat: fn(&Operation) -> bool,
    /// By name, resource and the database that gives the environment.
    allowed: HashSet<(String, String, Option<String>)>,
    rules_version: u64,
}

impl Repeats {
    pub fn of(may_repeat: fn(&Operation) -> bool) -> Self {
        Self { may_repeat, allowed: HashSet::new(), rules_version: 0 }
    }

    /// Whether the call only repeats such operations, and nothing has withdrawn them since.
    pub async fn covers(&mut self, gate: &Gate, call: &Call<'_>) -> bool {
        if !call.operations.iter().all(self.may_repeat) {
            return false;
        }
        // A team's rules can change or lapse, and a decision point does not say when its policy changes.
        if !gate.has_fixed_verdicts && !call.operations.is_empty() {
            let check = permit::check(gate, call, false).await;
            if std::mem::replace(&mut self.rules_version, check.rules_version) != check.rules_version
                || check.verdict != Verdict::Allow
            {
                self.allowed.clear();
            }
        }
        call.operations.iter().all(|operation| {
            self.allowed.contains(&(
                operation.name.clone(),
                operation.action.resource.clone(),
                operation.database.clone(),
            ))
        })
    }

    pub fn remember(&mut self, call: Call<'_>, permitted: &Permitted<()>) {
        if permitted.approval().is_none() && self.allowed.len() < MAX_REPEATS_KNOWN {
            let repeatable = call.operations.into_iter().filter(self.may_repeat);
            self.allowed
                .extend(repeatable.map(|operation| (operation.name, operation.action.resource, operation.database)));
        }
    }
}

pub fn is_plain_read(operation: &Operation) -> bool {
    (operation.action.verb, operation.action.kind) == (Verb::Read, ResourceKind::Database)
}

pub async fn send(to: &mut Box<dyn Duplex>, bytes: Vec<u8>) -> io::Result<()> {
    to.write_all(&bytes).await?;
    to.flush().await
}

/// The client may have stopped reading, or have gone.
pub async fn close_with(client: &mut Box<dyn Duplex>, last_word: Vec<u8>) {
    let _ = timeout(TIMEOUT, async { (send(client, last_word).await, client.shutdown().await) }).await;
}

pub async fn with_login_timeout<T>(login: impl Future<Output = Result<T, BoxError>>) -> Result<T, BoxError> {
    timeout(TIMEOUT, login).await.unwrap_or_else(|_| Err("no answer in a minute".into()))
}

/// Records the refusal of the whole connection, and returns that for its client.
pub async fn refuse(gate: &Gate, connection: &Connection, finding: Finding) -> BoxError {
    permit::refuse(gate, &connection.call(&gate.hosts, false, Some(finding))).await.into()
}

/// The client is about to begin TLS. `protocols` are for ALPN.
pub async fn accept_tls(
    gate: &Gate,
    connection: &Connection,
    client: &mut Box<dyn Duplex>,
    protocols: &[&str],
) -> io::Result<()> {
    let mut config = Arc::unwrap_or_clone(gate.certificates.server_for(&connection.host).map_err(io::Error::other)?);
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().into()).collect();
    let plain = std::mem::replace(client, Box::new(tokio::io::empty()));
    *client = Box::new(TlsAcceptor::from(Arc::new(config)).accept(net::buffered_for_tls(plain)).await?);
    Ok(())
}

/// Records why a permitted connection was not made, and returns that for its client.
pub async fn unreachable(gate: &Gate, connection: &Connection, ticket: &mut Ticket, error: BoxError) -> BoxError {
    if let Some(&DialError::Private(ip)) = error.downcast_ref() {
        return refuse(gate, connection, Finding::PrivateAddress(ip)).await;
    }
    let problem = format!("cannot reach {}:{}: {error}", connection.host, connection.port);
    ticket.failed(&problem);
    format!("Stockade allowed this, but it {problem}").into()
}
