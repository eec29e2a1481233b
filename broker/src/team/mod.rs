//! The session's side of a team's server: who it is there, its proposals, the team's rules, and the upload of its log.
//! All calls run on one thread of their own, which starts at first use.

mod error;
mod export;
mod heartbeat;
mod login;
mod request;
mod rules;
mod store;
mod upload;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;

use ledger::wire::{TokenRequest, TokenResponse};
use profiles::{Loaded, ServerSettings};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

pub use self::error::TeamError;
pub use self::heartbeat::HeartbeatTask;
pub use self::upload::Upload;
use crate::platform::{Platform, PlatformError};
use crate::reachability::Reachability;
use crate::upstream::Client;
use crate::{IdentityToken, Proxies, Trust};

pub struct Team {
    pub settings: ServerSettings,
    /// Stockade's state.
    state: PathBuf,
    client: Client,
    /// For a runner's token service, which the server's `ca` does not vouch for.
    platform_client: Client,
    /// Who it is when nobody has logged in here, or why it is nobody.
    workload: Result<Platform, Arc<PlatformError>>,
    workload_token: tokio::sync::Mutex<Option<IdentityToken>>,
    /// How long an approved call may take.
    timeout: Mutex<Duration>,
    /// Under a managed profile, rules that are not signed are refused.
    needs_signature: bool,
    rules_changed: tokio::sync::Notify,
    /// The one that sends heartbeats.
    session: OnceLock<String>,
    reachability: Reachability,
    rules: Mutex<Option<rules::ActiveRules>>,
    runtime: OnceLock<Result<Handle, Arc<io::Error>>>,
}

/// Ends a task with its owner.
pub(crate) struct AbortOnDrop(pub AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Team {
    /// `None` if the profile has no `[server]`. Nothing is sent yet.
    pub fn of(loaded: &Loaded, state: &Path) -> Result<Option<Arc<Self>>, profiles::Error> {
        loaded.profile.server.clone().map(|settings| Self::new(settings, loaded, state)).transpose()
    }

    /// `loaded` gives the rest: the company's authorities, and a workload's identity.
    pub fn new(settings: ServerSettings, loaded: &Loaded, state: &Path) -> Result<Arc<Self>, profiles::Error> {
        let trust = Trust::load(loaded)?
            .with(settings.ca.as_deref())
            .map_err(|problem| profiles::Error::new(loaded.place(&["server", "ca"]), problem))?;
        let upstream =
            crate::upstream::Upstream::new(Arc::new(loaded.profile.hosts.clone()), trust, Proxies::of_this_machine()?);
        Ok(Arc::new(Self {
            client: upstream.own_client(settings.ca.clone()),
            platform_client: upstream.own_client(None),
            settings,
            state: state.to_owned(),
            workload: Platform::for_a_server(&loaded.profile.identity).map_err(Arc::new),
            workload_token: Default::default(),
            timeout: loaded.profile.review.timeout().into(),
            needs_signature: !loaded.managed_files.is_empty(),
            rules_changed: Default::default(),
            session: OnceLock::new(),
            reachability: Reachability::default(),
            rules: Mutex::default(),
            runtime: OnceLock::new(),
        }))
    }

    pub fn url(&self) -> &str {
        self.settings.url.as_str()
    }

    pub fn set_timeout(&self, timeout: Duration) {
        *net::lock(&self.timeout) = timeout;
    }

    /// Whether its last call failed for want of an answer.
    pub fn is_away(&self) -> bool {
        self.reachability.is_away()
    }

    pub fn has_run_here(&self, session: &str) -> bool {
        ServerSettings::is_name(session) && ledger::Ledger::within(&self.state).session(session).path.exists()
    }

    /// What this machine keeps of this server.
    fn folder(&self) -> PathBuf {
        self.state.join("servers").join(&ledger::digest(self.url().as_bytes())[..24])
    }

    fn in_project(&self, rest: &str) -> String {
        format!("/api/v1/projects/{}/{rest}", self.settings.project())
    }

    fn runtime(&self) -> Result<&Handle, TeamError> {
        let started = self.runtime.get_or_init(|| crate::async_thread::start("team").map_err(Arc::new));
        started.as_ref().map_err(|cause| TeamError::NoThread(Arc::clone(cause)))
    }

    /// Blocks this thread, whichever that is.
    fn block_on<T: Send + 'static, F: Future<Output = Result<T, TeamError>> + Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<T, TeamError> {
        let (sender, result) = mpsc::channel();
        let work = work(Arc::clone(self));
        self.runtime()?.spawn(async move { sender.send(work.await) });
        result.recv().map_err(|cause| TeamError::TaskFailed(cause.into()))?
    }

    pub(crate) async fn identity_token(self: &Arc<Self>, audience: &str) -> Result<IdentityToken, TeamError> {
        let team = Arc::clone(self);
        let wanted = TokenRequest { audience: audience.to_owned() };
        let asked = self.runtime()?.spawn(async move { team.post(&team.in_project("tokens"), &wanted).await });
        let TokenResponse { token } = asked.await.map_err(|cause| TeamError::TaskFailed(cause.into()))??;
        IdentityToken::parse(&token, "the server's reply").map_err(|cause| TeamError::IdentityToken(cause.into()))
    }
}

/// Makes its folder too, for this user alone.
fn write_state(path: &Path, contents: &[u8]) -> Result<(), TeamError> {
    use std::os::unix::fs::DirBuilderExt;
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path));
    made.and_then(|()| ledger::replace_private(path, contents))
        .map_err(|cause| TeamError::Write { path: path.into(), cause })
}

/// `None` if it is not there.
fn read_state<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>, TeamError> {
    let stored: serde_json::Value = match std::fs::read(path) {
        Ok(bytes) => serde_json::from_slice(&bytes).unwrap_or_default(),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(cause) => return Err(TeamError::Read { path: path.into(), cause }),
    };
    match stored["version"].as_u64() {
        Some(2..) => Err(TeamError::NewerFile { path: path.into() }),
        _ => serde_json::from_value(stored).map(Some).map_err(|_| TeamError::DamagedFile { path: path.into() }),
    }
}
