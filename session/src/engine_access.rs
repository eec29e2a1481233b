//! Gives a session with `[containers]` its Docker socket, and tells the `containers` crate what only a session knows: which
//! files a container may be shown, and what a change to one must save.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Weak};

use anyhow::{Context as _, Result};
use containers::{BindRefusal, BindSource, Containers, Settings};
use ipc::Entrance;
use policy::docker::ImagePatterns;
use runtime::containers::{OwnerMap, ReportedChange};
use runtime::{
    Access, Change, ChangeKind, Content, Intent, Isolation, Mount, Overmount, Owner, Prober, RootFiles, SyscallVerdict,
    Treatment, Tree, User, Walls, is_within,
};
use workspace::EntryHandle;

use crate::backends::SessionFolder;
use crate::backends::container::{EngineName, own_binary};
use crate::brokering::RunningBroker;
use crate::context::Context;
use crate::context::host_environment::HostEnvironment;
use crate::grants::LiveGrants;
use crate::guard::{ContainerProcess, Guard};
use crate::output::say;
use crate::plan::{Additions, PathResolver, Plan, TRUST_VARIABLES, nearest, treatment_of};

/// As the session has it.
const SOCKET: &str = "/run/stockade-docker.sock";
/// A container that asks for the engine's socket gets the session's.
const USUAL_SOCKETS: [&str; 3] = [SOCKET, "/var/run/docker.sock", "/run/docker.sock"];
const SOCKET_NAME: &str = "api.sock";

pub struct EngineSocket {
    listener: UnixListener,
    folder: SessionFolder,
}

pub struct EngineAccess {
    pub containers: Arc<Containers>,
    _folder: SessionFolder,
}

/// The parts of a running session that its containers rest on.
pub struct EngineInputs<'a> {
    pub context: &'a Arc<Context>,
    pub session: &'a str,
    pub preferred: Option<EngineName>,
    pub plan: &'a Plan,
    pub broker: &'a RunningBroker,
    pub guard: &'a Arc<Guard>,
    pub grants: &'a Arc<LiveGrants>,
    pub sandbox: &'a runtime::Built,
    pub authorities: String,
    pub is_attended: bool,
}

impl EngineSocket {
    pub fn prepare(context: &Context, additions: &mut Additions) -> Result<Self> {
        let parent = context.state.root.join("containers");
        let folder = context.state.create(&parent).and_then(|()| SessionFolder::within(&parent, "STOCKADE_HOME"))?;
        let source = folder.path.join(SOCKET_NAME);
        let listener = containers::by_short_path(&source, UnixListener::bind)
            .context("cannot make the session's Docker socket")?;
        // Only this user can enter the folder.
        fs::set_permissions(&source, Permissions::from_mode(0o666))?;
        additions.mounts.push(Mount {
            at: SOCKET.into(),
            content: Content::Host { source, access: Access::Write, owner: Owner::System },
        });
        additions.variables.push(("DOCKER_HOST".into(), format!("unix://{SOCKET}")));
        Ok(Self { listener, folder })
    }

    pub fn serve(self, inputs: EngineInputs<'_>) -> Result<EngineAccess> {
        let (Self { listener, folder }, EngineInputs { context, plan, broker, .. }) = (self, &inputs);
        let images = inputs.grants.loaded().profile.containers.as_ref().and_then(|settings| settings.images.clone());
        let settings = Settings {
            session: inputs.session.into(),
            preferred: inputs.preferred,
            images: ImagePatterns::new(images.as_deref()).context("cannot use `images` under [containers]")?,
            limits: plan.walls.limits,
            folder: folder.path.clone(),
            shared_folder: context.state.root.join("containers"),
            workspace_folder: context.state.of_workspace(&context.workspace.root),
            docker_folder: Some(HostEnvironment(context).path("DOCKER_CONFIG", ".docker")).filter(|path| {
                !context.is_exposed(&path.join("config.json"), &inputs.grants.loaded().profile.files.write)
            }),
            own_binary: own_binary::find()?,
            authorities: inputs.authorities.clone(),
            trust_variables: TRUST_VARIABLES,
            is_attended: inputs.is_attended,
        };
        let files = SessionFiles {
            context: Arc::clone(context),
            guard: Arc::downgrade(inputs.guard),
            grants: Arc::downgrade(inputs.grants),
            root: inputs.sandbox.root_files(),
            init: Arc::clone(&inputs.sandbox.prober),
            user: plan.walls.user,
            has_own_root: plan.walls.isolation == Isolation::Full,
            is_staged: plan.walls.stage.is_some(),
        };
        let gate = broker.gate();
        let containers = Containers::new(settings, Box::new(files), Arc::clone(broker.authorizer()), gate.clone());
        gate.offer_engine(containers.clone());
        let published = Arc::downgrade(&containers);
        inputs.sandbox.publisher().try_first(move |port| published.upgrade()?.dial(port));
        let accept =
            move || listener.incoming().flatten().for_each(|client| gate.admit(client, Entrance::EngineConnection));
        std::thread::Builder::new().name("docker".into()).spawn(accept)?;
        Ok(EngineAccess { containers, _folder: folder })
    }
}

