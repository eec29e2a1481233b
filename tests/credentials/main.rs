//! Every provider through the binary: against a real server where one runs here, and a strict mock elsewhere.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod azure;
mod bad_profiles;
mod binding;
mod commands;
mod diagnostics;
mod dotenv;
mod exchange;
mod gcp;
mod gitea;
mod github;
mod identities;
mod life_cycle;
mod scene;
mod scrubbing;
mod service;
mod signing;
mod vault;
