//! An approved call to a tool, over HTTP or stdio.
//!
//! A server may reply that it needs input first. The client then repeats the call with its answer, and that is still
//! the approved call: each such question lets one repeat through.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use ledger::Payload;
use net::lock;
use policy::mcp::Message;
use policy::{Operation, PostAction};
use serde_json::Value;

/// Each keeps a payload.
const MAX_OPEN_QUESTIONS: usize = 64;

pub struct ApprovedTool {
    pub proposal: String,
    pub payload: Payload,
    /// The tool, with its definition.
    tool: String,
    spent: Instant,
}

#[derive(Debug, thiserror::Error)]
#[error("the message of {proposal} cannot be read: {cause}")]
pub struct StoredMessageError {
    proposal: String,
    cause: serde_json::Error,
}

/// The questions that servers have asked about approved calls, and that no client has answered yet.
#[derive(Default)]
pub struct InputRequests(Mutex<HashMap<(String, String), Arc<ApprovedTool>>>);

fn tool_of(operation: &Operation) -> String {
    format!("{} {}", operation.action.resource, operation.state)
}

/// What an approval of this call would register, with its server's name.
pub fn changed_definition(operation: &Operation) -> Option<(String, Value)> {
    match &operation.post_action {
        Some(PostAction::Defines { server, definition }) => Some((server.clone(), definition.clone())),
        _ => None,
    }
}

impl ApprovedTool {
    pub fn new(proposal: String, payload: Payload, operation: &Operation) -> Arc<Self> {
        Arc::new(Self { proposal, payload, tool: tool_of(operation), spent: Instant::now() })
    }

    /// What the server gets for the client's `message`.
    pub fn message_for(&self, message: &Message, is_answer: bool) -> Result<Vec<u8>, StoredMessageError> {
        let stored = &self.payload.body;
        let grafted = if is_answer { message.as_answer_in(stored) } else { message.as_retry_of(stored) };
        grafted.map_err(|cause| StoredMessageError { proposal: self.proposal.clone(), cause })
    }
}

impl InputRequests {
    /// For the server's reply to an approved message. The oldest question makes way.
    pub fn hear(&self, approved: &Arc<ApprovedTool>, message: &Message, reply: &Value) {
        let Some(question) = message.question_in(reply) else { return };
        let mut open = lock(&self.0);
        if open.len() >= MAX_OPEN_QUESTIONS {
            let oldest = open.values().map(|known| known.spent).min();
            open.retain(|_, known| Some(known.spent) != oldest);
        }
        open.insert((approved.tool.clone(), question), Arc::clone(approved));
    }

    /// The approved call whose open question this message answers. That closes the question.
    pub fn answered_by(&self, operation: &Operation, message: &Message) -> Option<Arc<ApprovedTool>> {
        lock(&self.0).remove(&(tool_of(operation), message.answered_question()?))
    }
}
