//! `--image`: has podman or Docker build the walls, with Stockade's own init as the entry point.

mod engine;
mod identity;
mod image;
mod layout;
mod lookup;
mod own_binary;

use std::cell::RefCell;

use anyhow::{Context as _, Result, ensure};
use profiles::Loaded;
use runtime::{Access, Content, Sandbox, Walls};

use self::engine::Engine;
pub use self::engine::EngineName;
pub use self::identity::{Identity, describe_own};
pub use self::image::Image;
use self::layout::Layout;
use self::lookup::Lookup;
use crate::context::Context;
use crate::session_folder::SessionFolder;

pub struct WantedImage {
    pub name: String,
    pub engine: Option<EngineName>,
    pub entrypoint: Option<String>,
}

pub struct Container {
    engine: Engine,
    pub image: Image,
    pub identity: Identity,
    lookup: RefCell<Lookup>,
    folder: SessionFolder,
}

impl Container {
    pub fn find(wanted: &WantedImage, context: &Context, loaded: &Loaded) -> Result<Self> {
        let [parent, caches] = ["containers", "images"].map(|name| context.state.root.join(name));
        context.state.create(&parent).and_then(|()| context.state.create(&caches))?;
        let (engine, image, lookup) =
            Lookup::start(Engine::installed(wanted.engine, context, loaded)?, wanted, context)?;
        let folder = SessionFolder::within(&parent, "STOCKADE_HOME")?;
        let identity = Identity::find(&engine, &image, &folder, context, loaded.profile.limits.processes.is_some())?;
        Ok(Self { engine, image, identity, lookup: lookup.into(), folder })
    }

    /// A daemon starts Docker's containers, so the supervisor is no ancestor and may not copy their descriptors.
    pub fn is_a_daemons(&self) -> bool {
        self.image.engine() == EngineName::Docker
    }

    /// Returns once init has called from inside. `None` if the name stands for another image by now.
    pub fn start(&self, walls: &mut Walls, session: &str) -> Result<Option<Sandbox>> {
        for mount in
            walls.mounts.iter().filter(|mount| matches!(mount.content, Content::Host { access: Access::Write, .. }))
        {
            ensure!(
                !engine::is_its_socket(&mount.at),
                "{} is an engine's socket, and would let the command start a container with no walls\nTake that grant out.",
                mount.at.display()
            );
        }
        let layout = Layout::of(walls, &self.folder).context("cannot lay the container's files out")?;
        // Podman has a limit of its own.
        let processes = walls.limits.processes.map_or(0, |most| most.saturating_add(1));
        let mut flags = vec![format!("--name=stockade-{session}"), format!("--pids-limit={processes}")];
        flags.extend(self.identity.flags.iter().chain(&layout.flags).cloned());
        let engine = self.engine.run(&self.image, &self.folder, &flags, "init")?;
        walls.pledges = layout.pledges;
        let started = Sandbox::in_container(engine, &self.folder.path.join(layout::SHOWN), &layout.copies, walls.user);
        let is_current = self.lookup.borrow_mut().confirms(&self.image);
        Ok(is_current.then(|| started.inspect_err(|_| self.identity.forget())).transpose()?)
    }
}
