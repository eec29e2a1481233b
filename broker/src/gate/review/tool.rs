//! An approved call to an MCP tool, over HTTP or stdio. The server gets the stored message, with the retry's ids.
//!
//! A server may reply that it needs input first. The client then repeats the call with its answer, and that is still
//! the approved call: each such question lets one repeat through.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{StatusCode, Uri};
use ledger::{Form, Payload, ProposalState};
use policy::mcp::Message;
use policy::{Call, Decision, LocalCall, Operation, Verdict};
use serde_json::Value;

use super::{Asked, Claim, Inquiry, Replay, seek};
use crate::gate::body::{Buffered, Upload, whole};
use crate::gate::forward::{Fault, forward};
use crate::gate::request::{Exchange, Forwarded};
use crate::gate::{Door, Gate, mcp};
use crate::lock;

/// Each keeps a payload.
const MAX_OPEN_QUESTIONS: usize = 64;

/// An approval that has been spent on one call to a tool.
pub struct ToolApproval {
    proposal: String,
    payload: Payload,
    /// The tool, with its definition.
    tool: String,
    spent: Instant,
}

/// The questions that servers have asked about approved calls, and that no client has answered yet.
#[derive(Default)]
pub struct Questions(Mutex<HashMap<(String, String), Arc<ToolApproval>>>);

fn tool_of(operation: &Operation) -> String {
    format!("{} {}", operation.action.resource, operation.state)
}

impl ToolApproval {
    fn new(proposal: &str, payload: Payload, operation: &Operation) -> Arc<Self> {
        Arc::new(Self { proposal: proposal.into(), payload, tool: tool_of(operation), spent: Instant::now() })
    }

    /// What the server gets for the client's `message`.
    fn message_for(&self, message: &Message, is_answer: bool) -> Result<Vec<u8>, String> {
        let stored = &self.payload.body;
        let grafted = if is_answer { message.as_answer_in(stored) } else { message.as_retry_of(stored) };
        grafted.map_err(|cause| format!("the message of {} cannot be read: {cause}", self.proposal))
    }

    fn is_current(&self, gate: &Gate) -> bool {
        self.spent.elapsed() < gate.desk.settings.review.approved_for()
    }

    fn note_question(self: &Arc<Self>, gate: &Gate, message: &Message, reply: &Value) {
        let Some(question) = message.question_in(reply) else { return };
        let mut questions = lock(&gate.questions.0);
        questions.retain(|_, approval| approval.is_current(gate));
        if questions.len() < MAX_OPEN_QUESTIONS {
            questions.insert((self.tool.clone(), question), Arc::clone(self));
        }
    }

    /// The approval whose open question this message answers. That closes the question.
    fn answered_by(gate: &Gate, operation: &Operation, message: &Message) -> Option<Arc<Self>> {
        let key = (tool_of(operation), message.answered_question()?);
        lock(&gate.questions.0).remove(&key).filter(|approval| approval.is_current(gate))
    }
}

