//! Starts the helper, and answers each container's shim: gives it its network and its binds, and hears of its changes.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use ipc::Entrance;
use net::lock;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{getsockopt, sockopt};
use profiles::HostPattern;
use runtime::containers::{
    Bind, ELSEWHERE, GATEWAY, Greeting, Helper, MountPlan, Namespaces, OwnerMap, ReportedChange, SOCKET, STAGE,
    SetupFailure, Shim, Welcome,
};
use runtime::{CONTAINER_FOLDER, ChangeKind};
use serde_json::json;

use crate::engine::{Engine, EngineName, by_short_path, narrowed_filter};
use crate::error::{Error, Result, UnlessMissing};
use crate::settings::{AUTHORITIES, FILTER, SHOWN};
use crate::state::{Container, Link, MountKind};
use crate::{BindSource, Containers, limits, once};

/// In place of [`SHOWN`], for the helper.
const HELPERS: &str = "helper";
/// An image with no files, for Stockade's own containers. Every session shares it.
pub const EMPTY_IMAGE: &str = "localhost/stockade-empty";
const HELPERS_CAPABILITIES: &[&str] =
    &["SYS_ADMIN", "SYS_CHROOT", "NET_ADMIN", "NET_BIND_SERVICE", "DAC_OVERRIDE", "SETUID", "SETGID", "SETFCAP"];
const START_TIMEOUT: Duration = Duration::from_mins(1);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const MAX_SHIMS: usize = 1024;

pub struct Network {
    pub helper: Arc<Helper>,
    /// Shared with each relay of a published port, to count them.
    pub connections: Arc<()>,
    /// Root in a container is root on the host.
    is_rootful: bool,
    /// Those at which the gate listens.
    ports: Mutex<BTreeSet<u16>>,
}