impl EngineAccess {
    pub fn finish(self) {
        if let Err(error) = self.containers.finish() {
            say(&format!(
                "cannot remove all of the session's containers and images: {error}\nThe next session with containers tries again."
            ));
        }
    }
}

struct SessionFiles {
    context: Arc<Context>,
    guard: Weak<Guard>,
    grants: Weak<LiveGrants>,
    root: RootFiles,
    init: Arc<Prober>,
    user: User,
    has_own_root: bool,
    is_staged: bool,
}

impl SessionFiles {
    /// As the engine would, but as the user, and on the timeline.
    fn make_folder(&self, path: &Path, on_host: &Path) -> io::Result<()> {
        if on_host.symlink_metadata().is_ok() {
            return Ok(());
        }
        path.parent().zip(on_host.parent()).map_or(Ok(()), |(path, on_host)| self.make_folder(path, on_host))?;
        let change = Change { effect: ChangeKind::MakeFolder, path: path.into(), exists: false };
        let report = ReportedChange { change, process: 0, arguments: vec!["mkdir".into()] };
        if let Some(refusal) = containers::Session::judge(self, "docker", report) {
            return Err(io::Error::other(refusal));
        }
        let owner = on_host.parent().unwrap_or(on_host).metadata()?;
        EntryHandle::at(on_host, |handle| {
            fs::create_dir(handle.path())?;
            // Only root can, and only root needs to.
            let _ = lchown(handle.path(), Some(owner.uid()), Some(owner.gid()));
            Ok(())
        })
    }

    /// One of the session's own, which only its init can reach.
    fn private_source(
        &self,
        path: PathBuf,
        is_writable: bool,
        overmounts: Vec<Overmount>,
    ) -> Result<BindSource, BindRefusal> {
        let tree = self.root.clone_mount(&path, Access::Read).map_err(BindRefusal::Unusable)?;
        let owners = OwnerMap {
            on_disk: (self.user.uid, self.user.gid),
            inside: (0, 0),
            is_needed: self.is_staged && !overmounts.is_empty(),
        };
        Ok(BindSource {
            is_folder: tree.is_folder(),
            path,
            on_host: None,
            is_writable,
            is_the_hosts: false,
            overmounts,
            owners,
        })
    }
}

/// With a seal on each read-only mount beneath it, and a mask on each in whose place the session has something else. A seal
/// around it is not among them.
fn overmounts_within(walls: &Walls, path: &Path) -> Vec<Overmount> {
    let of_mount = |Mount { at, content }: &Mount| {
        let treatment = match content {
            Content::Host { source, .. } if source != at => Treatment::Mask,
            Content::Host { access: Access::Read, owner: Owner::User, .. } => Treatment::Seal,
            Content::Host { .. } | Content::Link(_) => return None,
            _ => Treatment::Mask,
        };
        Some(Overmount { at: at.clone(), treatment })
    };
    let beneath = walls.mounts.iter().filter(|mount| mount.at != path).filter_map(of_mount);
    beneath.chain(walls.overmounts.iter().cloned()).filter(|overmount| is_within(&overmount.at, path)).collect()
}

