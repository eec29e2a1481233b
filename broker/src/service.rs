//! The broker of one session: it puts the parts together, and takes them apart in order.

use std::io::{self, Read};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ipc::{Entrance, GateConfig, GateOrder, Presence, RemoteError, SessionKeys};
use ledger::{Event, Log, Payload, Proposal};
use policy::{Actor, Bounds};
use profiles::{Hosts, Mcp};

use crate::async_thread;
use crate::authorize::Authorizer;
use crate::credentials::{CredentialStore, Credentials};
use crate::decide::Decider;
use crate::decision_point::DecisionPoint;
use crate::gate_channel::GateChannel;
use crate::monitor::{GateLauncher, GateProcess, Monitor, SessionGit};
use crate::policy_set::PolicySet;
use crate::recorder::{Notice, Recorder};
use crate::review::{Requester, ReviewError, ReviewService, ReviewSettings, Staleness};
use crate::session_keys::SessionAuthority;
use crate::upstream::{Proxies, Trust, Upstream};

/// For the gate to pass on what an MCP server said before it ended.
const LAST_WORDS_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Settings {
    pub actor: Actor,
    pub hosts: Hosts,
    pub rules: PolicySet,
    pub trust: Trust,
    pub proxies: Proxies,
    pub credentials: Credentials,
    pub authority: SessionAuthority,
    pub decision_point: Option<DecisionPoint>,
    pub review: ReviewSettings,
    pub bounds: Bounds,
    /// A folder that no session can reach.
    pub state: PathBuf,
    pub log: Arc<Log>,
    pub gate: GateLauncher,
    /// For what the user must hear of at once.
    pub warn: fn(&str),
}

/// What is left when the broker has stopped.
pub struct ShutdownReport {
    pub notices: Vec<Notice>,
    /// The user must hear of these even if the command succeeded.
    pub problems: Vec<String>,
    pub open_proposals: Vec<Proposal>,
}

pub struct Broker {
    monitor: Arc<Monitor>,
    gate: GateProcess,
    _following: Option<crate::team::AbortOnDrop>,
}

/// The way to the gate, from any thread.
#[derive(Clone)]
pub struct GateHandle(Arc<Monitor>);

impl Broker {
    pub fn start(settings: Settings) -> io::Result<Self> {
        let Settings { actor, rules, decision_point, log, .. } = settings;
        let hosts = Arc::new(settings.hosts);
        let bounds = Arc::new(settings.bounds);
        let upstream = Arc::new(Upstream::new(Arc::clone(&hosts), settings.trust, settings.proxies));
        let credentials =
            CredentialStore::open(settings.credentials, actor.clone(), Arc::clone(&upstream), Some(Arc::clone(&log)));
        let credentials = Arc::new(credentials);
        let recorder = Arc::new(Recorder::new(log, Arc::clone(&hosts)));
        let decider = Arc::new(Decider { actor, hosts, rules, decision_point, upstream });
        let _following = follow_team_rules(&decider, &recorder)?;

        let (channel, gates_end) = GateChannel::new()?;
        let channel = Arc::new(channel);
        let review = ReviewService::new(
            settings.review,
            Arc::clone(&decider),
            Arc::clone(&recorder),
            Arc::clone(&bounds),
            Arc::clone(&credentials),
            Arc::clone(&channel),
        );
        let authorizer = Arc::new(Authorizer { decider, recorder, review });
        let monitor = Arc::new(Monitor::new(
            authorizer,
            channel,
            credentials,
            Arc::clone(&bounds),
            settings.state,
            settings.warn,
        ));
        let configured = Arc::clone(&monitor);
        let config = move || gate_config(&configured, &bounds, settings.authority.keys);
        let gate = GateProcess::new(Arc::clone(&monitor), settings.gate, gates_end, Box::new(config));
        Ok(Self { monitor, gate, _following })
    }

    /// From now on the gate starts when it is first needed. `entrances` are the sandbox's sockets that it serves, beside
    /// the connections that the watch hands in.
    pub fn open_gate(&self, entrances: Vec<(Entrance, OwnedFd)>) -> io::Result<()> {
        self.gate.start_on_demand(entrances)
    }

    pub fn authorizer(&self) -> &Arc<Authorizer> {
        &self.monitor.authorizer
    }

    pub fn gate(&self) -> GateHandle {
        GateHandle(Arc::clone(&self.monitor))
    }

