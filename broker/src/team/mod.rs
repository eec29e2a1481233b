//! The session's side of a team's server: who it is there, its proposals, the team's rules, and the upload of its log.
//! All calls run on one thread of their own, which starts at first use.

mod call;
mod login;
mod rules;
mod store;
mod upload;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;

use ledger::wire::{Token, TokenWanted};
use profiles::{Loaded, Server};
use tokio::runtime::Handle;

pub use self::call::Failure;
pub(crate) use self::store::Ending;
pub use self::upload::Upload;
use crate::platform::Platform;
use crate::upstream::Client;
use crate::{IdentityToken, Proxies, Trust};

pub struct Team {
    pub settings: Server,
    /// Stockade's state.
    state: PathBuf,
    client: Client,
    /// For a runner's token service, which the server's `ca` does not vouch for.
    platform_client: Client,
    /// Who it is when nobody has logged in here, or why it is nobody.
    workload: Result<Platform, String>,
    workload_token: tokio::sync::Mutex<Option<IdentityToken>>,
    /// How long an approved call may take.
    timeout: Duration,
    rules: Mutex<Option<rules::Held>>,
    runtime: OnceLock<Result<Handle, String>>,
}

impl Team {
    /// `None` if the profile has no `[server]`. Nothing is sent yet.
    pub fn of(loaded: &Loaded, state: &Path) -> Result<Option<Arc<Self>>, profiles::Error> {
        loaded.profile.server.clone().map(|settings| Self::new(settings, loaded, state)).transpose()
    }

    /// `loaded` gives the rest: the company's authorities, and a workload's identity.
    pub fn new(settings: Server, loaded: &Loaded, state: &Path) -> Result<Arc<Self>, profiles::Error> {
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
            workload: Platform::for_a_server(&loaded.profile.identity),
            workload_token: Default::default(),
            timeout: loaded.profile.review.timeout(),
            rules: Mutex::default(),
            runtime: OnceLock::new(),
        }))
    }

    pub fn url(&self) -> &str {
        self.settings.url.as_str()
    }

    pub fn has_run_here(&self, session: &str) -> bool {
        Server::is_name(session) && ledger::Ledger::within(&self.state).session(session).path.exists()
    }

    /// What this machine keeps of this server.
    fn folder(&self) -> PathBuf {
        self.state.join("servers").join(&ledger::digest(self.url().as_bytes())[..24])
    }

    fn in_project(&self, rest: &str) -> String {
        format!("/api/v1/projects/{}/{rest}", self.settings.project())
    }

    fn runtime(&self) -> Result<&Handle, Failure> {
        let start = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let handle = runtime.handle().clone();
            std::thread::Builder::new()
                .name("team".into())
                .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
            std::io::Result::Ok(handle)
        };
        let started = self.runtime.get_or_init(|| start().map_err(|cause| format!("cannot start a thread: {cause}")));
        started.as_ref().map_err(|problem| Failure::Local(problem.clone()))
    }

    /// Blocks this thread, whichever that is.
    fn wait_for<T: Send + 'static, F: Future<Output = Result<T, Failure>> + Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<T, Failure> {
        let ((sender, result), work) = (mpsc::channel(), work(Arc::clone(self)));
        self.runtime()?.spawn(async move { sender.send(work.await) });
        result.recv().map_err(|cause| Failure::Local(cause.to_string()))?
    }

    pub(crate) async fn identity_token(self: &Arc<Self>, audience: &str) -> Result<IdentityToken, String> {
        let (team, wanted) = (Arc::clone(self), TokenWanted { audience: audience.to_owned() });
        let asked = self.runtime()?.spawn(async move { team.post(&team.in_project("tokens"), &wanted).await });
        let Token { token } = asked.await.map_err(|cause| cause.to_string())??;
        IdentityToken::parse(&token, "the server's reply")
    }
}

/// Makes its folder too, for this user alone.
fn keep(path: &Path, contents: &[u8]) -> Result<(), Failure> {
    use std::os::unix::fs::DirBuilderExt;
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path));
    made.and_then(|()| ledger::replace_private(path, contents)).map_err(|cause| {
        Failure::Local(format!(
            "cannot write {}: {cause}\nCheck that the disk has room, and that this folder is yours.",
            path.display()
        ))
    })
}

/// `None` if it is not there.
fn kept<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>, Failure> {
    let unusable =
        |cause: &dyn std::fmt::Display| Failure::Local(format!("cannot read {}: {cause}\nRemove it.", path.display()));
    let stored: serde_json::Value = match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        read => serde_json::from_slice(&read.map_err(|cause| unusable(&cause))?).unwrap_or_default(),
    };
    match stored["version"].as_u64() {
        Some(2..) => Err(unusable(&"it is from a newer Stockade")),
        // Serde's own message could quote a token.
        _ => serde_json::from_value(stored).map(Some).map_err(|_| unusable(&"it is damaged")),
    }
}
