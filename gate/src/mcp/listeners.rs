//! Who wants to see which of a server's replies, where those come apart from the requests: on stdio and on HTTP+SSE.

use std::collections::HashMap;
use std::sync::Mutex;

use net::lock;
use policy::mcp::OWN_ID;
use serde_json::Value;

type Listener = Box<dyn FnOnce(&Value) + Send>;

/// By a request's id.
#[derive(Default)]
pub struct ReplyListeners(Mutex<HashMap<String, Listener>>);

impl ReplyListeners {
    pub fn on_reply(&self, id: &Value, listener: impl FnOnce(&Value) + Send + 'static) {
        lock(&self.0).insert(id.to_string(), Box::new(listener));
    }

    pub fn forget(&self, id: &Value) {
        lock(&self.0).remove(&id.to_string());
    }

    /// Returns whether the message is for the client, and not for the gate alone.
    pub fn hear(&self, message: &Value) -> bool {
        // The server's own requests have ids too.
        let listener = message.get("method").is_none().then(|| lock(&self.0).remove(&message["id"].to_string()));
        if let Some(listener) = listener.flatten() {
            listener(message);
        }
        !message["id"].as_str().is_some_and(|id| id.starts_with(OWN_ID))
    }
}
