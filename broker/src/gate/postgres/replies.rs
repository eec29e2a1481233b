//! Passes the server's replies on, and follows them far enough to know how each batch of statements ended.

use std::collections::VecDeque;
use std::io;
use std::sync::{Mutex, MutexGuard};

use bytes::BytesMut;
use ledger::ProposalState::{Done, Failed};
use policy::sql::Tables;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

use super::login::check_setting;
use super::wire;
use crate::gate::review::Leave;
use crate::lock;
use crate::permit::Counter;

pub const REFUSED: &str = "stockade_refused_this";
pub const BUFFER: usize = 64 << 10;

/// All that one Query or one Sync ends. The server answers it with one ReadyForQuery.
#[derive(Default)]
pub struct Batch {
    pub leaves: Vec<Leave>,
    /// What the client gets in place of the server's complaint about [`REFUSED`].
    pub refusal: Option<Vec<u8>>,
    /// For each Close, whether it is the gate's own.
    pub closes: VecDeque<bool>,
    error: Option<String>,
}

pub struct Books {
    /// The last is still being sent.
    pub batches: VecDeque<Batch>,
    pub tables: Tables,
}

pub struct Replies {
    books: Mutex<Books>,
    answered: Notify,
}

impl Books {
    pub fn open(&mut self) -> &mut Batch {
        if self.batches.is_empty() {
            self.batches.push_back(Batch::default());
        }
        let last = self.batches.len() - 1;
        &mut self.batches[last]
    }
}

impl Replies {
    pub fn new(tables: Tables) -> Self {
        Self { books: Mutex::new(Books { batches: [Batch::default()].into(), tables }), answered: Notify::new() }
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        lock(&self.books)
    }

    pub fn unanswered(&self) -> usize {
        self.books().batches.len().saturating_sub(1)
    }

    pub async fn until_at_most(&self, unanswered: usize) {
        while self.unanswered() > unanswered {
            self.answered.notified().await;
        }
    }

    pub async fn relay(
        &self,
        mut server: impl AsyncRead + Unpin,
        mut client: impl AsyncWrite + Unpin,
        counter: &Counter,
        is_read_only: bool,
    ) -> io::Result<()> {
        let (mut input, mut output, mut passing) = (BytesMut::new(), Vec::new(), 0);
        loop {
            input.reserve(BUFFER);
            match server.read_buf(&mut input).await? {
                0 => return Ok(()),
                length => counter.add(length),
            }
            loop {
                // A row may be of any size, so it is not held whole.
                let part = input.split_to(input.len().min(passing));
                passing -= part.len();
                output.extend_from_slice(&part);
                let Some((tag, length)) = wire::header(&input, usize::MAX)? else { break };
                if tag == b'E' {
                    self.books().batches.iter_mut().take(1).for_each(|batch| batch.error = Some(String::new()));
                }
                if !b"ESZ3".contains(&tag) || (tag == b'E' && length > BUFFER) {
                    passing = 5 + length;
                    continue;
                }
                let Some(body) = wire::take(&mut input, wire::length(length as u32 + 4, BUFFER)?) else { break };
                match tag {
                    b'S' => drop(check_setting(&body, is_read_only)?),
                    b'Z' => self.end_batch(body[..] != *b"I").await,
                    _ => {}
                }
                output.extend(self.reworded(tag, &body));
            }
            client.write_all(&output).await?;
            client.flush().await?;
            output.clear();
        }
    }

    fn reworded(&self, tag: u8, body: &[u8]) -> Vec<u8> {
        let mut books = self.books();
        let own = books.batches.front_mut().and_then(|batch| match tag {
            b'3' => batch.closes.pop_front()?.then(Vec::new),
            b'E' => batch.error.insert(wire::text_of_error(body)).contains(REFUSED).then(|| batch.refusal.take())?,
            _ => None,
        });
        own.unwrap_or_else(|| wire::message(tag, &[body]))
    }

    async fn end_batch(&self, is_in_transaction: bool) {
        let Batch { leaves, error, .. } = {
            let mut books = self.books();
            let batch = books.batches.pop_front().unwrap_or_default();
            books.open();
            books.tables.settle(batch.error.is_some(), is_in_transaction);
            batch
        };
        for mut leave in leaves {
            // The server's text may quote a value, so it is kept only for what a person has seen.
            let said = error.as_ref().map(|text| {
                if leave.is_approved() {
                    format!("the server said: {:.300}", ledger::mask(text))
                } else {
                    "the server reported an error".into()
                }
            });
            match &said {
                Some(said) => leave.settle(Failed, said).await,
                None if is_in_transaction => {
                    leave.settle(Done, "it ran, in a transaction that its client has yet to commit").await
                }
                None => leave.settle(Done, "it ran").await,
            }
            said.into_iter().for_each(|said| leave.permit.interrupted(said));
        }
        self.answered.notify_one();
    }
}
