//! The one review engine. A request that a rule asks about becomes a proposal, is held for a decision, and is carried
//! out once. Every step blocks its caller's thread.
//!
//! `propose` stores it and waits. `redeem` checks an approval afresh, and claims it as an [`Approval`]. `target_state`
//! has the gate read what a network call would change. `hosts` is what grants of hosts mean for proposals.
//! `plans` is what one approved apply covers.

mod approval;
mod draft;
mod error;
mod hosts;
mod plans;
mod propose;
mod redeem;
mod store;
mod target_state;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use ipc::Presence;
use ledger::{Origin, Payload, Proposal, ProposalMetadata};
use net::BoxError;
use policy::{Bounds, Decision, Rules};
use profiles::{HostName, Hosts, Review};
use serde_json::Value;
use tokio::sync::Semaphore;

pub use self::approval::Approval;
use self::approval::Unsettled;
pub use self::draft::ReviewRequest;
pub use self::error::{ReviewError, Staleness};
use self::hosts::DeclinedHosts;
pub use self::hosts::HostQuestion;
pub use self::plans::ApprovedPlan;
use self::store::LoggedStore;
pub use self::store::StoreBackend;
use crate::credentials::CredentialStore;
use crate::decide::Decider;
use crate::gate_channel::GateChannel;
use crate::pause::Pause;
use crate::recorder::Recorder;
use crate::request::Request;

/// Further calls are refused at once, with their proposal's id.
const MAX_HELD: usize = 64;
/// The same for calls to hosts that are not listed. A package manager makes many at once, and one answer serves them all.
const MAX_HELD_FOR_HOSTS: usize = 256;

/// Whoever wants a reviewed request carried out.
pub trait Requester {
    fn presence(&self) -> Presence;
    /// For a request that is not a network call: whether what it would affect is still as the reviewer saw it.
    fn check_state(&self, proposal: &Proposal, payload: &Payload) -> Result<(), Staleness>;
}

/// What review needs from the session around it. All but `announce` may block.
pub trait ReviewHost: Send + Sync {
    fn origin(&self) -> Result<Origin, BoxError>;
    /// What a session like the proposal's would be granted if it started now.
    fn current_terms(&self, metadata: &ProposalMetadata) -> Result<Terms, BoxError>;
    fn verify_signature(&self, key: &str, text: &str, signature: &str) -> Result<(), BoxError>;
    /// Returns when each automatic reviewer has had its say.
    fn ask_programs(&self, proposal: &Proposal);
    /// Whether anyone could answer about a host that is not listed, while its call waits.
    fn can_ask_about_hosts(&self) -> bool;
    /// A call is being held for it.
    fn announce(&self, proposal: &Proposal, hold: Hold);
}

pub struct Terms {
    pub hosts: Hosts,
    pub rules: Arc<Rules>,
    pub bounds: Bounds,
    pub review: Review,
    /// The profile's `[credentials]`.
    pub scopes: Value,
}

pub struct ReviewSettings {
    pub backend: StoreBackend,
    pub review: Review,
    /// How long a call is held.
    pub wait: Duration,
    pub host: Arc<dyn ReviewHost>,
}

/// Says whether a call is still being held.
pub struct Hold {
    held: Weak<()>,
    /// If all that stands in its way is that its host is not listed.
    pub host: Option<HostQuestion>,
}

impl Hold {
    pub fn lasts(&self) -> bool {
        self.held.strong_count() > 0
    }
}

/// An approval that has passed every check, with the stored request that it covers.
pub struct Redeemed {
    pub request: Request,
    pub decision: Decision,
    pub approval: Approval,
}

pub struct ReviewService {
    pub settings: ReviewSettings,
    pub store: Arc<LoggedStore>,
    pub pause: Pause,
    pub declined: DeclinedHosts,
    pub plans: Mutex<Vec<ApprovedPlan>>,
    decider: Arc<Decider>,
    credentials: Arc<CredentialStore>,
    gate: Arc<GateChannel>,
    held: Semaphore,
    held_for_hosts: Semaphore,
    /// Of each proposal for a network call of this session, by its id.
    destinations: Mutex<BTreeMap<String, (HostName, u16)>>,
    unsettled: Arc<Unsettled>,
}

impl ReviewService {
    pub fn new(
        settings: ReviewSettings,
        decider: Arc<Decider>,
        recorder: Arc<Recorder>,
        credentials: Arc<CredentialStore>,
        gate: Arc<GateChannel>,
    ) -> Self {
        let store = Arc::new(LoggedStore::new(settings.backend.clone(), recorder));
        Self {
            settings,
            store,
            pause: Pause::default(),
            declined: DeclinedHosts::default(),
            plans: Mutex::default(),
            decider,
            credentials,
            gate,
            held: Semaphore::new(MAX_HELD),
            held_for_hosts: Semaphore::new(MAX_HELD_FOR_HOSTS),
            destinations: Mutex::default(),
            unsettled: Arc::default(),
        }
    }

    /// Waits a little for approved calls that are under way. No approval is claimed after this.
    pub fn close(&self) {
        self.unsettled.close();
    }
}

/// An edit is applied only to the very files that it was made on, and often only when its author is next at work.
fn approval_lasts(form: ledger::Form, review: &profiles::Review) -> std::time::Duration {
    if form == ledger::Form::Edit { review.edit_approved_for() } else { review.approved_for() }
}
