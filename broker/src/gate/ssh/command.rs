//! One command of a client: a fetch is relayed, and a push is judged first.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use ledger::{Form, ProposalState};
use policy::git::ssh_config::is_plain_name;
use policy::git::wire::FLUSH;
use policy::git::{Service, SshCommand};
use policy::{Call, Finding, git};
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, client, server};

use super::Target;
use super::target::Running;
use crate::BoxError;
use crate::gate::body::Body;
use crate::gate::push::{self, Feed, MAX_REPORT, Remote};
use crate::gate::review::{self, Asked};
use crate::gate::{Dialled, Gate, reply};
use crate::permit::{Counter, Permit};

const ONLY_GIT: &str = "over SSH the gate passes on only git-upload-pack and git-receive-pack, with a plain path; \
    for LFS, set lfs.url to the repository's HTTPS address";

/// What ssh itself exits with when it fails.
const FAILED: u32 = 255;

struct Command<'a> {
    gate: &'a Arc<Gate>,
    dialled: &'a Dialled,
    target: Target,
    client: &'a ChannelWriteHalf<server::Msg>,
}

pub async fn serve(gate: Arc<Gate>, dialled: Arc<Dialled>, user: String, channel: Channel<server::Msg>) {
    let ((mut from_client, client), mut version) = (channel.split(), None);
    let line = loop {
        match from_client.wait().await {
            Some(ChannelMsg::SetEnv { variable_name, variable_value, .. }) if variable_name == "GIT_PROTOCOL" => {
                version = ["version=1", "version=2"].into_iter().find(|known| *known == variable_value);
            }
            Some(ChannelMsg::Exec { command, .. }) => break command,
            Some(ChannelMsg::RequestShell { .. } | ChannelMsg::RequestSubsystem { .. }) => break Vec::new(),
            Some(_) => {}
            None => return,
        }
    };
    let status = match SshCommand::parse(&line).filter(|_| is_plain_name(&user)) {
        Some(SshCommand { service, path }) => {
            let target = Target { user, host: dialled.host.clone(), port: dialled.port, path };
            let command = Command { gate: &gate, dialled: &dialled, target, client: &client };
            let (input, pump) = input_of(from_client);
            tokio::select! {
                status = command.run(service, version, input) => status,
                () = pump => return,
            }
        }
        None => Err(refuse_other(&gate, &dialled, &line)),
    };
    if let Err(problem) = &status {
        let _ = client.extended_data(1, format!("{}\n", problem.trim_end()).as_bytes()).await;
    }
    let _ = (client.exit_status(status.unwrap_or(FAILED)).await, client.eof().await, client.close().await);
}

