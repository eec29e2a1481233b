//! The ways to isolate a session, each behind [`Backend`], and the choice among them.
//!
//! A new backend is one module here and one case of [`BackendChoice`]. A weaker mode is only ever chosen by name, with
//! a flag or a variable.

pub mod container;
mod degradations;
mod landlock;
mod namespaces;
mod session_folder;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use ledger::Layers;
use profiles::{Loaded, SessionMode};
use runtime::{Isolation, Sandbox};

use self::container::{Container, Devcontainer, EngineName, WantedImage};
use self::degradations::{BOTH, LANDLOCK, NO_WATCH};
use self::landlock::Landlock;
use self::namespaces::Namespaces;
pub use self::session_folder::SessionFolder;
use crate::context::Context;
use crate::output::{plain, say};
use crate::plan::rules::SessionRules;
use crate::plan::{Backend, Grants, Plan, system};

/// Which layers a session is to have.
pub struct Mode {
    backend: BackendChoice,
    /// It replaces that, once a profile or a dev container has named an image.
    settled: OnceLock<BackendChoice>,
    pub is_watched: bool,
    /// It counts only with no watch, and before Landlock ABI 9.
    pub allows_unix_sockets: bool,
    /// For an image, and for the session's own containers. By default, whichever there is.
    pub engine: Option<EngineName>,
}

pub enum BackendChoice {
    Namespaces,
    Landlock,
    Container(WantedImage),
    Devcontainer,
}

impl Mode {
    pub fn new(backend: BackendChoice, is_watched: bool, engine: Option<EngineName>) -> Self {
        Self { backend, settled: OnceLock::new(), is_watched, allows_unix_sockets: false, engine }
    }

    /// Takes the image that the profile or the dev container names. A flag has the last word.
    pub fn settle(&self, context: &Context, loaded: &Loaded) -> Result<()> {
        self.check_ceilings(loaded)?;
        let image = match (self.choice(), &loaded.profile.image) {
            (BackendChoice::Devcontainer, _) => {
                Devcontainer::read(context, loaded)?.image(self.engine, context, loaded)?
            }
            (BackendChoice::Namespaces, Some(name)) => {
                WantedImage { name: name.clone(), engine: self.engine, ..WantedImage::default() }
            }
            (BackendChoice::Landlock, Some(_)) => {
                return degradations::refuse(LANDLOCK, Some(loaded.place(&["image"])), "run in an image");
            }
            _ => return Ok(()),
        };
        self.settled.get_or_init(|| BackendChoice::Container(image));
        Ok(())
    }

    fn check_ceilings(&self, loaded: &Loaded) -> Result<()> {
        let (mode, image) = match (&self.backend, &loaded.profile.image) {
            (BackendChoice::Container(WantedImage { name, .. }), _) | (BackendChoice::Namespaces, Some(name)) => {
                (SessionMode::Image, Some(name))
            }
            (BackendChoice::Namespaces, None) => (SessionMode::Full, None),
            (BackendChoice::Landlock, _) => (SessionMode::Landlock, None),
            (BackendChoice::Devcontainer, _) => (SessionMode::Devcontainer, None),
        };
        for ceiling in &loaded.ceilings {
            let weaker =
                [(!self.is_watched, SessionMode::NoWatch), (self.allows_unix_sockets, SessionMode::UnixSockets)];
            for mode in [mode].into_iter().chain(weaker.into_iter().filter_map(|(is_on, mode)| is_on.then_some(mode))) {
                ensure!(
                    ceiling.settings.modes().contains(&mode),
                    ceiling.refusal(&format!("run with {}", mode.flag()))
                );
            }
            if let Some(name) = image.filter(|name| ceiling.baseline.image.as_ref() != Some(name)) {
                ensure!(ceiling.settings.has_image(name), ceiling.refusal(&format!("run in the image {name}")));
            }
        }
        Ok(())
    }

    fn choice(&self) -> &BackendChoice {
        self.settled.get().unwrap_or(&self.backend)
    }

