//! What the walls promise, checked through the binary. `runtime/tests/layers` checks each wall alone.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod fail_closed;
mod files;
mod git;
mod git_settings;
mod large;
mod leaks;
mod lifecycle;
mod limits;
mod linux;
mod masks;
mod privileges;
mod sockets;
mod terminal;
