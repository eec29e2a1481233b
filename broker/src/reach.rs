//! What a session can reach on the network, as of one change of its grants. `GateHandle::regrant` replaces it whole.

use std::sync::Arc;

use policy::Bounds;
use profiles::{HostPattern, Hosts};
use serde_json::Value;

pub struct Reach {
    /// It counts up with each change.
    pub version: u64,
    pub hosts: Arc<Hosts>,
    pub bounds: Bounds,
    /// The profile's `[credentials]`.
    pub scopes: Value,
    /// Nobody is asked about these.
    pub telemetry: Vec<HostPattern>,
}
