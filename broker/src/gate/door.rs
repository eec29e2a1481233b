//! The way into the gate from the supervisor's other threads.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use ledger::Proposal;
use tokio::runtime::Handle;

use super::{Gate, SessionGit, entrances, resolver};

/// Where the session's connections, and all that the watch asks about, are handed in, from any thread.
#[derive(Clone)]
pub struct Door {
    pub(crate) gate: Arc<Gate>,
    pub(crate) runtime: Handle,
}

pub trait Served: Future<Output: Send> + Send + 'static {}
impl<F: Future<Output: Send> + Send + 'static> Served for F {}

impl Door {
    /// The command opened `stream` to reach `destination`.
    pub fn admit(&self, stream: TcpStream, destination: SocketAddr) {
        self.hand_in(stream, |gate, stream| gate.serve(stream, destination));
    }

    pub fn admit_to_proxy(&self, stream: TcpStream) {
        self.hand_in(stream, entrances::serve_as_proxy);
    }

    pub fn admit_to_resolver(&self, stream: TcpStream) {
        self.hand_in(stream, resolver::converse);
    }

    fn hand_in<F: Served>(&self, stream: TcpStream, serve: impl FnOnce(Arc<Gate>, tokio::net::TcpStream) -> F) {
        let _entered = self.runtime.enter();
        if let Ok(stream) = stream.set_nonblocking(true).and_then(|()| stream.try_into()) {
            tokio::spawn(serve(Arc::clone(&self.gate), stream));
        }
    }

    pub fn lend(&self, git: Arc<dyn SessionGit>) {
        self.gate.session_git.get_or_init(|| git);
    }

    pub fn proposal(&self, id: &str) -> Result<Proposal, String> {
        self.gate.desk.get_here(id)
    }

    pub fn register_tools(
        &self,
        server: &str,
        tools: &[serde_json::Value],
    ) -> Result<policy::mcp::ToolDefinitions, String> {
        self.gate.memory.register(server, tools)
    }

    /// For a tool's call that has been let through.
    pub fn learn_from(&self, operation: &policy::Operation) -> Result<(), String> {
        self.gate.memory.approve_definitions(std::slice::from_ref(operation))
    }

    pub fn report(&self, problem: &str) {
        self.gate.judge.failed(&problem);
    }
}
