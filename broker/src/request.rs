//! What a session asks leave for. Every kind takes the same road, through [`crate::Authorizer::authorize`].

use ipc::NetworkCall;
use policy::LocalCall;

#[derive(Clone)]
pub enum Request {
    /// A request, a connection, a push or a statement, as the gate derived it.
    Network(NetworkCall),
    /// Most commands are routine, and the log has only the `summary` of those.
    Command { call: LocalCall, summary: String },
    /// A use of a file, a finished edit, or a call to a tool over stdio.
    Local(LocalCall),
}

impl Request {
    pub fn network(&self) -> Option<&NetworkCall> {
        if let Self::Network(call) = self { Some(call) } else { None }
    }

    pub(crate) fn local(&self) -> Option<&LocalCall> {
        match self {
            Self::Network(_) => None,
            Self::Command { call, .. } | Self::Local(call) => Some(call),
        }
    }

    pub(crate) fn operations(&self) -> impl Iterator<Item = &policy::Operation> {
        let over_http = self.network().into_iter().flat_map(|call| &call.operations);
        over_http.chain(self.local().and_then(|call| call.operation.as_deref()))
    }

    pub(crate) fn method(&self) -> Option<String> {
        Some(self.network()?.http.as_ref()?.method.clone())
    }
}
