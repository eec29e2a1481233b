//! MCP over stdio, for `stockade mcp`: the gate stands between a client and a server's standard streams.
//! Each message is one line. The streams may be files or terminals, so this runs on threads that block.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use ipc::{ApprovedCall, CallDraft, GateRequest, OnReview, Refusal};
use ledger::{Form, Payload};
use net::{BoxError, lock};
use policy::Operation;
use policy::mcp::{self, MAX_MESSAGE, Message, OWN_ID, Server};
use profiles::Mcp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use crate::Gate;
use crate::mcp::{ApprovedTool, ReplyListeners, changed_definition};
use crate::permit::HeldRequest;

const LISTING_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_CALLS: usize = 256;

pub struct McpProxy {
    gate: Arc<Gate>,
    runtime: Handle,
    name: String,
    settings: Mcp,
    client: Mutex<File>,
    /// It closes when the last call that the client made has been passed on.
    server: Mutex<Option<File>>,
    listings: AtomicU64,
    /// For replies to the gate's own requests, and to approved calls.
    listeners: ReplyListeners,
    /// Whether the client has cancelled each call that is being judged, by its id.
    calls: Mutex<HashMap<String, watch::Sender<bool>>>,
}

type Cancelled = watch::Receiver<bool>;

/// As much of a faulty message as its client needs to find the answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    id: Value,
    method: String,
}

impl Envelope {
    /// If `start` is no whole line, the rest of that is read from `client` and not kept.
    fn of(start: &[u8], client: &mut impl BufRead) -> Self {
        if start.ends_with(b"\n") {
            return serde_json::from_slice(start).unwrap_or_default();
        }
        let found = Self::deserialize(&mut serde_json::Deserializer::from_reader(start.chain(&mut *client)));
        let _ = client.skip_until(b'\n');
        found.unwrap_or_default()
    }

    fn refusal(self, text: &str) -> Value {
        Message(json!({"id": self.id, "method": self.method, "params": {"name": ""}})).refusal(text)
    }
}

/// Returns false at the end of the stream. A line past the limit comes in parts.
fn next_line(stream: &mut impl BufRead, line: &mut Vec<u8>) -> bool {
    line.clear();
    stream.take(MAX_MESSAGE as u64).read_until(b'\n', line).is_ok_and(|length| length > 0)
}

impl McpProxy {
    /// Returns when the server's output has ended.
    pub(crate) async fn relay(gate: &Arc<Gate>, name: String, settings: Mcp, streams: Vec<OwnedFd>) -> io::Result<()> {
        let streams = <[OwnedFd; 4]>::try_from(streams).map_err(|_| io::Error::other("a stream is missing"))?;
        let [from_client, client, server, from_server] = streams.map(File::from);
        let proxy = Arc::new(Self {
            gate: Arc::clone(gate),
            runtime: Handle::current(),
            name,
            settings,
            client: client.into(),
            server: Some(server).into(),
            listings: AtomicU64::new(0),
            listeners: ReplyListeners::default(),
            calls: Mutex::default(),
        });
        let own = Arc::clone(gate.stdio.get_or_init(|| Arc::clone(&proxy)));
        let (ended, has_ended) = oneshot::channel();
        thread::Builder::new().spawn(move || own.read_client(from_client))?;
        thread::Builder::new().spawn(move || {
            proxy.read_server(from_server);
            ended.send(())
        })?;
        has_ended.await.map_err(|_| io::Error::other("the relay crashed"))
    }

    /// For the supervisor, before it spends an approval.
    pub(crate) fn inspect(&self, line: &[u8]) -> Result<Operation, BoxError> {
        Ok(self.derive(&Message::parse(line)?))
    }

    fn read_client(&self, client: File) {
        let mut client = BufReader::new(client);
        let mut line = Vec::new();
        thread::scope(|scope| {
            while next_line(&mut client, &mut line) {
                let line = std::mem::take(&mut line);
                if line.len() < MAX_MESSAGE && line.trim_ascii().is_empty() {
                    continue;
                }
                match self.admit(&line) {
                    Ok((message, None)) => self.pass_on(&message, line, watch::channel(false).1),
                    // A call may wait for a person, and the others should not wait with it.
                    Ok((message, Some(cancelled))) => drop(scope.spawn(move || {
                        self.pass_on(&message, line, cancelled);
                        lock(&self.calls).remove(&message.0["id"].to_string());
                    })),
                    Err(cause) => {
                        let refusal = views::framed(&self.refuse_unread(&cause).brief());
                        self.tell_client(&Envelope::of(&line, &mut client).refusal(&refusal));
                    }
                }
            }
        });
        lock(&self.server).take();
    }

    /// A call to a tool can be cancelled.
    fn admit(&self, line: &[u8]) -> Result<(Message, Option<Cancelled>), BoxError> {
        if line.len() >= MAX_MESSAGE {
            return Err("it is past the limit of 16 MiB".into());
        }
        let message = Message::parse(line)?;
        let mut calls = lock(&self.calls);
        if message.method() == "notifications/cancelled"
            && let Some(call) = calls.get(&message.0["params"]["requestId"].to_string())
        {
            call.send_replace(true);
        }
        if message.tool().is_none() {
            return Ok((message, None));
        }
        let id = message.0["id"].to_string();
        if calls.len() >= MAX_CALLS || calls.contains_key(&id) {
            return Err(format!("its id is in use, or {MAX_CALLS} calls are waiting already").into());
        }
        let cancelled = calls.entry(id).or_default().subscribe();
        Ok((message, Some(cancelled)))
    }