/// For a message over HTTP that a rule asks about. `operation` is the message's own among the call's.
pub async fn call_tool(
    Exchange { gate, dialled, .. }: &Exchange,
    call: &Call<'_>,
    decision: Decision,
    mut asked: Asked,
    client: Parts,
    (operation, message): (&Operation, Message),
) -> Forwarded {
    let stream = gate.mcp.stream_for(call, &client.uri);
    let target = stream.as_ref().map(|_| client.uri.clone());
    let id = message.0["id"].clone();
    let message = Arc::new(message);
    let listener = |approval: &Arc<ToolApproval>| {
        let (gate, approval, message) = (Arc::clone(gate), Arc::clone(approval), Arc::clone(&message));
        move |reply: &Value| approval.note_question(&gate, &message, reply)
    };
    // On a stream, the reply can come before the POST's own.
    let listen_on_stream = |approval: &Arc<ToolApproval>| {
        if let Some(stream) = &stream {
            stream.on_reply(&id, listener(approval));
        }
    };
    let unsent = |problem| Ok(Err(Fault::Failed(StatusCode::BAD_GATEWAY, problem)));

    let approval;
    let sent = if let Some(answered) = ToolApproval::answered_by(gate, operation, &message) {
        approval = answered;
        let prepared = approval
            .message_for(&message, true)
            .and_then(|body| Ok((Replay::of(gate, Some("POST"), &approval.payload)?.1, body)));
        let (mut replay, body) = match prepared {
            Ok(prepared) => prepared,
            Err(problem) => return unsent(problem),
        };
        address(&mut replay, &client, target, body);
        *replay.request.version_mut() = client.version;
        let claim = Claim::resume(&gate.desk, &approval.proposal, decision.action)
            .map_err(|problem| gate.judge.refuse(call, super::review_failed(&problem, &operation.action)))?;
        let permit = gate.judge.authorize_approved(call, &claim)?;
        listen_on_stream(&approval);
        forward(gate, Some(dialled), permit, &call.origin(), replay.request, replay.buffered).await
    } else {
        asked.form = Form::Tool;
        asked.dedup_key = Some(message.summary());
        asked.dedup_url = stream.as_ref().map(|stream| stream.url.clone());
        asked.payload.needs_client = true;
        let mut approved = seek(gate, dialled, call, decision, asked).await?;
        if let Err(problem) = gate.memory.approve_definitions(&call.operations) {
            gate.judge.failed(&problem);
        }
        approval = ToolApproval::new(approved.claim.id(), std::mem::take(&mut approved.payload), operation);
        match approval.message_for(&message, false) {
            Ok(body) => address(&mut approved.replay, &client, target, body),
            Err(problem) => {
                approved.claim.settle(ProposalState::Failed, &format!("it was not sent: {problem}")).await;
                return unsent(problem);
            }
        }
        listen_on_stream(&approval);
        approved.send_for(client, Arc::clone(dialled)).await
    };
    let listener = listener(&approval);
    Ok(sent.map(|response| mcp::on_replies(response, move |reply| listener(&reply))))
}

/// Puts the stored request in the client's present session, which a header names or else the `target`.
fn address(replay: &mut Replay, client: &Parts, target: Option<Uri>, body: Vec<u8>) {
    let request = &mut replay.request;
    if let Some(target) = target {
        *request.uri_mut() = target;
    }
    match client.headers.get(mcp::SESSION_ID) {
        Some(session) => request.headers_mut().insert(mcp::SESSION_ID, session.clone()),
        None => request.headers_mut().remove(mcp::SESSION_ID),
    };
    request.headers_mut().insert(CONTENT_LENGTH, body.len().into());
    let body = Buffered::of(body);
    *request.body_mut() = Upload::stored(whole(body.bytes.clone()));
    replay.buffered = Some(body);
}

/// What a server over stdio gets in place of the client's message.
pub struct ApprovedMessage {
    pub line: Vec<u8>,
    pub approval: Arc<ToolApproval>,
}

/// Over stdio. All of it blocks.
impl Door {
    /// As [`Door::authorize`], for an inquiry whose `body` is `message`. `None` if it needed no approval.
    pub fn authorize_tool(
        &self,
        inquiry: Inquiry,
        (operation, message): (&Operation, &Message),
        is_waiting: impl Fn() -> bool,
        state_digest: impl FnOnce() -> Option<String>,
    ) -> Result<Option<ApprovedMessage>, String> {
        if let Some(approval) = ToolApproval::answered_by(&self.gate, operation, message)
            && self.resume(&inquiry.local, &approval.proposal)?
        {
            return Ok(Some(ApprovedMessage { line: approval.message_for(message, true)?, approval }));
        }
        let own_body = inquiry.body.clone();
        let Some((proposal, mut payload)) = self.authorize(inquiry, is_waiting, state_digest)? else { return Ok(None) };
        // A proposal from an earlier release holds only the call's summary, which this message matches.
        if payload.body.is_empty() {
            payload.body = own_body;
        }
        let approval = ToolApproval::new(&proposal, payload, operation);
        Ok(Some(ApprovedMessage { line: approval.message_for(message, false)?, approval }))
    }

    /// For the server's reply to an approved message.
    pub fn note_tool_reply(&self, approval: &Arc<ToolApproval>, message: &Message, reply: &Value) {
        approval.note_question(&self.gate, message, reply);
    }

    /// Records an answer under its call's approval. False if the rules now deny it.
    fn resume(&self, local: &LocalCall, proposal: &str) -> Result<bool, String> {
        if self.decide(local).verdict == Verdict::Deny {
            return Ok(false);
        }
        self.record(Decision::approved(proposal, self.proposal(proposal)?.metadata.action), Some(proposal))
            .map(|()| true)
    }
}
