//! Answers the gate, as if it were hostile. OpenSSH's monitor is the model.
//!
//! [`Monitor::serve`] lists every request with its check. The gate derives what a call does, and the supervisor alone
//! decides, records, dials, mints and spends approvals. `permits` and `connections` are what the gate holds, and `process` is its life.

mod authorization;
mod budgets;
mod connections;
mod permits;
mod process;
mod resources;

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use ipc::{GateRequest, OnReview, Presence, RemoteError};
use ledger::Event;
use net::lock;
use policy::Verdict;
use profiles::{HostName, Mcp};
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::authorization::SpentTool;
use self::connections::ConnectionTable;
use self::permits::PermitTable;
use self::process::Life;
pub use self::process::{GateLauncher, GateProcess};
pub use self::resources::{EngineService, SessionGit};
use crate::async_thread;
use crate::authorize::Authorizer;
use crate::credentials::CredentialStore;
use crate::gate_channel::{GateChannel, PendingReply};
use crate::request::Request;
use crate::tool_registry::ToolRegistry;

/// Of those that take a thread or a task. A large one counts once more for each `BYTES_PER_PLACE`.
const MAX_REQUESTS_UNDER_WAY: usize = 4096;
const BYTES_PER_PLACE: usize = 128 << 10;
const MAX_PROBLEM: usize = 4000;

pub struct Monitor {
    pub authorizer: Arc<Authorizer>,
    pub channel: Arc<GateChannel>,
    pub credentials: Arc<CredentialStore>,
    pub session_git: OnceLock<Arc<dyn SessionGit>>,
    pub engine: OnceLock<Arc<dyn EngineService>>,
    /// The name and the settings of the server of `stockade mcp`.
    pub stdio_server: OnceLock<(String, Mcp)>,
    /// It is answered when that server's output has ended.
    pub stdio_relay: Mutex<Option<PendingReply>>,
    life: Life,
    /// A folder that no session can reach.
    state: PathBuf,
    warn: fn(&str),
    tools: ToolRegistry,
    permits: PermitTable,
    budgets: Arc<budgets::Budgets>,
    connections: ConnectionTable,
    /// Of each request that may be held, by its id.
    presence: Mutex<HashMap<u64, Presence>>,
    /// By proposal.
    spent_tools: Mutex<HashMap<String, SpentTool>>,
    under_way: Arc<Semaphore>,
}

#[derive(Clone, Copy)]
struct RequestHeader {
    id: u64,
    size: usize,
}

/// A result, and the descriptor that goes with it.
type WithDescriptor<T> = Result<(T, Option<OwnedFd>), RemoteError>;

impl Monitor {
    pub fn new(
        authorizer: Arc<Authorizer>,
        channel: Arc<GateChannel>,
        credentials: Arc<CredentialStore>,
        state: PathBuf,
        warn: fn(&str),
    ) -> Self {
        Self {
            authorizer,
            channel,
            credentials,
            session_git: OnceLock::new(),
            engine: OnceLock::new(),
            stdio_server: OnceLock::new(),
            stdio_relay: Mutex::default(),
            life: Life::default(),
            tools: ToolRegistry::within(&state),
            state,
            warn,
            permits: PermitTable::default(),
            budgets: Arc::default(),
            connections: ConnectionTable::default(),
            presence: Mutex::default(),
            spent_tools: Mutex::default(),
            under_way: Arc::new(Semaphore::new(MAX_REQUESTS_UNDER_WAY)),
        }
    }

    /// Takes the permits of these destinations from the gate, and cuts their connections. Returns how many it cut.
    pub fn withdraw(&self, is_withdrawn: impl Fn(&HostName, u16) -> bool) -> usize {
        // In this order, a connection that is being dialled is either cut here or finds its permit gone.
        self.permits.withdraw(&is_withdrawn);
        self.connections.cut(is_withdrawn)
    }

