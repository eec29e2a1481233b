//! A call to an MCP tool over HTTP that a rule asks about. The server gets the stored message, with the retry's ids.

use std::sync::Arc;

use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{Method, Uri};
use ipc::{CallDraft, Refusal};
use ledger::{Form, Payload};
use net::whole;
use policy::mcp::Message;
use policy::{Call, Operation};
use serde_json::Value;

use super::{Exchange, Forwarded};
use crate::approved::{Replay, unsent};
use crate::body::RequestBody;
use crate::mcp::{self, ApprovedTool};
use crate::permit;
use crate::request::HttpRequest;

pub struct ToolCall {
    operation: Operation,
    message: Arc<Message>,
}

impl ToolCall {
    pub fn of(call: &Call<'_>, request: &HttpRequest) -> Option<Self> {
        let operation = call.operations.iter().find(|operation| operation.protocol == "mcp")?.clone();
        let body = request.buffered.as_ref().filter(|_| request.inner.method() == Method::POST)?;
        Some(Self { operation, message: Message::parse(&body.bytes).ok()?.into() })
    }

    pub async fn review(self, exchange: &Exchange, call: &Call<'_>, draft: CallDraft, client: Parts) -> Forwarded {
        let Exchange { gate, connection, .. } = exchange;
        let stream = gate.mcp.stream_for(call, &client.uri);
        let mut answered = gate.input_requests.answered_by(&self.operation, &self.message);
        let resumed = match &answered {
            Some(tool) => Some(permit::resume(gate, call, &tool.proposal, tool.payload.clone()).await),
            None => None,
        };
        let mut permitted = match resumed {
            Some(resumed) if !matches!(resumed, Err(Refusal::NeedsReview(_))) => resumed?,
            // An answer that comes after its approval has lapsed is a new call.
            _ => {
                answered = None;
                let draft = CallDraft {
                    form: Form::Tool,
                    payload: Payload { needs_client: true, ..draft.payload.into() }.into(),
                    dedup_key: Some(self.message.summary()),
                    dedup_url: stream.as_ref().map(|stream| stream.url.clone()),
                    definition: mcp::changed_definition(&self.operation),
                    ..draft
                };
                permit::propose(gate, connection, call, draft).await?
            }
        };
        let is_answer = answered.is_some();
        let tool = answered.unwrap_or_else(|| {
            let proposal = permitted.approval().map(|approval| approval.proposal.clone()).unwrap_or_default();
            ApprovedTool::new(proposal, permitted.request().clone(), &self.operation)
        });
        let body = match tool.message_for(&self.message, is_answer) {
            Ok(body) => body,
            Err(error) => return Ok(Err(unsent(&mut permitted, error.to_string()).await)),
        };
        let id = self.message.0["id"].clone();
        let own = Arc::clone(gate);
        let listener = move |reply: &Value| own.input_requests.hear(&tool, &self.message, reply);
        // On a stream, the reply can come before the POST's own.
        if let Some(stream) = &stream {
            stream.listeners.on_reply(&id, listener.clone());
        }
        let target = stream.map(|_| client.uri.clone());
        let sent = async {
            let replay = Replay::of(permitted, "POST").await?.adapt(|request| address(request, &client, target, body));
            replay.send_for(gate, connection, client).await
        };
        Ok(sent.await.map(|response| mcp::on_replies(response, move |reply| listener(&reply))))
    }
}

/// Puts the stored request in the client's present session, which a header names or else the `target`.
fn address(
    HttpRequest { inner: request, buffered }: &mut HttpRequest,
    client: &Parts,
    target: Option<Uri>,
    body: Vec<u8>,
) {
    if let Some(target) = target {
        *request.uri_mut() = target;
    }
    match client.headers.get(mcp::SESSION_ID) {
        Some(session) => request.headers_mut().insert(mcp::SESSION_ID, session.clone()),
        None => request.headers_mut().remove(mcp::SESSION_ID),
    };
    request.headers_mut().insert(CONTENT_LENGTH, body.len().into());
    *request.body_mut() = RequestBody::stored(whole(buffered.insert(body.into()).bytes.clone()));
}
