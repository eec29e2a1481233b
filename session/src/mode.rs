//! Which layers a session has. A weaker mode is only ever chosen by name, with a flag or a variable.

use std::env;

use anyhow::Result;
use profiles::Loaded;
use runtime::Isolation;

use crate::container::{Container, WantedImage};
use crate::context::Context;
use crate::session_folder::SessionFolder;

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
