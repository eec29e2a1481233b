//! The two ways in from the command line: the service, and its back office.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::access::{Issuers, Person, Rates, logins};
use crate::app::{App, Fetch};
use crate::db::{Database, Location, settings};
use crate::fault::{Fault, Result};
use crate::observe::Metrics;
use crate::store::news::News;
use crate::store::{keys, transitions};
use crate::{Config, chores, listen, webhook};

pub struct Service {
    app: Arc<App>,
    listener: TcpListener,
    tls: Option<tokio_rustls::TlsAcceptor>,
    /// Until somebody has logged in by such a link.
    pub first_link: Option<String>,
}

impl Service {
    pub fn open(config: Config, location: Location, address: SocketAddr, fetch: Fetch) -> Result<Self> {
        let tls = config.tls.as_ref().map(listen::acceptor).transpose()?;
        let is_https = config.url.as_ref().is_some_and(|url| url.as_str().starts_with("https:"));
        if !address.ip().is_loopback() && !(is_https && (tls.is_some() || config.behind_proxy)) {
            return Err(Fault::invalid(format!(
                "{address} is not on loopback, so logins would cross the network in the clear\n\
                 In the configuration, give an https `url`, and either [tls] or `behind_proxy = true`."
            )));
        }
        let bound = TcpListener::bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound.map_err(|cause| {
            Fault::invalid(format!("cannot listen on {address}: {cause}\nChoose another with --listen."))
        })?;
        let own_url = || format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let url = config.url.as_ref().map_or_else(own_url, |url| url.as_str().to_owned());
        let db = Database::open(location)?;
        if db.write_here(keys::published)?.is_empty() {
            let key = keys::NewKey::generate()?;
            db.write_here(|db| key.add_if_due(db, config.rotate_keys()))?;
        }
        let (decision_key, first_link) = db.write_here(|db| {
            settings::set(db, settings::URL, &url)?;
            let is_new = settings::get(db, settings::LINK_USED)?.is_none();
            let first =
                is_new.then(|| logins::link(db, &Person::by_link("administrator", Vec::new(), true))).transpose()?;
            Ok((keys::decision_key(db)?, first))
        })?;
        let app = App {
            config,
            url,
            db,
            decision_key,
            fetch,
            issuers: Issuers::default(),
            rates: Rates::default(),
            news: News::default(),
            metrics: Metrics::new(),
            is_stopping: watch::Sender::new(false),
        };
        Ok(Self { app: Arc::new(app), listener, tls, first_link })
    }

    pub fn url(&self) -> &str {
        &self.app.url
    }

    pub fn decision_key(&self) -> String {
        self.app.decision_key.public()
    }

    /// Until SIGTERM or SIGINT. `announce` is called once those are heard.
    pub fn run(self, announce: impl FnOnce()) -> std::io::Result<()> {
        let Self { app, listener, tls, .. } = self;
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        runtime.spawn(chores::run(Arc::clone(&app)));
        runtime.spawn(webhook::run(Arc::clone(&app)));
        runtime.spawn(News::follow(Arc::clone(&app)));
        let served = runtime.block_on(listen::serve(&app, listener, tls, announce));
        // `app` outlives it: a connection to PostgreSQL cannot be closed from within a runtime.
        runtime.shutdown_timeout(Duration::from_secs(5));
        served
    }
}

/// For whoever can reach the database.
pub struct Office(Arc<Database>);

impl Office {
    pub fn open(location: Location) -> Result<Self> {
        Database::open(location).map(Self)
    }

    pub fn link(&self, name: &str, groups: Vec<String>, is_administrator: bool) -> Result<String> {
        self.0.write_here(|db| logins::link(db, &Person::by_link(name, groups, is_administrator)))
    }

    /// Returns how many logins it ended.
    pub fn log_out(&self, name: &str) -> Result<usize> {
        match self.0.write_here(|db| logins::end_all(db, name))? {
            0 => Err(Fault::refused(format!("{name:?} has no login\nGive the name as the server's pages show it."))),
            ended => Ok(ended),
        }
    }

    /// Ends every login, and returns how many proposals it made stale.
    pub fn restored(&self) -> Result<usize> {
        self.0.write_here(|db| logins::end_everyone(db).and_then(|()| transitions::withdraw_unspent(db)))
    }

    pub fn rotate(&self, drops_old_keys: bool) -> Result<()> {
        let key = keys::NewKey::generate()?;
        self.0.write_here(|db| key.sign_from_now(db, drops_old_keys))
    }
}