    /// Puts other rules in force, and cuts each open call that those deny and the earlier ones did not.
    pub fn replace_team_rules(&self, shared: &[policy::RuleFile]) {
        let (decider, recorder) = (&self.authorizer.decider, &self.authorizer.recorder);
        let earlier = decider.rules.rules().ok();
        recorder.append(Event::Rules { digest: decider.rules.replace_shared(shared) });
        let (hosts, now) = (decider.hosts(), decider.rules.rules().ok());
        for call in self.permits.outlines() {
            let was_denied =
                earlier.as_ref().is_some_and(|rules| rules.decide(&call.under(&hosts)).verdict == Verdict::Deny);
            // A rule that reads the body cannot judge an outline.
            let is_unknown = now.as_ref().is_some_and(|rules| rules.needs_body(&call.under(&hosts)));
            let (destination, request) = ((call.host.clone(), call.port), Request::Network(call));
            let decision = decider.by_rules(&request);
            if decision.verdict == Verdict::Deny && !was_denied && !is_unknown {
                recorder.deny(&request, decision);
                self.withdraw(|host, port| (host, port) == (&destination.0, destination.1));
            }
        }
    }

    fn receive(self: &Arc<Self>, id: u64, body: &[u8]) {
        self.authorizer.review.pause.wait();
        let request = serde_json::from_slice(body).map_err(|error| RemoteError::Malformed(format!("{error:.200}")));
        if let Err(error) = request.and_then(|request| self.serve(RequestHeader { id, size: body.len() }, request)) {
            self.channel.reply(id, &Err::<(), _>(error), &[]);
        }
    }

    /// On the one thread that reads the gate's requests, so whatever may block goes elsewhere.
    fn serve(self: &Arc<Self>, header: RequestHeader, request: GateRequest) -> Result<(), RemoteError> {
        let id = header.id;
        let decides_at_once = self.authorizer.decider.decision_point.is_none();
        match request {
            GateRequest::Authorize { call, on_review: OnReview::Return }
                if decides_at_once && !budgets::may_use_tokens(&self.authorizer.hosts(), &call) =>
            {
                self.reply(id, self.authorize(id, call, OnReview::Return))
            }
            GateRequest::Authorize { call, on_review } => {
                self.while_present(header, move |monitor| monitor.authorize(id, call, on_review))
            }
            GateRequest::AuthorizeTool { operation, on_review } => {
                self.while_present(header, move |monitor| monitor.authorize_tool(id, operation, on_review))
            }
            GateRequest::Check { call, records_denial } if decides_at_once => {
                self.reply(id, Ok(self.check(call, records_denial)))
            }
            GateRequest::Check { call, records_denial } => {
                self.on_thread(header, move |monitor| Ok(monitor.check(call, records_denial)))
            }
            GateRequest::NeedsBody { call } => {
                let decider = &self.authorizer.decider;
                self.reply(id, Ok(decider.rules.needs_body(&call.under(&decider.hosts()))))
            }
            GateRequest::Refuse { call, misuse } => self.reply(id, Ok(self.refuse(call, misuse))),
            GateRequest::HangUp { request, presence } => {
                lock(&self.presence).entry(request).and_modify(|known| *known = presence);
                Ok(())
            }

            GateRequest::Connect { host, port, is_plain_http } => {
                self.permits.check_host(&host, port)?;
                self.on_task(header, move |monitor| async move {
                    let upstream = &monitor.authorizer.decider.upstream;
                    let (socket, is_relayed) = upstream.dial_for_gate(&host, port, is_plain_http).await?;
                    monitor.hand_over(&host, port, socket, is_relayed)
                })
            }
            GateRequest::Disconnect { connection } => {
                self.connections.close(connection);
                Ok(())
            }
            GateRequest::StartGitOverSsh { permit, user, command, version } => self.on_task(
                header,
                move |monitor| async move { monitor.start_git(permit, &user, &command, version).await },
            ),
            GateRequest::Credential { permit } => {
                let (host, port) = self.permits.destination(permit)?;
                self.on_task(header, move |monitor| async move { Ok((monitor.credential(&host, port).await?, None)) })
            }
            GateRequest::TrustRoots { host, port } => self.reply(id, Ok(self.trust_roots(&host, port))),
            GateRequest::SignHandshake { host, port, scheme, message } => {
                self.permits.check_host(&host, port)?;
                self.on_thread(header, move |monitor| monitor.sign_handshake(&host, port, scheme, &message.0))
            }

            GateRequest::Settle { permit, state, note } => {
                let approval = self.permits.take_approval(permit)?;
                self.on_thread(header, move |_| authorization::settle(approval, state, &note))
            }
            GateRequest::Finish { permit, outcome } => {
                self.authorizer.recorder.append(Event::Outcome(self.permits.finish(permit, outcome)?));
                Ok(())
            }
            GateRequest::Report { problem } => {
                self.authorizer.report(&format!("{problem:.MAX_PROBLEM$}"));
                Ok(())
            }

            GateRequest::Proposal { id: proposal, statement } => {
                self.on_thread(header, move |monitor| monitor.proposal_status(&proposal, statement))
            }
            GateRequest::RegisterTools { server, tools } => {
                self.check_mcp_server(&server)?;
                self.on_thread(header, move |monitor| {
                    monitor.tools.register(&server, &tools).map_err(RemoteError::failed)
                })
            }
            GateRequest::ReadGit { repository, query } => {
                self.spawn_thread(header, move |monitor| monitor.read_git(id, repository, query))
            }
            GateRequest::CallEngine(call) => {
                let engine = Arc::clone(self.engine.get().ok_or(RemoteError::NotPermitted)?);
                let (own, gates) = std::os::unix::net::UnixStream::pair().map_err(RemoteError::failed)?;
                self.spawn_thread(header, move |_| engine.answer(call, own))?;
                self.reply_with(id, Ok(((), Some(gates.into()))));
                Ok(())
            }
            GateRequest::TemporaryFile => {
                let file = tempfile::tempfile_in(&self.state).map_err(RemoteError::failed)?;
                self.reply_with(id, Ok(((), Some(file.into()))));
                Ok(())
            }
        }
    }

