//! Profiles and records, as a user meets them on the command line.
#![allow(clippy::unwrap_used, clippy::panic)]

mod bad_profiles;
mod profiles;
mod records;
#[path = "../support/mod.rs"]
mod support;