    /// Carries out an approved network call that has no client, and writes out the body of its reply.
    pub fn execute(&self, id: &str, mut write: impl FnMut(&[u8])) -> Result<(), ReviewError> {
        self.open_gate(Vec::new()).map_err(RemoteError::failed)?;
        let (mut body, gates_end) = UnixStream::pair().map_err(RemoteError::failed)?;
        let permit = self.authorizer().redeem(id, &NoClient)?;
        let call = permit.request().network().cloned().ok_or_else(|| ReviewError::OtherForm(id.into()))?;
        let order = GateOrder::Execute { call: call.into(), permit: self.monitor.issue(permit)?.into() };
        let sent = self.monitor.channel.begin(&order, &[gates_end.as_fd()])?;
        drop(gates_end);
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = body.read(&mut buffer) {
            write(&buffer[..count]);
        }
        Ok(sent.wait()?)
    }

    /// Settles an unknown outcome by the target's state, or says why that cannot.
    pub fn resolve_unknown(&self, id: &str) -> Result<(), ReviewError> {
        self.open_gate(Vec::new()).map_err(RemoteError::failed)?;
        self.authorizer().review.resolve_unknown(id)
    }

    /// Lets approved calls finish, closes every connection, and revokes what it can.
    pub fn stop(self) -> ShutdownReport {
        let Authorizer { review, recorder, .. } = self.monitor.authorizer.as_ref();
        if let Some(relay) = net::lock(&self.monitor.stdio_relay).take()
            && let Err(error) = relay.wait_at_most::<()>(LAST_WORDS_TIMEOUT)
            // The gate's death has a message of its own.
            && !matches!(error, RemoteError::Closed)
        {
            recorder.problem(format!("cannot relay the server's messages: {error}"));
        }
        review.close();
        self.gate.stop();
        // The gate has just given up those that were still under way.
        review.close();
        if self.monitor.credentials.may_need_revoking() {
            match async_thread::block_on(self.monitor.credentials.revoke()) {
                Ok(unrevoked) => unrevoked.into_iter().for_each(|(_, problem)| recorder.problem(problem.to_string())),
                Err(error) => recorder.problem(format!("cannot revoke the session's credentials: {error}")),
            }
        }
        let open_proposals = review.store.still_open();
        let (notices, problems) = recorder.finish();
        ShutdownReport { notices, problems, open_proposals }
    }
}

fn follow_team_rules(decider: &Arc<Decider>, recorder: &Arc<Recorder>) -> io::Result<Option<crate::team::AbortOnDrop>> {
    let Some(team) = &decider.rules.team else { return Ok(None) };
    let decider = Arc::clone(decider);
    let recorder = Arc::clone(recorder);
    let replace = move |shared: &[_]| recorder.append(Event::Rules { digest: decider.rules.replace_shared(shared) });
    Ok(Some(crate::team::AbortOnDrop(team.follow_rules(replace).map_err(io::Error::other)?)))
}

fn gate_config(monitor: &Monitor, bounds: &Bounds, keys: SessionKeys) -> io::Result<Vec<u8>> {
    let Decider { hosts, rules, decision_point, .. } = monitor.authorizer.decider.as_ref();
    let slots = monitor.credentials.slots();
    Ok(serde_json::to_vec(&GateConfig {
        hosts: hosts.as_ref().clone(),
        bounds: serde_json::from_value(serde_json::to_value(bounds)?)?,
        keys,
        credentials: slots.iter().map(|(name, slot)| (name.clone(), slot.info())).collect(),
        placeholder_replies: slots.values().flat_map(|slot| slot.placeholder_replies()).collect(),
        has_custom_rules: !rules.is_built_in(),
        has_fixed_verdicts: rules.team.is_none() && decision_point.is_none(),
    })?)
}

impl GateHandle {
    /// If the gate has gone, this closes the connection.
    pub fn admit(&self, stream: TcpStream, entrance: Entrance) {
        let _ = self.0.channel.tell(&GateOrder::Serve(entrance), &[stream.as_fd()]);
    }

    pub fn lend(&self, git: Arc<dyn SessionGit>) {
        self.0.session_git.get_or_init(|| git);
    }

    /// `streams` are the input and output of an MCP client, and then of its server.
    pub fn relay_mcp(&self, server: String, settings: Mcp, streams: [OwnedFd; 4]) -> Result<(), RemoteError> {
        self.0.stdio_server.get_or_init(|| (server.clone(), settings.clone()));
        let relay =
            self.0.channel.begin(&GateOrder::RelayMcp { server, settings }, &streams.each_ref().map(AsFd::as_fd))?;
        *net::lock(&self.0.stdio_relay) = Some(relay);
        Ok(())
    }
}

/// For `review execute`, which carries out only network calls this way.
struct NoClient;

impl Requester for NoClient {
    fn presence(&self) -> Presence {
        Presence::Gone
    }

    fn check_state(&self, _: &Proposal, _: &Payload) -> Result<(), Staleness> {
        Err(Staleness::LocalState)
    }
}
