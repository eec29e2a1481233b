//! An opaque tunnel, for a host with `inspect = false`. Only a TLS hello at its start is read.

mod client_hello;

use std::io;
use std::sync::Arc;

use ipc::CallDraft;
use ledger::{Form, ProposalState};
use net::DialError;
use policy::{Call, Finding};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use self::client_hello::{HelloScanner, StreamStart};
use super::{Serving, WireProtocol};
use crate::connection::Connection;
use crate::meter::ByteCounter;
use crate::splice::{BUFFER, pump};
use crate::{Gate, permit};

pub struct Tunnel;

impl WireProtocol for Tunnel {
    fn claims(&self, _: &Gate, call: &Call<'_>) -> bool {
        call.is_tunnelled()
    }

    fn serve(&self, gate: Arc<Gate>, connection: Arc<Connection>, client: TcpStream) -> Serving {
        Box::pin(async move { serve(&gate, &connection, client).await })
    }
}

async fn serve(gate: &Gate, connection: &Connection, mut client: TcpStream) {
    let mut call = connection.call(&gate.hosts, false, None);
    let draft = async { CallDraft::held(Form::Network, call.action().resource, Vec::new()) };
    let Ok(mut permitted) = permit::authorize_or_propose(gate, connection, &call, draft).await else { return };
    // The server is dialled first, since in many protocols it speaks first.
    let server = gate.upstream.dial(permitted.ticket()).await;
    match &server {
        Ok(_) => permitted.settle(ProposalState::Done, "connected").await,
        Err(error) => permitted.settle(ProposalState::Failed, &format!("not connected: {error}")).await,
    }
    let ((), mut ticket) = permitted.into_parts();
    let server = match server {
        Ok(server) => server,
        Err(DialError::Private(ip)) => {
            return drop(permit::refuse_for(gate, &mut call, Finding::PrivateAddress(ip)).await);
        }
        Err(error) => return ticket.failed(&format!("cannot reach {}:{}: {error}", connection.host, connection.port)),
    };
    let (mut from_client, to_client) = client.split();
    let (from_server, mut to_server) = tokio::io::split(server);
    let upload = async {
        if let Some(finding) = pass_start(&mut from_client, &mut to_server, &ticket.sent, connection).await? {
            permit::refuse_for(gate, &mut call, finding).await;
            return Err(io::Error::other("the TLS hello was refused"));
        }
        pump(from_client, to_server, &ticket.sent, None).await
    };
    if let Err(error) = tokio::try_join!(upload, pump(from_server, to_client, &ticket.received, None)) {
        ticket.interrupted(error.to_string());
    }
    if let Some(budget) = ticket.sent.refusal() {
        permit::refuse_for(gate, &mut call, Finding::OverBudget(budget)).await;
    }
}

/// Passes the client's first bytes on, unless they end a TLS hello that asks the server for another of its names.
async fn pass_start(
    client: &mut (impl AsyncRead + Unpin),
    server: &mut (impl AsyncWrite + Unpin),
    counter: &ByteCounter,
    connection: &Connection,
) -> io::Result<Option<Finding>> {
    let mut scanner = HelloScanner::default();
    let mut buffer = Vec::with_capacity(BUFFER);
    while client.read_buf(&mut buffer).await? > 0 {
        let start = scanner.feed(&buffer);
        let finding = match &start {
            Some(StreamStart::Hello { server_name: Some(name) }) => connection.disagrees_with(name),
            Some(StreamStart::Unreadable) => Some(Finding::Malformed("its TLS hello cannot be read".into())),
            _ => None,
        };
        if finding.is_some() {
            return Ok(finding);
        }
        counter.reserve(buffer.len() as u64).map_err(io::Error::other)?;
        server.write_all(&buffer).await?;
        server.flush().await?;
        counter.add(buffer.len());
        buffer.clear();
        if start.is_some() {
            break;
        }
    }
    Ok(None)
}