    pub fn has_entrypoint(&self) -> bool {
        matches!(self.choice(), BackendChoice::Container(WantedImage { entrypoint: Some(program), .. }) if !program.is_empty())
    }

    /// Call this before anything is read, so that init is a copy of a process that knows nothing yet.
    /// A container's init is started later, by its engine.
    pub fn fork_init(&self) -> Result<Option<Sandbox>> {
        let fork = |isolation| Sandbox::prepare(runtime::confine::fully, isolation);
        Ok(match self.choice() {
            BackendChoice::Namespaces => {
                let mut sandbox = fork(Isolation::Full)?;
                sandbox.mount_early(&system::early_mounts());
                Some(sandbox)
            }
            BackendChoice::Landlock => Some(fork(Isolation::Landlock)?),
            BackendChoice::Container(_) | BackendChoice::Devcontainer => None,
        })
    }

    /// Finds or makes what the backend needs on the host, and takes out of `grants` what it has no use for.
    pub fn open(&self, context: &Context, loaded: &Loaded, grants: &mut Grants) -> Result<Box<dyn Backend>> {
        let backend: Box<dyn Backend> = match self.choice() {
            BackendChoice::Namespaces => Box::new(Namespaces),
            BackendChoice::Landlock => Box::new(Landlock::open()?),
            BackendChoice::Container(image) => Box::new(Container::find(image, context, loaded)?),
            BackendChoice::Devcontainer => anyhow::bail!("the dev container has no image yet"),
        };
        if !backend.has_host_programs() {
            grants.drop_toolchains(loaded);
        }
        Ok(backend)
    }

    pub fn check_flags(&self, is_staged: bool, learns: bool) -> Result<()> {
        ensure!(
            !is_staged || matches!(self.choice(), BackendChoice::Namespaces),
            "--staged needs mounts of Stockade's own, which --image and {LANDLOCK} lack\n\
             Leave one of them out. STOCKADE_IMAGE and STOCKADE_ISOLATION count as those flags, if they are set."
        );
        ensure!(!learns || self.is_watched, "`learn` sees what is refused through the watch\nLeave {NO_WATCH} out.");
        Ok(())
    }

    /// Refuses a profile that asks for what this mode cannot give.
    pub fn check_profile(&self, context: &Context, loaded: &Loaded, grants: &Grants, is_staged: bool) -> Result<()> {
        let is_landlock = matches!(self.choice(), BackendChoice::Landlock);
        if is_landlock {
            degradations::check_without_mounts(context, loaded)?;
        }
        if !self.is_watched {
            degradations::check_without_watch(loaded, grants, is_staged, self.allows_unix_sockets)?;
        }
        if is_landlock && !self.is_watched {
            degradations::check_with_landlock_alone(loaded, grants)?;
        }
        Ok(())
    }

    pub fn check_rules(&self, rules: &SessionRules) -> Result<()> {
        if self.is_watched { Ok(()) } else { degradations::check_rules_without_watch(rules) }
    }

    /// For the log's first record.
    pub fn layers(&self, backend: &dyn Backend, plan: &Plan, context: &Context, loaded: &Loaded) -> Layers {
        let mut given_up = backend.degradations(plan, context, loaded);
        if !self.is_watched {
            given_up.extend(degradations::without_watch(backend, plan));
        }
        Layers {
            given_up: given_up.into_iter().map(|(name, text)| (name.into(), text)).collect(),
            landlock_abi: plan.walls.landlock_abi,
            seccomp: true,
            gate: plan.has_gate,
            watch: self.is_watched,
            ..backend.layers()
        }
    }

    pub fn report_degradations(&self, given_up: &BTreeMap<String, String>) {
        let flags = match (self.choice(), self.is_watched) {
            (BackendChoice::Landlock, true) => LANDLOCK,
            (BackendChoice::Landlock, false) => BOTH,
            (_, false) => NO_WATCH,
            (_, true) => return,
        };
        let lines: String = given_up.iter().map(|(name, text)| format!("\n- {name}: {}", plain(text))).collect();
        say(&format!("{flags} gives up these defaults{lines}"));
    }
}
