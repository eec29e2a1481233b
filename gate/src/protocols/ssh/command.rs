//! One command of a client: a fetch is relayed, and a push is judged first.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use ipc::{CallDraft, Refusal};
use ledger::{Form, Payload, ProposalState};
use net::{Body, BoxError};
use policy::Call;
use policy::git::ssh_config::is_plain_name;
use policy::git::wire::{FLUSH, Push};
use policy::git::{self, Service, SshCommand};
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, server};
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::OwnedWriteHalf;

use crate::connection::Connection;
use crate::meter::ByteCounter;
use crate::permit::Ticket;
use crate::push::{self, Feed, MAX_REPORT, RemoteRepository};
use crate::request::malformed;
use crate::ssh_remote::{CommandOutput, OutputPiece, SshRemote, SshRemoteError};
use crate::{Gate, permit};

const ONLY_GIT: &str = "over SSH the gate passes on only git-upload-pack and git-receive-pack, with a plain path; \
    for LFS, set lfs.url to the repository's HTTPS address";

/// What ssh itself exits with when it fails.
const FAILED: u32 = 255;

struct GitCommand<'a> {
    gate: &'a Arc<Gate>,
    connection: &'a Connection,
    remote: SshRemote,
    client: &'a ChannelWriteHalf<server::Msg>,
}

/// It is for the client's standard error.
#[derive(Debug, thiserror::Error)]
enum CommandError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("Stockade allowed this, but it {0}")]
    Failed(#[from] SshRemoteError),
}

/// The server's standard input, and its output.
type RemoteStreams = (OwnedWriteHalf, CommandOutput);

pub async fn serve(gate: Arc<Gate>, connection: Arc<Connection>, user: String, channel: Channel<server::Msg>) {
    let ((mut from_client, client), mut version) = (channel.split(), None);
    let line = loop {
        match from_client.wait().await {
            Some(ChannelMsg::SetEnv { variable_name, variable_value, .. }) if variable_name == "GIT_PROTOCOL" => {
                version = [1, 2].into_iter().find(|known| format!("version={known}") == variable_value);
            }
            Some(ChannelMsg::Exec { command, .. }) => break command,
            Some(ChannelMsg::RequestShell { .. } | ChannelMsg::RequestSubsystem { .. }) => break Vec::new(),
            Some(_) => {}
            None => return,
        }
    };
    let status = match SshCommand::parse(&line).filter(|_| is_plain_name(&user)) {
        Some(SshCommand { service, path }) => {
            let remote = SshRemote { user, host: connection.host.clone(), port: connection.port, path };
            let command = GitCommand { gate: &gate, connection: &connection, remote, client: &client };
            let (input, pump) = input_of(from_client);
            tokio::select! {
                status = command.run(service, version, input) => status,
                () = pump => return,
            }
        }
        None => Err(refuse_other(&gate, &connection, &line).await.into()),
    };
    if let Err(problem) = &status {
        let _ = client.extended_data(1, format!("{}\n", problem.to_string().trim_end()).as_bytes()).await;
    }
    let _ = (client.exit_status(status.unwrap_or(FAILED)).await, client.eof().await, client.close().await);
}

async fn refuse_other(gate: &Gate, Connection { host, port, .. }: &Connection, line: &[u8]) -> Refusal {
    let program = line.split(|byte| *byte == b' ').next().unwrap_or_default().escape_ascii().to_string();
    let operations = vec![git::other_command(format!("ssh://{host}:{port} {program:.40}"))];
    let mut call = Call { operations, ..Call::new(host, *port, &gate.hosts, true) };
    permit::refuse_for(gate, &mut call, malformed(ONLY_GIT)).await
}

/// The second ends when the client has gone.
fn input_of(mut client: ChannelReadHalf) -> (Body, impl Future<Output = ()>) {
    let (sender, body) = http_body_util::Channel::<Bytes, BoxError>::new(4);
    let pump = async move {
        let mut sender = Some(sender);
        while let Some(message) = client.wait().await {
            match (message, &mut sender) {
                (ChannelMsg::Data { data }, Some(sender)) => drop(sender.send_data(data).await),
                (ChannelMsg::Eof, _) => sender = None,
                _ => {}
            }
        }
    };
    (body.boxed_unsync(), pump)
}

