//! An opaque tunnel, for a host with `inspect = false`. Only a TLS hello at its start is read.

use std::io;
use std::sync::Arc;

use ledger::{Form, ProposalState};
use policy::Finding;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::client_hello::{HelloScanner, Start};
use super::{Dialled, Gate, review};
use crate::permit::{Counter, Permit};
use crate::scrub::{Scrubber, Stream};
use crate::upstream::DialError;

const BUFFER: usize = 64 << 10;

pub async fn serve(gate: &Arc<Gate>, dialled: &Dialled, mut client: TcpStream) {
    let refuse = |finding| drop(gate.judge.turn_away(&gate.call(dialled, false, Some(finding))));
    let call = gate.call(dialled, false, None);
    let asked = async { review::Asked::held(Form::Network, call.action().resource, Vec::new()) };
    let Ok(mut leave) = review::obtain(gate, dialled, &call, asked).await else { return };
    // The server is dialled first, since in many protocols it speaks first.
    let server = gate.upstream.dial(&leave.permit).await;
    match &server {
        Ok(_) => leave.settle(ProposalState::Done, "connected").await,
        Err(error) => leave.settle(ProposalState::Failed, &format!("not connected: {error}")).await,
    }
    let mut permit = leave.permit;
    let server = match server {
        Ok(server) => server,
        Err(DialError::Private(ip)) => return refuse(Finding::PrivateAddress(ip)),
        Err(error) => return permit.failed(&format!("cannot reach {}:{}: {error}", dialled.host, dialled.port)),
    };
    let ((mut from_client, to_client), (from_server, mut to_server)) = (client.split(), tokio::io::split(server));
    let upload = async {
        if let Some(finding) = pass_start(&mut from_client, &mut to_server, &permit.sent, dialled).await? {
            refuse(finding);
            return Err(io::Error::other("the TLS hello was refused"));
        }
        pump(from_client, to_server, &permit.sent, None).await
    };
    if let Err(error) = tokio::try_join!(upload, pump(from_server, to_client, &permit.received, None)) {
        permit.interrupted(error.to_string());
    }
}

/// Passes the client's first bytes on, unless they end a TLS hello that asks the server for another of its names.
async fn pass_start(
    client: &mut (impl AsyncRead + Unpin),
    server: &mut (impl AsyncWrite + Unpin),
    counter: &Counter,
    dialled: &Dialled,
) -> io::Result<Option<Finding>> {
    let mut scanner = HelloScanner::default();
    let mut buffer = Vec::with_capacity(BUFFER);
    while client.read_buf(&mut buffer).await? > 0 {
        let start = scanner.feed(&buffer);
        let finding = match &start {
            Some(Start::Hello { server_name: Some(name) }) => dialled.disagrees_with(name),
            Some(Start::Unreadable) => Some(Finding::Malformed("its TLS hello cannot be read".into())),
            _ => None,
        };
        if finding.is_some() {
            return Ok(finding);
        }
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

pub async fn relay(
    client: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
    permit: &mut Permit,
    scrubber: Option<Arc<Scrubber>>,
) {
    let scrubbing = scrubber.map(|scrubber| Stream::new(scrubber, true));
    let ((from_client, to_client), (from_server, to_server)) = (tokio::io::split(client), tokio::io::split(server));
    let both = tokio::try_join!(
        pump(from_client, to_server, &permit.sent, None),
        pump(from_server, to_client, &permit.received, scrubbing)
    );
    if let Err(error) = both {
        permit.interrupted(error.to_string());
    }
}

/// Counts as it goes, so that the outcome is right even if the session ends first.
async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    counter: &Counter,
    mut scrubbing: Option<Stream>,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER);
    while from.read_buf(&mut buffer).await? > 0 {
        let scrubbed = scrubbing.as_mut().map(|stream| stream.feed(buffer.clone().into()));
        to.write_all(scrubbed.as_deref().unwrap_or(&buffer)).await?;
        to.flush().await?;
        counter.add(buffer.len());
        buffer.clear();
    }
    to.write_all(&scrubbing.as_mut().map(Stream::finish).unwrap_or_default()).await?;
    to.shutdown().await
}
