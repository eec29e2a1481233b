//! The broker of one session: it puts the parts together, and takes them apart in order.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ipc::{Entrance, GateConfig, GateOrder, Presence, RemoteError, SessionKeys};
use ledger::{Log, Payload, Proposal};
use net::Current;
use policy::Actor;

use crate::authorize::Authorizer;
use crate::credentials::CredentialStore;
use crate::decide::Decider;
use crate::decision_point::DecisionPoint;
use crate::gate_channel::GateChannel;
use crate::handle::{GateHandle, NetworkGrants, gate_grants};
use crate::monitor::{GateLauncher, GateProcess, Monitor};
use crate::policy_set::PolicySet;
use crate::reach::Reach;
use crate::recorder::{Notice, Recorder};
use crate::review::{Requester, ReviewError, ReviewService, ReviewSettings, Staleness};
use crate::session_keys::SessionAuthority;
use crate::upstream::Upstream;

/// For the gate to pass on what an MCP server said before it ended.
const LAST_WORDS_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Settings {
    pub actor: Actor,
    pub grants: NetworkGrants,
    pub rules: PolicySet,
    pub authority: SessionAuthority,
    pub decision_point: Option<DecisionPoint>,
    pub review: ReviewSettings,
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
    /// How many calls passed only because of audit mode.
    pub audited: u64,
}

pub struct Broker {
    monitor: Arc<Monitor>,
    handle: GateHandle,
    gate: GateProcess,
    _following: Option<crate::team::AbortOnDrop>,
}

impl Broker {
    pub fn start(settings: Settings) -> io::Result<Self> {
        let Settings { actor, rules, decision_point, log, .. } = settings;
        let NetworkGrants { hosts, trust, proxies, credentials, bounds, scopes, telemetry } = settings.grants;
        let hosts = Arc::new(hosts);
        let upstream = Arc::new(Upstream::new(Arc::clone(&hosts), trust, proxies));
        let reach = Arc::new(Current::new(Reach { version: 0, hosts, bounds, scopes, telemetry }));
        let credentials =
            CredentialStore::open(credentials, actor.clone(), Arc::clone(&upstream), Some(Arc::clone(&log)));
        let credentials = Arc::new(credentials);
        let recorder = Arc::new(Recorder::new(log, Arc::clone(&reach)));
        let decider = Arc::new(Decider { actor, reach, rules, decision_point, upstream, cut_off: None.into() });

        let (channel, gates_end) = GateChannel::new()?;
        let channel = Arc::new(channel);
        let review = ReviewService::new(
            settings.review,
            Arc::clone(&decider),
            Arc::clone(&recorder),
            Arc::clone(&credentials),
            Arc::clone(&channel),
        );
        let authorizer = Arc::new(Authorizer { decider, recorder, review });
        let monitor = Arc::new(Monitor::new(authorizer, channel, credentials, settings.state, settings.warn));
        let _following = follow_team_rules(&monitor)?;
        let configured = Arc::clone(&monitor);
        let config = move || gate_config(&configured, settings.authority.keys);
        let gate = GateProcess::new(Arc::clone(&monitor), settings.gate, gates_end, Box::new(config));
        Ok(Self { handle: GateHandle::new(Arc::clone(&monitor)), monitor, gate, _following })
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
        self.handle.clone()
    }

    /// Carries out an approved network call that has no client, and writes out the body of its reply.
    pub fn execute(&self, id: &str, mut write: impl FnMut(&[u8])) -> Result<(), ReviewError> {
        self.open_gate(Vec::new()).map_err(RemoteError::failed)?;
        let (mut body, gates_end) = UnixStream::pair().map_err(RemoteError::failed)?;
        let permit = self.authorizer().redeem(id, &NoClient)?;
        let call = permit.request().network().cloned().ok_or_else(|| ReviewError::OtherForm(id.into()))?;
        let order = GateOrder::Execute { call: call.into(), permit: self.monitor.issue(permit, None)?.into() };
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
        self.handle.close();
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
        let credentials = &self.monitor.credentials;
        for problem in credentials.revoke_now(&credentials.slots()) {
            recorder.problem(problem);
        }
        review.end_questions_about_listed_hosts();
        let open_proposals = review.store.still_open();
        let (notices, problems) = recorder.finish();
        ShutdownReport {
            notices,
            problems,
            open_proposals,
            audited: recorder.audited.load(std::sync::atomic::Ordering::Relaxed),
        }
    }
}

fn follow_team_rules(monitor: &Arc<Monitor>) -> io::Result<Option<crate::team::AbortOnDrop>> {
    let Some(team) = &monitor.authorizer.decider.rules.team else { return Ok(None) };
    let monitor = Arc::clone(monitor);
    let replace = move |shared: &[_]| monitor.replace_team_rules(shared);
    Ok(Some(crate::team::AbortOnDrop(team.follow_rules(replace).map_err(io::Error::other)?)))
}

fn gate_config(monitor: &Monitor, keys: SessionKeys) -> io::Result<Vec<u8>> {
    let Decider { rules, decision_point, .. } = monitor.authorizer.decider.as_ref();
    Ok(serde_json::to_vec(&GateConfig {
        grants: gate_grants(monitor)?,
        keys,
        has_custom_rules: !rules.is_built_in(),
        has_fixed_verdicts: rules.team.is_none() && decision_point.is_none(),
    })?)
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
