//! `-p docker`, with the real clients, on podman and on Docker.

#![allow(clippy::unwrap_used, clippy::panic)]

/// Makes two tests of each function that takes a [`host::Host`].
macro_rules! on_each_engine {
    ($($name:ident),* $(,)?) => {
        mod podman {
            $(#[test]
            fn $name() {
                super::$name(&crate::host::Host::with(crate::engine::Engine::podman));
            })*
        }
        mod docker {
            $(#[test]
            #[ignore = "only root can start the daemon"]
            fn $name() {
                super::$name(&crate::host::Host::with(crate::engine::Engine::docker));
            })*
        }
    };
}

#[allow(dead_code)]
#[path = "../places/engine.rs"]
mod engine;
#[allow(dead_code)]
#[path = "../places/site.rs"]
mod site;
#[path = "../support/mod.rs"]
mod support;

mod api;
mod bounds;
mod builds;
mod files;
mod host;
mod life_cycle;
mod network;
mod own_image;
mod projects;