impl Containers {
    /// In the session's folder, for any user of a container to read.
    pub(crate) fn write(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let path = self.settings.folder.join(name);
        // A build's step may have changed the owner of an earlier one.
        let _ = fs::remove_file(&path);
        fs::write(&path, content).and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o644)))?;
        Ok(path)
    }

    pub(crate) fn network(self: &Arc<Self>) -> Result<&Network> {
        let engine = self.engine()?;
        let network = once(&self.network, &self.starting, || self.start_network(engine))?;
        self.follow_hosts();
        Ok(network)
    }

    /// Has the gate listen on each port that a listed host has. Call it when the hosts have changed.
    pub(crate) fn follow_hosts(&self) {
        let Some(Network { helper, ports, .. }) = self.network.get() else { return };
        let hosts = self.gate.hosts();
        let listed =
            hosts.iter().filter(|(pattern, _)| !pattern.is_loopback()).flat_map(|(pattern, _)| pattern.ports());
        for port in listed.chain(HostPattern::WEB_PORTS).filter(|port| lock(ports).insert(*port)) {
            match helper.listen(port) {
                Ok(listener) => self.gate.admit(listener, Entrance::PortListener),
                Err(error) => {
                    self.authorizer.report(&format!("containers cannot reach port {port} of any host: {error}"))
                }
            }
        }
    }

    fn start_network(self: &Arc<Self>, engine: &Engine) -> Result<Network> {
        let [shims, helpers] = [SHOWN, HELPERS].map(|name| self.lay_out(name));
        self.write(&format!("{SHOWN}/{AUTHORITIES}"), self.settings.authorities.as_bytes())?;
        self.write("resolv.conf", format!("nameserver {GATEWAY}\n").as_bytes())?;
        self.write("blank", b"")?;
        if engine.name == EngineName::Podman {
            self.write(FILTER, narrowed_filter(engine)?.to_string().as_bytes())?;
        }
        let connection = self.start_helper(engine, &helpers?)?;
        let is_rootful = getsockopt(&connection, sockopt::PeerCredentials).map_err(io::Error::from)?.uid() == 0;
        let helper = Helper::new(connection);
        self.gate.admit(helper.lookups()?, Entrance::DnsDatagrams);

        let (shims, own) = (shims?, Arc::downgrade(self));
        std::thread::Builder::new().name("shims".into()).spawn(move || accept_each(&shims, &own))?;
        if self.settings.limits.memory.is_some() || self.settings.limits.processes.is_some() {
            let own = Arc::downgrade(self);
            std::thread::Builder::new().name("limits".into()).spawn(move || limits::watch(&own))?;
        }
        Ok(Network { helper: helper.into(), connections: Arc::default(), is_rootful, ports: Mutex::default() })
    }

    /// Nothing can be made in that folder once it is mounted, so each mount point is made now.
    fn lay_out(&self, name: &str) -> Result<UnixListener> {
        let folder = self.settings.folder.join(name);
        for inner in ["", "bin", STAGE].map(|inner| folder.join(inner)) {
            fs::create_dir_all(&inner).and_then(|()| fs::set_permissions(&inner, Permissions::from_mode(0o755)))?;
        }
        for (_, inside) in &self.settings.own_binary.files {
            fs::write(folder.join(inside.strip_prefix(CONTAINER_FOLDER).unwrap_or(inside)), b"")?;
        }
        let socket = folder.join(SOCKET);
        let _ = fs::remove_file(&socket);
        let listener = by_short_path(&socket, UnixListener::bind)?;
        fs::set_permissions(&socket, Permissions::from_mode(0o666))?;
        Ok(listener)
    }

    fn start_helper(&self, engine: &Engine, listener: &UnixListener) -> Result<UnixStream> {
        let mut settings = self.bare_settings(&empty_image(engine)?, HELPERS, &["helper"]);
        let host = &mut settings["HostConfig"];
        host["CapDrop"] = json!(["ALL"]);
        host["CapAdd"] = HELPERS_CAPABILITIES.into();
        host["SecurityOpt"] = json!(["label=disable", "apparmor=unconfined", "seccomp=unconfined"]);
        let name = format!("stockade-{}-helper-{:.6}", self.settings.session, crate::random_id()?);
        let id = &engine.create_container(&name, &settings)?;
        let start = Instant::now();
        engine.post(&format!("/containers/{id}/start")).send()?;
        while poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], CHECK_INTERVAL.as_millis() as u16) != Ok(1)
        {
            if start.elapsed() > START_TIMEOUT || !is_running(engine, id)? {
                return Err(Error::failed(format!("the helper's container did not start: {}", last_words(engine, id))));
            }
        }
        Ok(listener.accept()?.0)
    }

    /// Has the engine start it, and returns once it has its network and its binds.
    pub(crate) fn start(
        self: &Arc<Self>,
        container: &Container,
        request: crate::engine::EngineRequest<'_>,
    ) -> Result<u16> {
        self.network()?;
        self.check_ports(container)?;
        let (status, start) = (request.send()?.status, Instant::now());
        let outcome = |state: &mut crate::state::State| {
            let now = state.containers.iter().chain(&state.removed).find(|own| own.token == container.token)?;
            (now.arrivals > container.arrivals).then(|| now.arrival.clone().map_or(Ok(()), |arrival| arrival.map(drop)))
        };
        // It was running already.
        if status == 304 {
            return Ok(status);
        }
        loop {
            let waited =
                self.arrived.wait_timeout_while(self.state(), CHECK_INTERVAL, |state| outcome(state).is_none());
            let arrived = outcome(&mut waited.unwrap_or_else(PoisonError::into_inner).0);
            if let Some(arrived) = arrived {
                return arrived.map(|()| status).map_err(|SetupFailure(cause)| Error::Failed(cause));
            }
            let engine = self.engine()?;
            if start.elapsed() > START_TIMEOUT
                || (!is_running(engine, &container.id)? && outcome(&mut self.state()).is_none())
            {
                return Err(Error::failed(format!(
                    "the container did not start: {}",
                    last_words(engine, &container.id)
                )));
            }
        }
    }

    fn receive(&self, connection: UnixStream) -> io::Result<()> {
        let (shim, greeting, namespaces) = Shim::greeting(connection)?;
        let known = || self.state().with_token(&greeting.token).cloned().ok_or(io::ErrorKind::NotFound);
        let mut failure = None;
        if let Some(namespaces) = namespaces.filter(|_| !greeting.is_further) {
            if known()?.namespaces().is_some() {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            let set_up = self.set_up(&known()?, &greeting, &namespaces).map_err(|error| match error {
                Error::Failed(cause) => SetupFailure(cause),
                other => SetupFailure::of(other),
            });
            failure = set_up.as_ref().err().cloned();
            let mut state = self.state();
            if let Some(container) = state.with_token(&greeting.token) {
                container.arrivals += 1;
                container.watched = set_up.clone().unwrap_or_default();
                container.arrival = Some(set_up.map(|_| namespaces.into()));
            }
            self.gate.name_containers(state.names());
            self.arrived.notify_all();
        }
        let Container { name, mounts, watched, request, .. } = known()?;
        if !greeting.is_further && failure.is_none() {
            self.check_health(&known()?);
        }
        let on_host =
            |target: &PathBuf| watched.iter().find(|(own, _)| own == target).map(|(_, source)| source.clone());
        let mounts = mounts.into_iter().map(|mount| (mount.target.clone(), on_host(&mount.target))).collect();
        let is_init = !greeting.is_further && request["HostConfig"]["Init"] == true;
        shim.welcome(&failure.map_or(Ok(Welcome { mounts, is_init }), Err))?;

        let is_sound = |path: &Path| {
            path.components().all(|part| part != Component::ParentDir)
                && (path.starts_with(ELSEWHERE) || watched.iter().any(|(_, source)| path.starts_with(source)))
        };
        shim.judge_each(|report: ReportedChange| match &report.change.effect {
            ChangeKind::LinkTo(other) | ChangeKind::MoveFrom(other) | ChangeKind::SwapWith(other)
                if !is_sound(other) =>
            {
                None
            }
            _ if !is_sound(&report.change.path) => None,
            _ => self.session.judge(&name, report),
        })
    }

    /// Returns the binds whose changes are to be reported. Each is checked anew, since the grants may have changed.
    fn set_up(
        &self,
        container: &Container,
        greeting: &Greeting,
        namespaces: &Namespaces,
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        let network = self.network.get().ok_or_else(|| Error::failed("there is no helper"))?;
        if container.link == Link::Bridge {
            let is_internal = |name: &String| self.state().network(name).is_ok_and(|network| network.is_internal);
            let reaches_gate = !container.networks.keys().all(is_internal);
            network.helper.connect(namespaces, container.address, reaches_gate)?;
        }
        let mut plan = MountPlan {
            binds: Vec::new(),
            volumes: vec![CONTAINER_FOLDER.into(), "/etc/hosts".into(), "/etc/resolv.conf".into()],
        };
        let (mut trees, mut watched) = (Vec::new(), Vec::new());
        let bind = |source: BindSource, target: Option<PathBuf>| {
            let is_needed = source.owners.is_needed && target.is_some();
            let owners = network.is_rootful.then_some(OwnerMap { inside: greeting.ids, is_needed, ..source.owners });
            Bind { source: source.path, target, overmounts: source.overmounts, owners }
        };
        for mount in &container.mounts {
            let MountKind::Bind { source, creates } = &mount.kind else {
                plan.volumes.push(mount.target.clone());
                continue;
            };
            let source = self.bind_source(source, mount.is_writable, *creates)?;
            trees.push(self.session.open_bind(&source)?);
            if source.is_writable && source.is_the_hosts {
                // So that a mount point within is the user's, and on the timeline. The helper makes any other.
                for inner in container.mounts.iter().filter(|inner| !matches!(inner.kind, MountKind::Bind { .. })) {
                    let within = inner.target.strip_prefix(&mount.target).ok();
                    let _ = within.map(|rest| self.bind_source(&source.path.join(rest), true, true));
                }
                watched.push((mount.target.clone(), source.path.clone()));
            }
            plan.binds.push(bind(source, Some(mount.target.clone())));
        }
        // The kernel holds a mount point in place only for those who have that mount, and a descriptor can be passed.
        for folder in self.session.guarded_folders() {
            if !plan.binds.iter().any(|bind| bind.source == folder) {
                let source = self.session.check_bind(&folder, false, false).map_err(|refusal| refusal.of(&folder))?;
                trees.push(self.session.open_bind(&source)?);
                plan.binds.push(bind(source, None));
            }
        }
        if !trees.is_empty() {
            network.helper.mount(namespaces, plan, &trees)?;
        }
        Ok(watched)
    }
}

