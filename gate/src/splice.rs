//! Copies bytes that the gate does not read between a client and a server: a tunnel's, or a WebSocket's.

use std::io;
use std::sync::Arc;

use net::scrub::{Scrubber, StreamScrubber};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::meter::ByteCounter;
use crate::permit::Ticket;

pub const BUFFER: usize = 64 << 10;

pub async fn both_ways(
    client: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
    ticket: &mut Ticket,
    scrubber: Option<Arc<Scrubber>>,
) {
    let scrubbing = scrubber.map(|scrubber| StreamScrubber::new(scrubber, true));
    let ((from_client, to_client), (from_server, to_server)) = (tokio::io::split(client), tokio::io::split(server));
    let both = tokio::try_join!(
        pump(from_client, to_server, &ticket.sent, None),
        pump(from_server, to_client, &ticket.received, scrubbing)
    );
    if let Err(error) = both {
        ticket.interrupted(error.to_string());
    }
}

/// Counts as it goes, so that the outcome is right even if the session ends first.
pub async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    counter: &ByteCounter,
    mut scrubbing: Option<StreamScrubber>,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER);
    while from.read_buf(&mut buffer).await? > 0 {
        counter.reserve(buffer.len() as u64).map_err(io::Error::other)?;
        let scrubbed = scrubbing.as_mut().map(|stream| stream.feed(buffer.clone().into()));
        to.write_all(scrubbed.as_deref().unwrap_or(&buffer)).await?;
        to.flush().await?;
        counter.add(buffer.len());
        buffer.clear();
    }
    to.write_all(&scrubbing.as_mut().map(StreamScrubber::finish).unwrap_or_default()).await?;
    to.shutdown().await
}