    fn pass_on(&self, message: &Message, line: Vec<u8>, cancelled: Cancelled) {
        let authorized = self.authorize(message, line, &cancelled);
        if *cancelled.borrow() {
            return;
        }
        match authorized {
            Ok((line, None)) => self.tell_server(line),
            Ok((line, Some(approved))) => {
                let gate = Arc::clone(&self.gate);
                let sent = Message(message.0.clone());
                self.listeners
                    .on_reply(&message.0["id"], move |reply| gate.input_requests.hear(&approved, &sent, reply));
                self.tell_server(line);
            }
            Err(refusal) if !message.0["id"].is_null() => {
                self.tell_client(&message.refusal(&views::framed(&refusal.brief())))
            }
            Err(_) => {}
        }
    }

    /// Returns what the server gets.
    fn authorize(
        &self,
        message: &Message,
        line: Vec<u8>,
        cancelled: &Cancelled,
    ) -> Result<(Vec<u8>, Option<Arc<ApprovedTool>>), Refusal> {
        let operation = self.derive(message);
        let graft = |tool: Arc<ApprovedTool>, is_answer| match tool.message_for(message, is_answer) {
            Ok(line) => Ok((line, Some(tool))),
            Err(cause) => Err(self.refuse_unread(&cause)),
        };
        if let Some(tool) = self.gate.input_requests.answered_by(&operation, message) {
            match self.ask(&operation, OnReview::Resume(tool.proposal.clone()), cancelled) {
                Err(Refusal::NeedsReview(_)) => {}
                resumed => return resumed.and_then(|_| graft(tool, true)),
            }
        }
        let approved = match self.ask(&operation, OnReview::Return, cancelled) {
            Err(Refusal::NeedsReview(_)) => {
                let draft = CallDraft {
                    dedup_key: Some(message.summary()),
                    definition: changed_definition(&operation),
                    ..CallDraft::new(Form::Tool, Payload { body: line.clone(), ..Payload::default() })
                };
                self.ask(&operation, OnReview::Propose(draft.into()), cancelled)
            }
            ruled => ruled,
        };
        let Some(approved) = approved? else { return Ok((message.0.to_string().into(), None)) };
        let mut payload = Payload::from(approved.payload);
        // A proposal from an earlier release holds only the call's summary, which this message matches.
        if payload.body.is_empty() {
            payload.body = line;
        }
        graft(ApprovedTool::new(approved.proposal, payload, &operation), false)
    }

    fn ask(
        &self,
        operation: &Operation,
        on_review: OnReview,
        cancelled: &Cancelled,
    ) -> Result<Option<ApprovedCall>, Refusal> {
        let supervisor = &self.gate.supervisor;
        let request = GateRequest::AuthorizeTool { operation: operation.clone(), on_review };
        let (id, reply) = supervisor.begin(&request, |ruled: Result<Option<ApprovedCall>, Refusal>, _| ruled);
        let mut cancelled = cancelled.clone();
        let hang_up = async {
            let held = HeldRequest::new(supervisor, id);
            if cancelled.wait_for(|is_cancelled| *is_cancelled).await.is_err() {
                held.answered();
            } else {
                drop(held);
            }
            std::future::pending().await
        };
        let reply = self.runtime.block_on(async {
            tokio::select! { reply = reply => reply, never = hang_up => never }
        });
        reply.unwrap_or_else(|error| Err(Refusal::Unrecorded { cause: error.to_string() }))
    }

    /// The rules deny every message that could not be read.
    fn refuse_unread(&self, cause: &dyn std::fmt::Display) -> Refusal {
        let unread = self.tools().unread(cause);
        let refusal = self.ask(&unread, OnReview::Return, &watch::channel(false).1).err();
        refusal.unwrap_or(Refusal::Unrecorded { cause: cause.to_string() })
    }

    fn tools(&self) -> Server<'_> {
        Server { name: &self.name, settings: &self.settings }
    }

    fn derive(&self, message: &Message) -> Operation {
        if message.tool().is_none() {
            return self.tools().other(message);
        }
        let listed = self.list_tools(message).unwrap_or_default();
        let request = GateRequest::RegisterTools { server: self.name.clone(), tools: listed.clone() };
        match self.runtime.block_on(self.gate.supervisor.ask(&request)) {
            Ok(registered) => self.tools().call(message, &listed, &registered),
            Err(cause) => self.tools().unread(cause),
        }
    }

    fn list_tools(&self, call: &Message) -> Option<Vec<Value>> {
        let Ok(tools) = mcp::list_tools(|cursor| {
            let id = format!("{OWN_ID}{}", self.listings.fetch_add(1, Ordering::Relaxed));
            let key = Value::from(id.as_str());
            let (sender, reply) = mpsc::channel();
            self.listeners.on_reply(&key, move |reply| drop(sender.send(reply.clone())));
            self.tell_server(call.listing(&id, cursor).to_string().into());
            let reply = reply.recv_timeout(LISTING_TIMEOUT).unwrap_or_default();
            self.listeners.forget(&key);
            Ok::<_, Infallible>(reply)
        });
        tools
    }

    /// A line of any length passes, but only one within the limit can be a reply to Stockade.
    fn read_server(&self, server: File) {
        let mut server = BufReader::new(server);
        let mut line = Vec::new();
        while next_line(&mut server, &mut line) {
            if self.listeners.hear(&serde_json::from_slice(&line).unwrap_or_default()) {
                let mut client = lock(&self.client);
                while client.write_all(&line).is_ok() && !line.ends_with(b"\n") && next_line(&mut server, &mut line) {}
            }
        }
    }

    /// If it has ended, the session ends too.
    fn tell_server(&self, mut line: Vec<u8>) {
        line.push(b'\n');
        let _ = lock(&self.server).as_mut().map(|server| server.write_all(&line));
    }

    fn tell_client(&self, message: &Value) {
        let _ = lock(&self.client).write_all(format!("{message}\n").as_bytes());
    }
}
