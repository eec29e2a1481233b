//! What the watch and the journal promise for the workspace, checked through the binary in real repositories.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod alongside;
mod asking;
mod branches;
mod canaries;
mod damage;
mod git_reader;
mod guarded;
mod model;
mod project;
mod random;
mod sealed;
mod secrets;
mod set_ups;
mod staged;
mod stand_ins;
mod store;
mod submodules;
mod tables;
mod timeline;
mod undo;
