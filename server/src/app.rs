//! The state that the handlers of all requests share. The modules below them take only the parts that they need.

use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use crate::access::{Authenticator, Caller, IssuerCache, RateLimiter};
use crate::db::{DatabasePool, Transaction};
use crate::error::Result;
use crate::fetch::Fetcher;
use crate::site::Site;
use crate::store::change_feed::ChangeFeed;
use crate::store::heartbeats::Heartbeats;
use crate::telemetry::Metrics;

pub type SharedState = axum::extract::State<Arc<AppState>>;

/// `middleware` has put it there, for each route that needs a login.
pub type Authenticated = axum::Extension<Arc<Caller>>;

pub struct AppState {
    pub site: watch::Sender<Arc<Site>>,
    /// Why the configuration on disk is not the one in force.
    pub reload_problem: Mutex<Option<String>>,
    pub heartbeats: Heartbeats,
    pub db: Arc<DatabasePool>,
    pub fetcher: Fetcher,
    pub issuers: IssuerCache,
    pub rates: RateLimiter,
    pub changes: ChangeFeed,
    pub metrics: Metrics,
}

impl AppState {
    pub fn site(&self) -> Arc<Site> {
        Arc::clone(&self.site.borrow())
    }

    pub fn authenticator(&self) -> Authenticator<'_> {
        Authenticator { site: self.site(), db: &self.db, issuers: &self.issuers }
    }

    /// `work` runs on a thread that may block.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Transaction, &Site) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let site = self.site();
        self.db.read(move |db| work(db, &site)).await
    }

    pub async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Transaction, &Site) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let site = self.site();
        self.db.write(move |db| work(db, &site)).await
    }
}
