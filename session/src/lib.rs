//! A session's life: the profile becomes a plan, the plan becomes a running sandbox, and its end is put in order.
//!
//! `run` lists the steps. The command line is only a caller of this crate.

mod brokering;
pub mod changes;
pub mod container;
pub mod context;
pub mod guard;
pub mod headless;
pub mod keyring;
mod lifecycle;
pub mod mcp;
pub mod mode;
pub mod output;
pub mod plan;
pub mod review;
pub mod run;
mod session_folder;
pub mod state;
