//! Profiles, records and the commands that explain them, as a user meets them on the command line.
#![allow(clippy::unwrap_used, clippy::panic)]

mod advice;
mod bad_profiles;
mod doctor;
mod explain;
mod init;
mod learn;
mod manual;
mod policy;
mod profile_diff;
mod profiles;
mod records;
mod rule_files;
#[path = "../support/mod.rs"]
mod support;
mod trust;
