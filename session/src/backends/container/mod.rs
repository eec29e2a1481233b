//! The backend of `--image`: podman or Docker builds the walls, with Stockade's own init as the entry point.

mod adapt;
mod devcontainer;
mod engine;
mod home;
mod identity;
mod image;
mod layout;
mod lookup;
pub(crate) mod own_binary;

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::Metadata;
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
pub use containers::EngineName;
use ledger::Layers;
use profiles::Loaded;
use runtime::{Access, Content, Isolation, Sandbox, User, Walls};

pub use self::devcontainer::Devcontainer;
use self::engine::Engine;
pub use self::engine::is_its_socket as is_engine_socket;
pub use self::home::refresh_home;
use self::identity::ContainerUser;
pub use self::identity::describe_own;
use self::image::Image;
use self::layout::Layout;
use self::lookup::ImageLookup;
use crate::backends::session_folder::SessionFolder;
use crate::context::Context;
use crate::plan::{Account, Backend, Draft, PlanInputs};

#[derive(Default)]
pub struct WantedImage {
    pub name: String,
    pub engine: Option<EngineName>,
    pub entrypoint: Option<String>,
    /// In place of the image's own.
    pub user: Option<String>,
    /// Each as `NAME=VALUE`, beside the image's own.
    pub variables: Vec<String>,
}

pub struct Container {
    engine: Engine,
    image: Image,
    /// As the user has named it.
    name: String,
    /// The one that a session with no image would have.
    private_home: PathBuf,
    identity: ContainerUser,
    lookup: RefCell<ImageLookup>,
    folder: SessionFolder,
}

impl Container {
    pub fn find(wanted: &WantedImage, context: &Context, loaded: &Loaded) -> Result<Self> {
        let [parent, caches] = ["containers", "images"].map(|name| context.state.root.join(name));
        context.state.create(&parent).and_then(|()| context.state.create(&caches))?;
        let (engine, image, lookup) =
            ImageLookup::start(Engine::installed(wanted.engine, context, loaded)?, wanted, context)?;
        let folder = SessionFolder::within(&parent, "STOCKADE_HOME")?;
        let identity =
            ContainerUser::find(&engine, &image, &folder, context, loaded.profile.limits.processes.is_some())?;
        let private_home = context.state.private_home(&context.workspace.root, &loaded.origins);
        Ok(Self { engine, image, name: wanted.name.clone(), private_home, identity, lookup: lookup.into(), folder })
    }

    /// For an image whose own home the session's user cannot write.
    fn spare_home(&self) -> PathBuf {
        self.private_home.with_added_extension("image")
    }
}

impl Backend for Container {
    fn isolation(&self) -> Isolation {
        Isolation::Container
    }

    fn layers(&self) -> Layers {
        // Whether it has a user namespace is the engine's affair.
        let namespaces = ["mount", "pid", "ipc", "uts", "network"].map(Into::into).into();
        Layers { isolation: "container".into(), image: Some(self.image.id.clone()), namespaces, ..Layers::default() }
    }

    fn user(&self, _: &Metadata) -> User {
        self.identity.on_host
    }

    fn has_host_programs(&self) -> bool {
        false
    }

    fn command(&self, given: &[OsString]) -> Vec<OsString> {
        self.image.command(given)
    }

    fn default_variables(&self) -> Vec<(&str, &str)> {
        self.image.environment().collect()
    }

    fn account(&self, _: &Context, _: User) -> Account {
        Account {
            name: self.identity.name.clone(),
            ids: self.identity.ids,
            home: adapt::SPARE_HOME.into(),
            shell: None,
        }
    }

    /// An image has a home of its own.
    fn private_home(&self, _: PathBuf) -> Option<PathBuf> {
        None
    }

    fn own_folder(&self) -> Option<PathBuf> {
        Some(self.folder.path.join(layout::SHOWN))
    }

    fn adapt(&self, inputs: &PlanInputs<'_>, draft: &mut Draft) -> Result<()> {
        adapt::adapt(inputs, self, draft);
        if self.identity.home.is_none() {
            let (home, User { uid, gid, replaces_root }) = (self.spare_home(), self.identity.on_host);
            inputs.context.state.create(&home)?;
            std::os::unix::fs::chown(&home, replaces_root.then_some(uid), replaces_root.then_some(gid))?;
        }
        // A daemon starts Docker's containers, so the supervisor is no ancestor and may not copy their descriptors.
        draft.lends_sockets = self.image.engine() == EngineName::Docker;
        Ok(())
    }

    /// Returns once init has called from inside. `None` if the name stands for another image by now.
    fn launch(&self, _: Option<Sandbox>, walls: &mut Walls, session: &str) -> Result<Option<Sandbox>> {
        for mount in walls.mounts.iter().filter(|mount| {
            matches!(mount.content, Content::Host { access: Access::Write, owner: runtime::Owner::User, .. })
        }) {
            ensure!(
                !engine::is_its_socket(&mount.at),
                "{} is an engine's socket, and would let the command start a container with no walls\nTake that grant out.",
                mount.at.display()
            );
        }
        let layout = Layout::of(walls, &self.folder).context("cannot lay the container's files out")?;
        // Podman has a limit of its own.
        let processes = walls.limits.processes.map_or(0, |most| most.saturating_add(runtime::OWN_PROCESSES));
        let name = format!("stockade-{session}");
        let mut flags = vec![format!("--name={name}"), format!("--pids-limit={processes}")];
        flags.extend(self.identity.home.as_ref().map(|home| self.keep_home(home, &self.private_home)).transpose()?);
        flags.extend(self.identity.flags.iter().chain(&layout.flags).cloned());
        let engine = self.engine.run(&self.image, &self.folder, &flags, "init")?;
        walls.expected_mounts = layout.expected_mounts;
        let coverer = Box::new(self.engine.coverer(&self.folder, &name)?);
        let started =
            Sandbox::in_container(engine, &self.folder.path.join(layout::SHOWN), &layout.copies, walls.user, coverer);
        let is_current = self.lookup.borrow_mut().confirms(&self.image);
        Ok(is_current.then(|| started.inspect_err(|_| self.identity.forget())).transpose()?)
    }
}