fn accept_each(listener: &UnixListener, containers: &Weak<Containers>) {
    let shims = Arc::new(());
    for connection in listener.incoming().flatten().filter(|_| Arc::strong_count(&shims) <= MAX_SHIMS) {
        let Some(containers) = containers.upgrade() else { return };
        let counted = Arc::clone(&shims);
        // Whatever goes wrong closes the connection, which the shim reports.
        let _ = std::thread::Builder::new()
            .name("shim".into())
            .spawn(move || (containers.receive(connection).is_ok(), counted));
    }
}

pub fn empty_image(engine: &Engine) -> Result<String> {
    let find = || engine.get(&format!("/images/{EMPTY_IMAGE}/json")).read();
    let image = match find().unless_missing()? {
        Some(image) => image,
        None => {
            let import = engine.post("/images/create").with("fromSrc", "-").with("repo", EMPTY_IMAGE);
            import.body("application/x-tar", 1024, &[0; 1024][..]).send()?.messages().for_each(drop);
            find()?
        }
    };
    Ok(image["Id"].as_str().unwrap_or_default().to_owned())
}

fn is_running(engine: &Engine, id: &str) -> Result<bool> {
    Ok(engine
        .get(&format!("/containers/{id}/json"))
        .read()
        .unless_missing()?
        .is_some_and(|found| found["State"]["Running"] == true))
}

fn last_words(engine: &Engine, id: &str) -> String {
    let mut log = Vec::new();
    if let Ok(reply) = engine.get(&format!("/containers/{id}/logs")).with("stderr", "1").with("tail", "5").send() {
        let _ = reply.body.take(2000).read_to_end(&mut log);
    }
    // Each line has a header of 8 bytes.
    let lines = log
        .split_inclusive(|byte| *byte == b'\n')
        .map(|line| String::from_utf8_lossy(line.get(8..).unwrap_or_default()));
    String::from_iter(lines)
}
