//! The permits that the gate holds. It knows each only by a number, and every use is checked against this table.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use ipc::{CallOutcome, NetworkCall, PermitId, RemoteError};
use ledger::Outcome;
use net::lock;
use profiles::{HostName, ResourceKind};

use crate::authorize::Permit;
use crate::review::Approval;

const MAX_OPEN_PERMITS: usize = 1 << 17;
/// In characters.
const MAX_EXCERPT: usize = 500;
const MAX_ERROR: usize = 4000;

#[derive(Default)]
pub struct PermitTable(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    last_id: u64,
    open: HashMap<PermitId, OpenPermit>,
    /// Each may be settled before its permit ends, or after.
    approvals: HashMap<PermitId, Approval>,
    is_closed: bool,
}

struct OpenPermit {
    permit: Permit,
    issued: Instant,
    keeps_excerpt: bool,
}

impl PermitTable {
    pub fn has_room(&self) -> bool {
        lock(&self.0).open.len() < MAX_OPEN_PERMITS
    }

    pub fn add(&self, permit: Permit, approval: Option<Approval>) -> Result<PermitId, RemoteError> {
        let mut entries = lock(&self.0);
        if entries.is_closed {
            return Err(RemoteError::Closed);
        }
        entries.last_id += 1;
        let id = PermitId(entries.last_id);
        let keeps_excerpt =
            approval.as_ref().is_some_and(|approval| approval.proposal().metadata.action.kind != ResourceKind::Secret);
        entries.open.insert(id, OpenPermit { permit, issued: Instant::now(), keeps_excerpt });
        entries.approvals.extend(approval.map(|approval| (id, approval)));
        Ok(id)
    }

    pub fn call(&self, id: PermitId) -> Result<NetworkCall, RemoteError> {
        let entries = lock(&self.0);
        entries.open.get(&id).and_then(|open| open.permit.request().network()).cloned().ok_or(RemoteError::NotPermitted)
    }

    /// A connection is pooled, so it belongs to a host and not to one permit.
    pub fn check_host(&self, host: &HostName, port: u16) -> Result<(), RemoteError> {
        let entries = lock(&self.0);
        let mut calls = entries.open.values().filter_map(|open| open.permit.request().network());
        calls.any(|call| call.host == *host && call.port == port).then_some(()).ok_or(RemoteError::NotPermitted)
    }

    pub fn take_approval(&self, id: PermitId) -> Result<Approval, RemoteError> {
        lock(&self.0).approvals.remove(&id).ok_or(RemoteError::NotPermitted)
    }

    /// Ends a permit, and returns its record.
    pub fn finish(&self, id: PermitId, outcome: CallOutcome) -> Result<Outcome, RemoteError> {
        Ok(lock(&self.0).open.remove(&id).ok_or(RemoteError::NotPermitted)?.record(outcome))
    }

    /// For when the gate has gone. Returns a record for each permit that it left open, and the unsettled approvals.
    pub fn close(&self, error: &str) -> (Vec<Outcome>, Vec<Approval>) {
        let Entries { open, approvals, .. } =
            std::mem::replace(&mut *lock(&self.0), Entries { is_closed: true, ..Entries::default() });
        let record =
            |open: OpenPermit| open.record(CallOutcome { error: Some(error.into()), ..CallOutcome::default() });
        let mut outcomes: Vec<_> = open.into_values().map(record).collect();
        outcomes.sort_by_key(|outcome| outcome.decision);
        (outcomes, approvals.into_values().collect())
    }
}

impl OpenPermit {
    fn record(self, CallOutcome { status, bytes_sent, bytes_received, excerpt, error }: CallOutcome) -> Outcome {
        let excerpt = excerpt.filter(|_| self.keeps_excerpt);
        Outcome {
            decision: self.permit.seq(),
            status,
            bytes_sent,
            bytes_received,
            duration_ms: self.issued.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
            excerpt: excerpt
                .map(|text| ledger::masked_start(&text, MAX_EXCERPT))
                .map(|text| format!("{text:.MAX_EXCERPT$}")),
            error: error.map(|text| format!("{text:.MAX_ERROR$}")),
        }
    }
}