fn refuse_other(gate: &Gate, Dialled { host, port, .. }: &Dialled, line: &[u8]) -> String {
    let program = line.split(|byte| *byte == b' ').next().unwrap_or_default().escape_ascii().to_string();
    let operations = vec![git::other_command(format!("ssh://{host}:{port} {program:.40}"))];
    let finding = Some(Finding::Malformed(ONLY_GIT.into()));
    reply::text_of(&gate.judge.turn_away(&Call { operations, finding, ..Call::new(host, *port, &gate.hosts, true) }))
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

impl Command<'_> {
    /// An error is for the client's standard error.
    async fn run(&self, service: Service, version: Option<&str>, input: Body) -> Result<u32, String> {
        let (Self { gate, dialled, target, .. }, repository) = (self, self.target.repository());
        let call = match service {
            Service::UploadPack => target.call(gate, git::fetching(&repository)),
            Service::ReceivePack => target.call(gate, git::opening(&repository, &gate.bounds)),
        };
        let asked = async { Asked::held(Form::Network, target.url(), service.program().into()) };
        let mut leave =
            review::obtain(gate, dialled, &call, asked).await.map_err(|refusal| reply::text_of(&refusal))?;
        let running =
            target.run(gate, &mut leave.permit, service, version.filter(|_| service == Service::UploadPack)).await;
        let (state, note) = running
            .as_ref()
            .map_or_else(|problem| (ProposalState::Failed, problem.as_str()), |_| (ProposalState::Done, "connected"));
        leave.settle(state, note).await;
        let Running { channel, connections: _open } =
            running.map_err(|problem| format!("Stockade allowed this, but it {problem}"))?;
        let ((mut from_server, server), permit) = (channel.split(), leave.permit);
        if service == Service::UploadPack {
            return Ok(self.exchange(input, &server, &mut from_server, &permit).await.0);
        }
        // The server speaks first, and the client's list of updates ends its turn.
        let (push, feed) = tokio::select! {
            opened = Feed::open(input, &gate.memory.state) => opened.map_err(|cause| self.turn_away(call, cause))?,
            status = self.relay(&mut from_server, &permit.received, None) => return Ok(status),
        };
        if push.updates.is_empty() {
            return Ok(self.exchange(feed.boxed_unsync(), &server, &mut from_server, &permit).await.0);
        }
        self.push(push, feed, &server, &mut from_server).await
    }

    async fn push(
        &self,
        push: git::wire::Push,
        mut feed: Feed,
        server: &ChannelWriteHalf<client::Msg>,
        from_server: &mut ChannelReadHalf,
    ) -> Result<u32, String> {
        let Self { gate, dialled, target, client } = self;
        // Only the client can send its pack, so the approval must cover all else that decides the effect.
        let dedup_key = push.summary() + if push.asks("atomic") { "atomic\n" } else { "" };
        let asked = Asked { dedup_key: Some(dedup_key), ..Asked::held(Form::Push, target.url(), push.encode()) };
        let mut call = target.call(gate, git::opening(&target.repository(), &gate.bounds));
        let leave = match push::judge(gate, &push, Remote::of(gate, &asked.payload)?, &mut feed).await {
            Ok(operations) => {
                call.operations = operations;
                review::obtain(gate, dialled, &call, async { asked }).await
            }
            Err(cause) => Err(gate.judge.turn_away(&Call { finding: Some(Finding::Malformed(cause)), ..call.clone() })),
        };
        let mut leave = match leave {
            Ok(leave) => leave,
            Err(refusal) => {
                let _ = (server.data(FLUSH).await, client.data(&push::rejection(&push, &refusal)[..]).await);
                feed.drain().await;
                return Ok(0);
            }
        };
        let (status, reply) = self.exchange(feed.boxed_unsync(), server, from_server, &leave.permit).await;
        let report = push.report(&reply).unwrap_or_default();
        push::note_made(gate, &call.operations, &report);
        let (state, note) = push::outcome(&push, &report);
        leave.settle(state, &note).await;
        Ok(status)
    }

    fn turn_away(&self, call: Call<'_>, cause: String) -> String {
        reply::text_of(&self.gate.judge.turn_away(&Call { finding: Some(Finding::Malformed(cause)), ..call }))
    }

    /// Until the server's command has ended. Returns its status, and the start of its output.
    async fn exchange(
        &self,
        mut input: Body,
        server: &ChannelWriteHalf<client::Msg>,
        from_server: &mut ChannelReadHalf,
        permit: &Permit,
    ) -> (u32, Vec<u8>) {
        let send = async {
            while let Some(Ok(frame)) = input.frame().await {
                let data = frame.into_data().unwrap_or_default();
                permit.sent.add(data.len());
                let _ = server.data_bytes(data).await;
            }
            let _ = server.eof().await;
            std::future::pending().await
        };
        let mut kept = Vec::new();
        let status = tokio::select! {
            status = send => status,
            status = self.relay(from_server, &permit.received, Some(&mut kept)) => status,
        };
        (status, kept)
    }

    async fn relay(&self, from_server: &mut ChannelReadHalf, counter: &Counter, mut kept: Option<&mut Vec<u8>>) -> u32 {
        let mut status = FAILED;
        while let Some(message) = from_server.wait().await {
            match message {
                ChannelMsg::Data { data } => {
                    counter.add(data.len());
                    kept.iter_mut()
                        .filter(|kept| kept.len() < MAX_REPORT)
                        .for_each(|kept| kept.extend_from_slice(&data));
                    let _ = self.client.data_bytes(data).await;
                }
                ChannelMsg::ExtendedData { data, ext } => drop(self.client.extended_data_bytes(ext, data).await),
                ChannelMsg::ExitStatus { exit_status } => status = exit_status,
                ChannelMsg::Close => break,
                _ => {}
            }
        }
        status
    }
}
