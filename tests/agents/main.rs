//! The built-in profiles for agents and GitHub, with the real programs inside and mocks on loopback.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod claude_code;
mod codex;
mod desk;
mod first_day;
mod github;
mod logins;
mod model;
mod profiles;
mod project;
mod scene;
mod settings;
