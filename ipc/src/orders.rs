//! All that the supervisor tells or asks the gate, and the replies. It trusts those no more than the gate's requests.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};

use ledger::Observed;
use policy::{Fields, Finding};
use profiles::Mcp;
use serde::{Deserialize, Serialize};

use crate::config::GateGrants;
use crate::requests::IssuedPermit;
use crate::values::{Base64, NetworkCall, WholePayload};

/// Each comment ends with the type of the reply.
#[derive(Serialize, Deserialize)]
pub enum GateOrder {
    /// Carries a socket from the sandbox. No reply.
    Serve(Entrance),
    /// Carries the input and output of an MCP client, and then of its server. `()`, once the server's output has ended.
    RelayMcp { server: String, settings: Mcp },
    /// Derives a stored call again, before its approval is spent. [`Inspection`]
    Inspect { method: Option<String>, payload: WholePayload, derives_operations: bool },
    /// Likewise, a message of `stockade mcp`. `Operation`
    InspectTool { message: Base64 },
    /// Reads a route's `state` URL, as the client that sent these headers. [`TargetState`]
    Observe { url: String, headers: Vec<(String, String)> },
    /// Compares a stored push with the server's refs. [`PushState`]
    CheckPush { payload: WholePayload },
    /// Sends an approved call that has no client. Carries a socket for the reply's body. `()`
    Execute { call: Box<NetworkCall>, permit: Box<IssuedPermit> },
    /// The session's grants have changed, and the supervisor already enforces these. No reply.
    Regrant(Box<GateGrants>),
    /// No reply.
    NameContainers(ContainerNames),
    /// The gate reports each open call's outcome, and exits. No reply.
    Stop,
}

/// For each container's address, the other containers that it can look up.
pub type ContainerNames = HashMap<Ipv4Addr, HashMap<String, Ipv4Addr>>;

/// What a socket from the sandbox is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Entrance {
    /// A connection that the command opened to this address.
    Connection(SocketAddr),
    /// A connection whose client asks for a proxy.
    ProxyConnection,
    DnsConnection,
    /// To the session's Docker socket.
    EngineConnection,
    ProxyListener,
    /// A connection's own address there is where it meant to go.
    PortListener,
    DnsListener,
    DnsDatagrams,
}

#[derive(Serialize, Deserialize)]
pub struct Inspection {
    pub call: NetworkCall,
    /// Of its body, for rules that did not exist when the session began.
    pub fields: Result<Fields, Finding>,
}

#[derive(Serialize, Deserialize)]
pub struct TargetState {
    pub observed: Observed,
    pub text: String,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum PushState {
    AsPushed,
    AsBefore,
    Neither,
}
