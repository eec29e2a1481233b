//! Proposals, decisions and their execution, judged by what the destination itself has seen.
#![allow(clippy::unwrap_used, clippy::panic)]

mod audit;
mod authority;
mod budgets;
mod deciders;
mod executor;
mod fields;
mod gate_process;
mod outcomes;
mod proposing;
mod reports;
mod scene;
#[path = "../support/mod.rs"]
mod support;
mod terminal;
