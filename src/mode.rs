//! Which layers a session has. A weaker mode is only ever chosen by name, with a flag or a variable.

use std::env;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use profiles::Loaded;
use runtime::Isolation;

use crate::container::{Container, EngineName, WantedImage};
use crate::context::{Context, variable};
use crate::session_folder::SessionFolder;

#[derive(Args, Clone)]
pub struct ModeChoice {
    /// Run in a container of this image [env: STOCKADE_IMAGE]
    #[arg(long)]
    image: Option<String>,
    /// By default, the first that has the image [env: STOCKADE_ENGINE]
    #[arg(long)]
    engine: Option<EngineName>,
    /// In place of the image's own entry point. With '', none
    #[arg(long, value_name = "PROGRAM")]
    entrypoint: Option<String>,
    /// Choose the weaker `landlock` where user namespaces are denied [env: STOCKADE_ISOLATION]
    #[arg(long)]
    isolation: Option<Level>,
    /// Do without the watch, where no seccomp listener can be had [env: STOCKADE_NO_WATCH=1]
    #[arg(long)]
    no_watch: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Level {
    Full,
    Landlock,
}

pub struct Mode {
    pub isolation: Isolation,
    pub is_watched: bool,
    pub image: Option<WantedImage>,
}

/// Where the command will run, with what that needs on the host.
pub enum Site {
    Namespaces,
    Host(SessionFolder),
    Container(Box<Container>),
}

impl ModeChoice {
    pub fn mode(self) -> Result<Mode> {
        let (level, engine) = (chosen(self.isolation, "STOCKADE_ISOLATION")?, chosen(self.engine, "STOCKADE_ENGINE")?);
        let name = self.image.map_or_else(|| variable("STOCKADE_IMAGE"), |name| Ok(Some(name)))?;
        let is_watched = match variable("STOCKADE_NO_WATCH")?.as_deref().map(str::trim) {
            None | Some("0" | "false") => !self.no_watch,
            Some("1" | "true") => false,
            Some(other) => bail!("STOCKADE_NO_WATCH is {other:?}\nSet it to 1, or unset it."),
        };
        ensure!(
            name.is_some() || (self.engine.is_none() && self.entrypoint.is_none()),
            "--engine and --entrypoint are for an image\nAdd --image."
        );
        let isolation = match (&name, level) {
            (Some(_), Some(Level::Landlock)) => {
                bail!(
                    "--image cannot be used with --isolation landlock\nThe engine makes the namespaces, so leave that out."
                )
            }
            (Some(_), _) => Isolation::Container,
            (None, Some(Level::Landlock)) => Isolation::Landlock,
            (None, _) => Isolation::Full,
        };
        Ok(Mode {
            isolation,
            is_watched,
            image: name.map(|name| WantedImage { name, engine, entrypoint: self.entrypoint }),
        })
    }
}

fn chosen<T: ValueEnum>(flag: Option<T>, name: &str) -> Result<Option<T>> {
    let parse = |text: String| {
        let known =
            T::value_variants().iter().filter_map(|known| Some(known.to_possible_value()?.get_name().to_owned()));
        T::from_str(text.trim(), true)
            .map_err(|_| anyhow!("{name} is {text:?}\nSet it to {}.", Vec::from_iter(known).join(" or ")))
    };
    flag.map_or_else(|| variable(name)?.map(parse).transpose(), |flag| Ok(Some(flag)))
}

impl Mode {
    pub fn shares_the_host(&self) -> bool {
        self.isolation == Isolation::Landlock
    }

    pub fn has_gate(&self) -> bool {
        self.is_watched || !self.shares_the_host()
    }

    /// Only with namespaces and the watch together does every client find the gate by itself.
    pub fn sets_proxy(&self) -> bool {
        self.has_gate() && (self.shares_the_host() || !self.is_watched)
    }

    /// As the log has it.
    pub fn name(&self) -> &'static str {
        match self.isolation {
            Isolation::Full => "full",
            Isolation::Container => "container",
            Isolation::Landlock => "landlock",
        }
    }

    pub fn site(&self, context: &Context, loaded: &Loaded) -> Result<Site> {
        Ok(match &self.image {
            Some(image) => Site::Container(Container::find(image, context, loaded)?.into()),
            // The state folder may be closed to the command's user, and a socket in TMPDIR needs a short path.
            None if self.shares_the_host() => Site::Host(SessionFolder::within(&env::temp_dir(), "TMPDIR")?),
            None => Site::Namespaces,
        })
    }
}

impl Site {
    pub fn container(&self) -> Option<&Container> {
        if let Self::Container(container) = self { Some(container) } else { None }
    }
}
