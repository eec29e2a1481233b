//! Follows changes of the session's grants. The supervisor enforces them by itself. But how a call is read depends on its
//! host's entry, so a call that was derived under an older entry is never sent under a newer one.
//!
//! A connection keeps the [`Gate`] that it began with. Each HTTP request takes the newest.

use std::sync::{Arc, Weak};

use ipc::{GateGrants, Refusal};
use policy::Call;

use crate::Gate;
use crate::credentials::CredentialCache;
use crate::upstream::ServerPool;

impl Gate {
    /// It is the newest for as long as the caller keeps it.
    pub(crate) fn into_newest(self) -> Arc<Self> {
        let gate = Arc::new(self);
        gate.newest.send_replace(Arc::downgrade(&gate));
        gate
    }

    /// The new one has none of the tokens and pooled connections.
    pub(crate) fn regrant(self: Arc<Self>, grants: GateGrants) -> Arc<Self> {
        let GateGrants { version, hosts, bounds, credentials, placeholder_replies } = grants;
        if version <= self.grants_version {
            return self;
        }
        let hosts = Arc::new(hosts);
        bounds.keep_renames_of(&self.bounds);
        let gate = Self {
            grants_version: version,
            upstream: ServerPool::new(Arc::clone(&self.supervisor), Arc::clone(&hosts)).into(),
            hosts,
            bounds: bounds.into(),
            placeholder_replies,
            credentials: CredentialCache::new(credentials).into(),
            ..Self::clone(&self)
        };
        gate.into_newest()
    }

    pub(crate) fn newest(self: &Arc<Self>) -> Arc<Self> {
        self.newest.borrow().upgrade().unwrap_or_else(|| Arc::clone(self))
    }

    /// A budget may have been raised since this connection was made.
    pub(crate) fn newest_hosts(&self) -> Arc<profiles::Hosts> {
        Arc::clone(self.newest.borrow().upgrade().as_ref().map_or(&self.hosts, |newest| &newest.hosts))
    }

    /// The supervisor's reply can name a version before the order that brings it has come.
    pub(crate) async fn catch_up(&self, version: u64) {
        if version > self.grants_version {
            let has_it = |newest: &Weak<Self>| newest.upgrade().is_none_or(|newest| newest.grants_version >= version);
            // This holds the sender, so the wait cannot fail.
            drop(self.newest.subscribe().wait_for(has_it).await);
        }
    }

    /// Fails if the call's host is now read in another way than the call was.
    pub(crate) fn check_entry(&self, call: &Call<'_>) -> Result<(), Refusal> {
        let newest = self.newest.borrow().upgrade().filter(|newest| newest.grants_version != self.grants_version);
        let Some(newest) = newest else { return Ok(()) };
        let is_alike = match (call.grant, newest.hosts.find(call.host, call.port)) {
            (Some((_, then)), Some((_, now))) => then.is_kept_by(now),
            (then, now) => then.is_none() && now.is_none(),
        };
        // A database's connection is long, and the bounds are about repositories.
        let is_database = call.grant.is_some_and(|(_, host)| host.is_database());
        let has_same_bounds = is_database || self.bounds.summary() == newest.bounds.summary();
        let outdated = Refusal::Outdated { grants_version: newest.grants_version };
        (is_alike && has_same_bounds).then_some(()).ok_or(outdated)
    }
}
