//! Finds the user's engine, and starts podman's service if that is the one.

mod client;
mod janitor;
mod seccomp;

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use net::lock;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

pub use self::client::{EngineClient, EngineReply, EngineRequest, by_short_path};
use self::janitor::Janitor;
pub use self::janitor::{JANITOR_COMMAND, has_leftovers, serve_as_janitor};
pub use self::seccomp::narrowed_filter;
use crate::error::{Error, Result};
use crate::{Session, Settings};

/// On all that ends with a session, with that session's id.
pub const SESSION_LABEL: &str = "dev.stockade.session";
/// The newest version of the API whose fields are all in the tables.
pub const API_VERSION: &str = "1.44";
const SERVICE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum EngineName {
    Podman,
    Docker,
}

pub struct Engine {
    client: EngineClient,
    pub name: EngineName,
    /// Before the name of each of the session's volumes.
    pub volume_prefix: String,
    janitor: Janitor,
    service: Mutex<Option<Child>>,
    _volume_lock: File,
    /// Podman's service ends when it has had no client for some seconds.
    _presence: Option<EngineReply>,
}

impl std::ops::Deref for Engine {
    type Target = EngineClient;

    fn deref(&self) -> &EngineClient {
        &self.client
    }
}

impl Engine {
    pub fn connect(settings: &Settings, session: &dyn Session) -> Result<Self> {
        let (socket, service) = find(settings, session)?;
        let pong = EngineClient { socket: socket.clone(), prefix: String::new() }.get("/_ping").send()?;
        let name = if pong.header("libpod-api-version").is_some() { EngineName::Podman } else { EngineName::Docker };
        let version = pong.header("api-version").unwrap_or(API_VERSION).min(API_VERSION);
        let client = EngineClient { socket, prefix: format!("/v{version}") };
        let _presence = service.as_ref().map(|_| janitor::stay_present(&client)).transpose()?;
        let identity = if service.is_some() { "podman".into() } else { client.socket.display().to_string() };
        let janitor = Janitor::start(&client, &identity, settings)?;
        let (volume_prefix, _volume_lock) = claim_volumes(&settings.workspace_folder)?;
        Ok(Self { client, name, volume_prefix, janitor, service: service.into(), _volume_lock, _presence })
    }

    /// Returns its id.
    pub fn create_container(&self, name: &str, settings: &serde_json::Value) -> Result<String> {
        let made = self.post("/containers/create").with("name", name).json(settings).read()?;
        Ok(made["Id"].as_str().unwrap_or_default().into())
    }

    /// In the API, for the session's volume of this name.
    pub fn volume_path(&self, name: &str) -> String {
        format!("/volumes/{}{name}", self.volume_prefix)
    }

    pub fn finish(&self) -> Result<()> {
        let removed = self.janitor.finish();
        if let Some(mut service) = lock(&self.service).take() {
            // It would also end by itself.
            let _ = killpg(Pid::from_raw(service.id().cast_signed()), Signal::SIGKILL);
            let _ = service.wait();
        }
        removed
    }
}

fn find(settings: &Settings, session: &dyn Session) -> Result<(PathBuf, Option<Child>)> {
    let wants = |name| settings.preferred.is_none_or(|preferred| preferred == name);
    if wants(EngineName::Docker) {
        if let Some(url) =
            std::env::var("DOCKER_HOST").ok().filter(|url| !url.is_empty()).or_else(|| url_of_context(settings))
        {
            let remote = || {
                Error::failed("your engine is not on a Unix socket of this machine\nSet DOCKER_HOST to one that is.")
            };
            return Ok((url.strip_prefix("unix://").ok_or_else(remote)?.into(), None));
        }
        let rootless = std::env::var_os("XDG_RUNTIME_DIR").map(|folder| Path::new(&folder).join("docker.sock"));
        let mut usual = rootless.into_iter().chain(["/var/run/docker.sock".into()]);
        // Another user's socket in a shared folder could be anything.
        let is_own = |socket: &PathBuf| {
            socket.metadata().is_ok_and(|status| [0, nix::unistd::geteuid().as_raw()].contains(&status.uid()))
        };
        let has_podman = wants(EngineName::Podman) && session.host_command("podman").is_some();
        let answers = |socket: &PathBuf| std::os::unix::net::UnixStream::connect(socket).is_ok();
        if let Some(socket) = usual.find(|socket| is_own(socket) && (!has_podman || answers(socket))) {
            return Ok((socket, None));
        }
    }
    let podman = session.host_command("podman").filter(|_| wants(EngineName::Podman));
    let absent = || {
        Error::failed(
            "this machine has no engine for containers\nAsk the user to install podman, or to start Docker, and try again.",
        )
    };
    start_service(podman.ok_or_else(absent)?, &settings.folder).map(|(socket, service)| (socket, Some(service)))
}

/// What `docker context use` has chosen.
fn url_of_context(Settings { docker_folder, .. }: &Settings) -> Option<String> {
    let docker_folder = docker_folder.as_ref()?;
    let read = |path: PathBuf| serde_json::from_slice::<serde_json::Value>(&fs::read(path).ok()?).ok();
    let saved = || Some(read(docker_folder.join("config.json"))?["currentContext"].as_str()?.to_owned());
    let name = std::env::var("DOCKER_CONTEXT").ok().or_else(saved)?;
    let context = read(docker_folder.join("contexts/meta").join(ledger::digest(name.as_bytes())).join("meta.json"))?;
    Some(context["Endpoints"]["docker"]["Host"].as_str()?.to_owned())
}

fn start_service(mut podman: std::process::Command, folder: &Path) -> Result<(PathBuf, Child)> {
    let (socket, errors) = (folder.join("podman.sock"), folder.join("podman.log"));
    let _ = fs::remove_file(&socket);
    podman.args(["system", "service", "--time=10", "unix:///proc/self/cwd/podman.sock"]).current_dir(folder);
    // A Ctrl-C is for the session.
    podman.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&errors)?).process_group(0);
    let (mut service, start) = (podman.spawn()?, Instant::now());
    while by_short_path(&socket, std::os::unix::net::UnixStream::connect).is_err() {
        if service.try_wait()?.is_some() || start.elapsed() > SERVICE_TIMEOUT {
            let _ = service.kill().and_then(|()| service.wait());
            let said = fs::read_to_string(&errors).unwrap_or_default();
            return Err(Error::failed(format!(
                "podman did not start: {:.1000}\nCheck that `podman info` works outside.",
                said.trim()
            )));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok((socket, service))
}

/// Two sessions at once must not share a database's files, so each takes the first set of volumes that is free.
fn claim_volumes(workspace_folder: &Path) -> Result<(String, File)> {
    let workspace = ledger::digest(workspace_folder.as_os_str().as_encoded_bytes());
    for slot in 0.. {
        let lock = File::options().append(true).create(true).open(workspace_folder.join(format!("volumes-{slot}")))?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => {}
            locked => {
                return Ok(locked
                    .map(|()| (format!("stockade-{workspace:.12}-{slot}-"), lock))
                    .map_err(std::io::Error::from)?);
            }
        }
    }
    Err(Error::failed("every set of volumes is in use"))
}
