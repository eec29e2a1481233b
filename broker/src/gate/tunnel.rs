//! An opaque tunnel, for a host with `inspect = false`. Only a TLS hello at its start is read.

use std::io;
use std::sync::Arc;

use ledger::{Form, ProposalState};
use policy::Finding;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::connection::TLS_HANDSHAKE;
use super::framing::LARGEST_HEAD;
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
    let ((mut from_client, to_client), (from_server, to_server)) = (client.split(), tokio::io::split(server));
    let upload = async {
        let (start, finding) = read_start(&mut from_client, dialled).await?;
        if let Some(finding) = finding {
            refuse(finding);
            return Err(io::Error::other("the TLS hello was refused"));
        }
        pump(start.as_slice().chain(from_client), to_server, &permit.sent, None).await
    };
    if let Err(error) = tokio::try_join!(upload, pump(from_server, to_client, &permit.received, None)) {
        permit.interrupted(error.to_string());
    }
}

/// The client's first bytes. If they are a TLS hello, it must not ask the server for another of its names.
async fn read_start(
    client: &mut (impl AsyncRead + Unpin),
    dialled: &Dialled,
) -> io::Result<(Vec<u8>, Option<Finding>)> {
    let unreadable = || Some(Finding::Malformed("its TLS hello cannot be read".into()));
    let (mut start, mut acceptor) = (Vec::with_capacity(4096), Acceptor::default());
    loop {
        let known = start.len();
        if client.read_buf(&mut start).await? == 0 || start[0] != TLS_HANDSHAKE {
            // Half a hello is not passed on.
            return Ok((if known == 0 { start } else { Vec::new() }, None));
        }
        // Other protocols may begin with that byte too, but not with TLS's version after it.
        if start.get(1).is_some_and(|&major| major != 3) {
            return Ok((start, None));
        }
        let mut fresh = &start[known..];
        while !fresh.is_empty() {
            acceptor.read_tls(&mut fresh)?;
            match acceptor.accept() {
                Ok(Some(hello)) => {
                    let finding = hello.client_hello().server_name().and_then(|name| dialled.disagrees_with(name));
                    return Ok((start, finding));
                }
                Ok(None) if start.len() <= LARGEST_HEAD => {}
                _ => return Ok((start, unreadable())),
            }
        }
    }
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
