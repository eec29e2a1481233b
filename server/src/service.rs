//! What the command line calls: it starts the server, or runs an operator's command on the server's database.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};

use crate::access::{IssuerCache, Person, RateLimiter, logins};
use crate::app::AppState;
use crate::db::{DatabaseKeys, DatabaseLocation, DatabasePool, Transaction, settings};
use crate::error::{Result, StartupError, StateConflict};
use crate::fetch::{Fetch, Fetcher};
use crate::site::Site;
use crate::store::change_feed::{self, ChangeFeed};
use crate::store::{counting, feed, keys, transitions};
use crate::telemetry::{Metrics, log};
use crate::{ServerConfig, listen, maintenance, otlp, reload, webhook};

pub struct TeamServer {
    app: Arc<AppState>,
    listener: TcpListener,
    tls: Option<tokio_rustls::TlsAcceptor>,
    /// No order that is older concerns a heartbeat that this replica holds.
    last_order: i64,
    /// Until somebody has logged in by such a link.
    pub first_link: Option<String>,
}

impl TeamServer {
    pub fn open(
        config: ServerConfig,
        (location, secrets): (DatabaseLocation, DatabaseKeys),
        address: SocketAddr,
        fetch: Fetch,
    ) -> Result<Self> {
        let tls = config.tls.as_ref().map(listen::acceptor).transpose()?;
        let is_https = config.url.as_ref().is_some_and(|url| url.as_str().starts_with("https:"));
        if !address.ip().is_loopback() && !(is_https && (tls.is_some() || config.behind_proxy)) {
            return Err(StartupError::Cleartext { address }.into());
        }
        let bound = TcpListener::bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound.map_err(|cause| StartupError::Listen { address, cause })?;
        let own_url = || format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let url = config.url.as_ref().map_or_else(own_url, |url| url.as_str().to_owned());
        let db = DatabasePool::open(location, secrets)?;
        // First, so that a wrong key stops the start before anything is written under it.
        let decision_key = Arc::new(db.write_blocking(keys::decision_key)?);
        bring_up_to_date(&db)?;
        if db.write_blocking(keys::published)?.is_empty() {
            let key = keys::NewKey::generate()?;
            db.write_blocking(|db| key.add_if_due(db, config.rotate_keys()))?;
        }
        let (last_order, first_link) = db.write_blocking(|db| {
            settings::set(db, settings::URL, &url)?;
            let is_new = settings::get(db, settings::LINK_USED)?.is_none();
            let first =
                is_new.then(|| logins::link(db, &Person::by_link("administrator", Vec::new(), true))).transpose()?;
            Ok((change_feed::revision(db)?, first))
        })?;
        let fetcher = Fetcher(Arc::new(fetch));
        let app = AppState {
            site: tokio::sync::watch::Sender::new(Site::new(config, url, decision_key).into()),
            reload_problem: Default::default(),
            heartbeats: Default::default(),
            db,
            issuers: IssuerCache::new(fetcher.clone()),
            fetcher,
            rates: RateLimiter::default(),
            changes: ChangeFeed::default(),
            metrics: Metrics::new(),
        };
        Ok(Self { app: Arc::new(app), listener, tls, last_order, first_link })
    }

    pub fn url(&self) -> String {
        self.app.site().url.clone()
    }

    pub fn decision_key(&self) -> String {
        self.app.site().decision_key.public()
    }

    /// Until SIGTERM or SIGINT. `announce` is called once those are heard.
    pub fn run(self, announce: impl FnOnce()) -> std::io::Result<()> {
        let Self { app, listener, tls, last_order, .. } = self;
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        runtime.spawn(maintenance::run(Arc::clone(&app)));
        runtime.spawn(webhook::run(Arc::clone(&app)));
        runtime.spawn(otlp::run(Arc::clone(&app)));
        runtime.spawn(reload::run(Arc::clone(&app), runtime.block_on(async { signal(SignalKind::hangup()) })?));
        let polled = Arc::clone(&app);
        runtime
            .spawn(async move { polled.heartbeats.poll(&polled.db, last_order, &polled.metrics.live_sessions).await });
        let polled = Arc::clone(&app);
        runtime.spawn(async move { polled.changes.poll(&polled.db, &polled.metrics.waiting).await });
        let served = runtime.block_on(listen::serve(&app, listener, tls, announce));
        // `app` outlives it: a connection to PostgreSQL cannot be closed from within a runtime.
        runtime.shutdown_timeout(Duration::from_secs(5));
        served
    }
}

/// What an earlier version or an earlier key has left. It can be stopped at any point.
fn bring_up_to_date(db: &DatabasePool) -> Result<()> {
    let mut told = Instant::now();
    while db.write_blocking(counting::catch_up)? || db.write_blocking(Transaction::seal_older)? {
        if told.elapsed() > Duration::from_secs(5) {
            let left = db.write_blocking(|db| {
                db.one_row("SELECT count(*) AS total FROM sessions WHERE counted < records", &[])?.int("total")
            })?;
            log("migrating", serde_json::json!({"sessions_left": left}));
            told = Instant::now();
        }
    }
    Ok(())
}

/// For whoever can reach the database.
pub struct DatabaseAdmin(Arc<DatabasePool>);

impl DatabaseAdmin {
    pub fn open((location, secrets): (DatabaseLocation, DatabaseKeys)) -> Result<Self> {
        DatabasePool::open(location, secrets).map(Self)
    }

    pub fn link(&self, name: &str, groups: Vec<String>, is_administrator: bool) -> Result<String> {
        self.0.write_blocking(|db| logins::link(db, &Person::by_link(name, groups, is_administrator)))
    }

    /// Returns how many logins it ended.
    pub fn log_out(&self, name: &str) -> Result<usize> {
        match self.0.write_blocking(|db| logins::end_all(db, name))? {
            0 => Err(StateConflict::NoLoginToEnd { name: name.into() }.into()),
            ended => Ok(ended),
        }
    }

    /// Ends every login, and returns how many proposals it made stale.
    pub fn restored(&self) -> Result<usize> {
        self.0.write_blocking(|db| {
            logins::end_everyone(db)
                // A session ignores an order that is numbered below one that it has had since the backup.
                .and_then(|()| db.run("UPDATE revision SET value = $1 WHERE value < $1", &[crate::db::now().into()]))
                .and_then(|()| feed::begin_epoch(db))
                .and_then(|()| transitions::withdraw_unspent(db))
        })
    }

    pub fn rotate(&self, drops_old_keys: bool) -> Result<()> {
        let key = keys::NewKey::generate()?;
        // The first fails if this is not the key that the server has.
        self.0.write_blocking(|db| keys::decision_key(db).and_then(|_| key.sign_from_now(db, drops_old_keys)))
    }
}
