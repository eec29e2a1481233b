//! The default backend: init makes its own namespaces, and builds the root that the plan describes.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use ledger::Layers;
use runtime::{Isolation, User};

use crate::plan::Backend;

pub struct Namespaces;

impl Backend for Namespaces {
    fn isolation(&self) -> Isolation {
        Isolation::Full
    }

    fn layers(&self) -> Layers {
        let namespaces = ["user", "mount", "pid", "ipc", "uts", "network"].map(Into::into).into();
        Layers { isolation: "full".into(), namespaces, ..Layers::default() }
    }

    fn user(&self, workspace: &Metadata) -> User {
        User::for_workspace(workspace.uid(), workspace.gid())
    }
}
