//! One end of a connection: its packets, read whole or passed on as they come.

use std::io;

use bytes::{Buf, BytesMut};
use net::Duplex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::wire::{self, FULL_PACKET, Reply};
use crate::meter::ByteCounter;
use crate::protocols::database::send;
use crate::splice::BUFFER;

/// Of a reply to the gate's own query, or of a step of the login.
pub const MAX_OWN: usize = 1 << 20;
const MAX_OWN_PACKETS: usize = 64;

pub struct Peer {
    pub stream: Box<dyn Duplex>,
    buffer: BytesMut,
    /// That of the next packet, in either direction.
    pub number: u8,
}

/// The server's own refusal, to pass on as it is.
#[derive(Debug, thiserror::Error)]
#[error("{}", wire::text_of_error(.0))]
pub struct Refused(pub Vec<u8>);

impl Peer {
    pub fn new(stream: Box<dyn Duplex>) -> Self {
        Self { stream, buffer: BytesMut::new(), number: 0 }
    }

    async fn fill(&mut self) -> io::Result<()> {
        self.buffer.reserve(BUFFER);
        if self.stream.read_buf(&mut self.buffer).await? == 0 {
            Err(io::ErrorKind::UnexpectedEof.into())
        } else {
            Ok(())
        }
    }

    /// One packet of the login. It reads no byte past that, so TLS can start after one.
    pub async fn read_exactly(&mut self) -> io::Result<Vec<u8>> {
        let mut header = [0; 4];
        self.stream.read_exact(&mut header).await?;
        let (length, number) = wire::header(&header)
            .filter(|(length, number)| *length <= MAX_OWN && *number == self.number)
            .ok_or_else(|| wire::broken("this host speaks MySQL's protocol"))?;
        self.number = number.wrapping_add(1);
        let mut payload = vec![0; length];
        self.stream.read_exact(&mut payload).await.map(|_| payload)
    }

    /// A whole payload, from as many packets as it takes.
    pub async fn read(&mut self, most: usize) -> io::Result<Vec<u8>> {
        let mut payload = Vec::new();
        loop {
            while self.buffer.len() < 4 {
                self.fill().await?;
            }
            let (length, _) = wire::header(&self.buffer)
                .filter(|(_, number)| *number == self.number)
                .ok_or_else(|| wire::broken("a packet is out of order"))?;
            self.number = self.number.wrapping_add(1);
            if payload.len() + length > most {
                return Err(wire::broken(format!("a packet is past the limit of {} MiB", most >> 20)));
            }
            while self.buffer.len() < 4 + length {
                self.fill().await?;
            }
            payload.extend_from_slice(&self.buffer[4..4 + length]);
            self.buffer.advance(4 + length);
            if length < FULL_PACKET {
                return Ok(payload);
            }
        }
    }

    pub async fn send(&mut self, payload: &[u8]) -> io::Result<()> {
        let bytes;
        (bytes, self.number) = wire::packets(self.number, payload);
        send(&mut self.stream, bytes).await
    }

    pub async fn command(&mut self, payload: &[u8]) -> io::Result<()> {
        self.number = 0;
        self.send(payload).await
    }

    /// Returns once it has sent something. Nothing is lost if this is dropped.
    pub async fn speaks(&mut self) -> io::Result<()> {
        if self.buffer.is_empty() { self.fill().await } else { Ok(()) }
    }

    pub fn take_unread(&mut self) -> Vec<u8> {
        self.buffer.split().into()
    }

    /// Passes a reply on to `client` as it comes, up to its end or to its request for a file.
    pub async fn relay(&mut self, mut reply: Reply, client: &mut Self, counter: &ByteCounter) -> io::Result<Reply> {
        // How much of the buffer, and of what is still to come, belongs to packets that have been seen.
        let (mut seen, mut is_continued) = (0, false);
        loop {
            while (reply.goes_on() || is_continued)
                && let Some((length, number)) = self.buffer.get(seen..).and_then(wire::header)
                && let Some(start) = self.buffer.get(seen + 4..seen + 4 + length.min(Reply::PEEK))
            {
                if !is_continued {
                    reply = reply.after(start, length)?;
                }
                (seen, is_continued) = (seen + 4 + length, length == FULL_PACKET);
                (self.number, client.number) = (number.wrapping_add(1), number.wrapping_add(1));
            }
            let passed = seen.min(self.buffer.len());
            client.stream.write_all(&self.buffer[..passed]).await?;
            client.stream.flush().await?;
            counter.add(passed);
            self.buffer.advance(passed);
            seen -= passed;
            if seen == 0 && !reply.goes_on() && !is_continued {
                return Ok(reply);
            }
            self.fill().await?;
        }
    }

    /// For the gate's own query: the values of its last row, or the server's error. The outer error ends the connection.
    pub async fn ask(&mut self, sql: &[u8]) -> io::Result<Result<Vec<String>, Refused>> {
        self.command(&[&[wire::QUERY], sql].concat()).await?;
        let (mut reply, mut values) = (Reply::Result, Vec::new());
        for _ in 0..MAX_OWN_PACKETS {
            let payload = self.read(MAX_OWN).await?;
            match (reply, reply.after(&payload, payload.len())?) {
                (_, Reply::Failed) => return Ok(Err(Refused(payload))),
                (_, Reply::Done { .. }) => return Ok(Ok(values)),
                (Reply::Rows, Reply::Rows) => {
                    let mut rest = &payload[..];
                    values = std::iter::from_fn(|| wire::counted(&mut rest))
                        .map(|value| String::from_utf8_lossy(value).into())
                        .collect();
                }
                (_, next) => reply = next,
            }
        }
        Err(wire::broken("the server's reply has no end"))
    }
}