impl containers::Session for SessionFiles {
    fn check_bind(&self, path: &Path, wants_to_write: bool, creates: bool) -> Result<BindSource, BindRefusal> {
        let walls = self
            .grants
            .upgrade()
            .and_then(|grants| grants.walls())
            .filter(|_| path.is_absolute())
            .ok_or(BindRefusal::NotGranted)?;
        let is_the_socket = USUAL_SOCKETS.iter().any(|socket| path == Path::new(socket));
        let (path, _) = PathResolver::of(&walls).find(if is_the_socket { SOCKET.as_ref() } else { path }, Intent::Look);
        let around = treatment_of(&walls.overmounts, &path);
        let is_its_own = walls.overmounts.iter().any(|overmount| overmount.at == path);
        if around == Some(&Treatment::Mask) {
            return Err(BindRefusal::Secret);
        }
        let overmounts = overmounts_within(&walls, &path);
        let wants_to_write = wants_to_write && (around.is_none() || is_its_own);
        let Mount { at, content } = nearest(&walls.mounts, &path).ok_or(BindRefusal::NotGranted)?;
        let (source, access, owner) = match content {
            Content::Host { access, .. } if self.is_staged && path.starts_with(&self.context.workspace.root) => {
                return self.private_source(path, wants_to_write && *access == Access::Write, overmounts);
            }
            Content::Host { source, access, owner } if !at.starts_with("/dev") && !at.starts_with("/sys") => {
                (source, *access, *owner)
            }
            Content::Temporary { .. } if self.has_own_root => {
                return self.private_source(path, wants_to_write, Vec::new());
            }
            _ => return Err(BindRefusal::NotGranted),
        };
        let on_host = PathBuf::from_iter(source.iter().chain(path.strip_prefix(at).unwrap_or(&path)));
        let (is_writable, is_the_hosts) = (wants_to_write && access == Access::Write, owner == Owner::User);
        // An empty folder in the private home would pass for the user's own of that name.
        if creates && access == Access::Write && around.is_none() && is_the_hosts {
            self.make_folder(&path, &on_host).map_err(BindRefusal::Unusable)?;
        }
        let status = on_host.symlink_metadata().map_err(|cause| match is_the_hosts {
            true => BindRefusal::Unusable(cause),
            false => BindRefusal::NotGranted,
        })?;
        if !(status.is_dir()
            || status.is_file()
            || (status.file_type().is_socket() && *at == path && access == Access::Write))
        {
            return Err(BindRefusal::Special);
        }
        let top = source.metadata().map_err(BindRefusal::Unusable)?;
        let is_open_to_all = status.mode() & 0o004 != 0 && (is_the_socket || (status.is_file() && !is_writable));
        let on_disk = match self.user.replaces_root && (owner != Owner::System || is_the_socket) {
            true => (top.uid(), top.gid()),
            false => (self.user.uid, self.user.gid),
        };
        let owners = OwnerMap { on_disk, inside: (0, 0), is_needed: !is_open_to_all };
        // The session's private home has other mounts beneath it, with overmounts that are not its own.
        let overmounts = if owner == Owner::Session { Vec::new() } else { overmounts };
        Ok(BindSource {
            path,
            on_host: Some(on_host),
            is_folder: status.is_dir(),
            is_writable,
            is_the_hosts,
            overmounts,
            owners,
        })
    }

    fn guarded_folders(&self) -> Vec<PathBuf> {
        let Some(walls) = self.grants.upgrade().and_then(|grants| grants.walls()) else { return Vec::new() };
        let is_guarded = |Mount { at, content }: &&Mount| {
            matches!(content, Content::Host { access: Access::Write, owner: Owner::User, .. })
                && at.is_dir()
                && overmounts_within(&walls, at).iter().any(|overmount| overmount.at != *at)
        };
        walls.mounts.iter().filter(is_guarded).map(|mount| mount.at.clone()).collect()
    }

    fn open_bind(&self, source: &BindSource) -> io::Result<Tree> {
        let access = if source.is_writable { Access::Write } else { Access::Read };
        match &source.on_host {
            Some(path) => Tree::of_host(path, access).map_err(io::Error::other),
            None => self.root.clone_mount(&source.path, access),
        }
    }

    fn judge(&self, container: &str, ReportedChange { change, process, arguments }: ReportedChange) -> Option<String> {
        let Some(guard) = self.guard.upgrade() else { return Some("stockade: the session has ended\n".into()) };
        match guard.changes(&change, &ContainerProcess { container, process, arguments }) {
            SyscallVerdict::Allow => None,
            SyscallVerdict::Refuse(Some(reason)) => Some(reason),
            _ => Some(String::new()),
        }
    }

    fn host_command(&self, program: &str) -> Option<Command> {
        let writable = self.grants.upgrade()?.loaded().profile.files.write.clone();
        crate::keyring::host_command(&[program.into()], &self.context.workspace.root, &writable).ok()
    }

    fn count_memory(&self, bytes: u64) {
        // This fails only if the session has ended.
        let _ = self.init.count_memory(bytes);
    }
}
