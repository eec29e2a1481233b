//! Moves bytes between the client, the state machine and the server, and records how each statement ended.

use std::io;
use std::sync::Mutex;

use bytes::BytesMut;
use ledger::ProposalState::{Done, Failed};
use net::lock;
use policy::sql::MAX_QUERY;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

use super::authorizer::StatementAuthorizer;
use super::machine::{Batch, Machine};
use super::wire;
use crate::body::{BUFFER_BUDGET, STORED};
use crate::permit::{Permitted, Ticket};
use crate::splice::BUFFER;

pub struct WireRelay<'a> {
    machine: Mutex<Machine<Permitted<()>>>,
    answered: Notify,
    ticket: &'a Ticket,
}

impl<'a> WireRelay<'a> {
    pub fn new(machine: Machine<Permitted<()>>, ticket: &'a Ticket) -> Self {
        Self { machine: Mutex::new(machine), answered: Notify::new(), ticket }
    }

    /// Ends only with an error. Once the client has sent all, it is for the server to end the connection.
    pub async fn requests(
        &self,
        mut authorizer: StatementAuthorizer<'_>,
        mut client: impl AsyncRead + Unpin,
        mut server: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (mut input, mut share) = (BytesMut::new(), None);
        loop {
            while let Some((tag, length)) = wire::header(&input, MAX_QUERY)? {
                if length > STORED.bytes && share.is_none() {
                    self.flush(&mut server).await?;
                    share = BUFFER_BUDGET.acquire_many(length as u32).await.ok();
                }
                let Some(body) = wire::take(&mut input, length) else { break };
                self.request(tag, &body, &mut authorizer, &mut server).await?;
                if share.take().is_some() {
                    input = BytesMut::from(&input[..]);
                }
            }
            self.flush(&mut server).await?;
            input.reserve(BUFFER);
            if client.read_buf(&mut input).await? == 0 {
                server.shutdown().await?;
                return std::future::pending().await;
            }
        }
    }

    async fn request(
        &self,
        tag: u8,
        body: &[u8],
        authorizer: &mut StatementAuthorizer<'_>,
        server: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        let request = lock(&self.machine).decode(tag, body)?;
        let plan = loop {
            if let Some(plan) = lock(&self.machine).plan(&request)? {
                break plan;
            }
            self.flush(server).await?;
            self.answered.notified().await;
        };
        let verdict = match &plan.question {
            Some(question) => authorizer.authorize(question, || lock(&self.machine).tables.on_trial()).await,
            None => Ok(None),
        };
        let verdict = verdict.map_err(|refusal| wire::error("ERROR", &refusal.to_string()));
        lock(&self.machine).send(&request, plan, verdict);
        // Behind a pooler, a short Bind brings its whole statement along.
        if lock(&self.machine).to_server.len() > BUFFER {
            self.flush(server).await?;
        }
        Ok(())
    }

    async fn flush(&self, server: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let output = std::mem::take(&mut lock(&self.machine).to_server);
        self.ticket.sent.add(output.len());
        server.write_all(&output).await?;
        server.flush().await
    }

    pub async fn replies(
        &self,
        mut server: impl AsyncRead + Unpin,
        mut client: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (mut input, mut output) = (BytesMut::new(), Vec::new());
        loop {
            input.reserve(BUFFER);
            match server.read_buf(&mut input).await? {
                0 => return Ok(()),
                length => self.ticket.received.add(length),
            }
            // Nothing more may be sent after a fault, so there is no waiting until this returns.
            lock(&self.machine).receive(&mut input, &mut output)?;
            let finished = std::mem::take(&mut lock(&self.machine).finished);
            for batch in finished {
                settle(batch).await;
            }
            self.answered.notify_one();
            client.write_all(&output).await?;
            client.flush().await?;
            output.clear();
        }
    }
}

async fn settle(Batch { grants, error, is_in_transaction }: Batch<Permitted<()>>) {
    for mut permitted in grants {
        let Some(error) = &error else {
            let note =
                if is_in_transaction { "it ran, in a transaction that its client has yet to commit" } else { "it ran" };
            permitted.settle(Done, note).await;
            continue;
        };
        // The server's text may quote a value, so it is kept only for what a person has seen.
        let said = if permitted.approval().is_some() {
            format!("the server said: {:.300}", ledger::mask(error))
        } else {
            "the server reported an error".into()
        };
        permitted.settle(Failed, &said).await;
        permitted.ticket().interrupted(said);
    }
}
