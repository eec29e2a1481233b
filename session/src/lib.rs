//! A session's life: the profile becomes a plan, the plan becomes a running sandbox, and its end is put in order.
//!
//! `run` lists the steps. The command line is only a caller of this crate.

pub mod authoring;
pub mod backends;
mod brokering;
pub mod changes;
pub mod context;
pub mod doctor;
pub mod gate_process;
pub mod guard;
pub mod headless;
pub mod keyring;
mod lifecycle;
pub mod mcp;
pub mod output;
pub mod plan;
pub mod review;
pub mod run;
pub mod state;