impl GitCommand<'_> {
    /// Returns the exit status.
    async fn run(&self, service: Service, version: Option<u8>, input: Body) -> Result<u32, CommandError> {
        let Self { gate, connection, remote, .. } = self;
        let operation = match service {
            Service::UploadPack => git::fetching(&remote.repository()),
            Service::ReceivePack => git::opening(&remote.repository(), &gate.bounds),
        };
        let mut call = remote.call(&gate.hosts, operation);
        let draft = async { CallDraft::held(Form::Network, remote.url(), service.program().into()) };
        let mut permitted = permit::authorize_or_propose(gate, connection, &call, draft).await?;
        let started =
            remote.start(gate, permitted.ticket(), service, version.filter(|_| service == Service::UploadPack)).await;
        match &started {
            Ok(_) => permitted.settle(ProposalState::Done, "connected").await,
            Err(problem) => permitted.settle(ProposalState::Failed, &problem.to_string()).await,
        }
        let mut server = started?;
        let ticket = permitted.ticket();
        if service == Service::UploadPack {
            return Ok(self.exchange(input, server, ticket).await.0);
        }
        // The server speaks first, and the client's list of updates ends its turn.
        let opened = tokio::select! {
            opened = Feed::open(input, &gate.supervisor) => opened,
            status = self.relay(&mut server.1, &ticket.received, None) => return Ok(status),
        };
        match opened {
            Err(cause) => Err(permit::refuse_for(gate, &mut call, malformed(cause)).await.into()),
            Ok((push, feed)) if push.updates.is_empty() => {
                Ok(self.exchange(feed.boxed_unsync(), server, ticket).await.0)
            }
            Ok((push, feed)) => Ok(self.push(call, push, feed, server).await),
        }
    }

    async fn push(&self, mut call: Call<'_>, push: Push, mut feed: Feed, mut server: RemoteStreams) -> u32 {
        let Self { gate, connection, remote, client } = self;
        let derived = async {
            let repository = RemoteRepository::of(gate, &Payload { url: remote.url(), ..Payload::default() })?;
            push::derive(gate, &push, repository, &mut feed).await
        };
        let permitted = match derived.await {
            Ok(operations) => {
                call.operations = operations;
                // Only the client can send its pack, so the approval must cover all else that decides the effect.
                let dedup_key = Some(push.summary() + if push.asks("atomic") { "atomic\n" } else { "" });
                let draft = CallDraft { dedup_key, ..CallDraft::held(Form::Push, remote.url(), push.encode()) };
                permit::authorize_or_propose(gate, connection, &call, async { draft }).await
            }
            Err(cause) => Err(permit::refuse_for(gate, &mut call, malformed(cause)).await),
        };
        let mut permitted = match permitted {
            Ok(permitted) => permitted,
            Err(refusal) => {
                let _ = server.0.write_all(FLUSH).await;
                let _ = client.data(&push::rejection(&push, &refusal)[..]).await;
                feed.drain().await;
                return 0;
            }
        };
        let (status, reply) = self.exchange(feed.boxed_unsync(), server, permitted.ticket()).await;
        let report = push.report(&reply).unwrap_or_default();
        push::record_made(gate, &call.operations, &report);
        let (state, note) = push::outcome(&push, &report);
        permitted.settle(state, &note).await;
        status
    }

    /// Until the server's command has ended. Returns its status, and the start of its output.
    async fn exchange(
        &self,
        mut input: Body,
        (mut server, mut output): RemoteStreams,
        ticket: &Ticket,
    ) -> (u32, Vec<u8>) {
        let send = async {
            while let Some(Ok(frame)) = input.frame().await {
                let data = frame.into_data().unwrap_or_default();
                if let Err(budget) = ticket.sent.reserve(data.len() as u64) {
                    self.gate.supervisor.report(&budget);
                    return FAILED;
                }
                ticket.sent.add(data.len());
                let _ = server.write_all(&data).await;
            }
            let _ = server.shutdown().await;
            std::future::pending().await
        };
        let mut kept = Vec::new();
        let status = tokio::select! {
            status = send => status,
            status = self.relay(&mut output, &ticket.received, Some(&mut kept)) => status,
        };
        (status, kept)
    }

    async fn relay(&self, output: &mut CommandOutput, counter: &ByteCounter, mut kept: Option<&mut Vec<u8>>) -> u32 {
        let mut status = FAILED;
        while let Ok(Some(piece)) = output.next().await {
            match piece {
                OutputPiece::Stdout(data) => {
                    counter.add(data.len());
                    if let Some(kept) = kept.as_mut().filter(|kept| kept.len() < MAX_REPORT) {
                        kept.extend_from_slice(&data);
                    }
                    let _ = self.client.data_bytes(data).await;
                }
                OutputPiece::Stderr(data) => drop(self.client.extended_data_bytes(1, data).await),
                OutputPiece::ExitStatus(exit_status) => status = exit_status,
            }
        }
        status
    }
}
