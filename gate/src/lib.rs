//! The gate: the confined process that reads everything a session sends to the network, and everything that comes back.
//! Internal to Stockade: no interface here is stable.
//!
//! It has no files, no network and no long-lived key. It works out what each call does, and asks the supervisor for the
//! rest: a permit, a connected socket, a token. The `ipc` crate lists all that it can ask.
//!
//! A connection comes in at `entrances`, and goes to one of the `protocols`. For HTTP, `request` and `inspect` derive the
//! call, `permit` has it authorized, and `forward` sends it, by way of `credentials`, `upstream` and `scrub`.

mod approved;
mod body;
mod certificates;
mod connection;
mod credentials;
mod dns;
mod entrances;
mod explain;
mod forward;
mod inspect;
mod lookup;
mod mcp;
mod memory;
mod orders;
mod permit;
mod protocols;
mod push;
mod reply;
mod request;
mod scrub;
mod splice;
mod ssh_remote;
mod supervisor;
mod upstream;

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, OnceLock};

use ipc::GateConfig;
use policy::Bounds;
use profiles::Hosts;
use serde_json::Value;
use tokio::sync::Semaphore;

pub use crate::explain::explain;

const MAX_CONNECTIONS: usize = 1024;
const MAX_BUFFERED_BODY: usize = 16 << 20;
/// Of a request.
const MAX_HEAD: usize = 64 << 10;

/// What all connections share.
struct Gate {
    supervisor: Arc<supervisor::Supervisor>,
    hosts: Arc<Hosts>,
    bounds: Bounds,
    has_custom_rules: bool,
    has_fixed_verdicts: bool,
    placeholder_replies: Vec<(String, Value)>,
    certificates: certificates::Certificates,
    credentials: credentials::CredentialCache,
    upstream: upstream::ServerPool,
    names: Mutex<dns::Names>,
    memory: memory::SessionMemory,
    mcp: mcp::Endpoints,
    input_requests: mcp::InputRequests,
    stdio: OnceLock<Arc<protocols::McpProxy>>,
    connections: Arc<Semaphore>,
}

/// What the gate must have before it is confined. It starts no thread.
pub struct GateRuntime(tokio::runtime::Runtime);

pub fn prepare() -> io::Result<GateRuntime> {
    // The generator probes a few files at its first use.
    net::crypto_provider().secure_random.fill(&mut [0]).map_err(|_| io::Error::other("there are no random numbers"))?;
    tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(16).build().map(GateRuntime)
}

/// Serves until the supervisor says to stop, or goes. The caller has confined this process already.
pub fn run(GateRuntime(runtime): GateRuntime, config: impl io::Read, socket: UnixStream) -> io::Result<()> {
    let config: GateConfig = serde_json::from_reader(io::BufReader::new(config))?;
    let supervisor = Arc::new(runtime.block_on(async { supervisor::Supervisor::new(socket) })?);
    let hosts = Arc::new(config.hosts);
    let gate = Arc::new(Gate {
        upstream: upstream::ServerPool::new(Arc::clone(&supervisor), Arc::clone(&hosts)),
        supervisor: Arc::clone(&supervisor),
        hosts,
        bounds: config.bounds,
        has_custom_rules: config.has_custom_rules,
        has_fixed_verdicts: config.has_fixed_verdicts,
        placeholder_replies: config.placeholder_replies,
        certificates: certificates::Certificates::new(&config.keys).map_err(io::Error::other)?,
        credentials: credentials::CredentialCache::new(config.credentials),
        names: Mutex::default(),
        memory: Default::default(),
        mcp: Default::default(),
        input_requests: Default::default(),
        stdio: OnceLock::new(),
        connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
    });
    // As a task, since waking the thread's own future takes a system call.
    let served = runtime.block_on(runtime.spawn(orders::obey(gate)))?;
    // This drops every task, and so each open call reports its outcome.
    runtime.shutdown_background();
    served.and(supervisor.flush_blocking())
}