    fn reply(&self, id: u64, result: Result<impl Serialize, RemoteError>) -> Result<(), RemoteError> {
        self.channel.reply(id, &Ok(result?), &[]);
        Ok(())
    }

    fn reply_with(&self, id: u64, result: WithDescriptor<impl Serialize>) {
        let descriptor = result.as_ref().ok().and_then(|(_, descriptor)| descriptor.as_ref()).map(AsFd::as_fd);
        self.channel.reply(id, &result.as_ref().map(|(value, _)| value).map_err(Clone::clone), descriptor.as_slice());
    }

    fn take_place(&self, RequestHeader { size, .. }: RequestHeader) -> Result<OwnedSemaphorePermit, RemoteError> {
        let places = 1 + (size / BYTES_PER_PLACE) as u32;
        Arc::clone(&self.under_way).try_acquire_many_owned(places).map_err(|_| RemoteError::Busy)
    }

    fn spawn_thread(
        self: &Arc<Self>,
        header: RequestHeader,
        work: impl FnOnce(&Self) + Send + 'static,
    ) -> Result<(), RemoteError> {
        let place = self.take_place(header)?;
        let monitor = Arc::clone(self);
        let work = move || {
            work(&monitor);
            drop(place);
        };
        std::thread::Builder::new().name("request".into()).spawn(work).map(drop).map_err(|_| RemoteError::Busy)
    }

    fn on_thread<T: Serialize>(
        self: &Arc<Self>,
        header @ RequestHeader { id, .. }: RequestHeader,
        work: impl FnOnce(&Self) -> Result<T, RemoteError> + Send + 'static,
    ) -> Result<(), RemoteError> {
        self.spawn_thread(header, move |monitor| monitor.channel.reply(id, &work(monitor), &[]))
    }

    /// As `on_thread`, and the gate can say meanwhile that its client has gone.
    fn while_present<T: Serialize>(
        self: &Arc<Self>,
        header @ RequestHeader { id, .. }: RequestHeader,
        work: impl FnOnce(&Self) -> Result<T, RemoteError> + Send + 'static,
    ) -> Result<(), RemoteError> {
        lock(&self.presence).insert(id, Presence::Waiting);
        let started = self.on_thread(header, move |monitor| {
            let result = work(monitor);
            lock(&monitor.presence).remove(&id);
            result
        });
        started.inspect_err(|_| {
            lock(&self.presence).remove(&id);
        })
    }

    fn on_task<T: Serialize, F: Future<Output = WithDescriptor<T>> + Send + 'static>(
        self: &Arc<Self>,
        header @ RequestHeader { id, .. }: RequestHeader,
        work: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<(), RemoteError> {
        let place = self.take_place(header)?;
        let monitor = Arc::clone(self);
        let work = work(Arc::clone(self));
        async_thread::handle().map_err(RemoteError::failed)?.spawn(async move {
            monitor.reply_with(id, work.await);
            drop(place);
        });
        Ok(())
    }
}
