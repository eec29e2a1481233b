//! The review service for teams. Internal to Stockade: its routes and its database are stable, and nothing else here.
//!
//! One request: `listen` accepts it, `edge` lets it in by the door that `routes` names, and a handler of `api` or
//! `pages` answers it from `store`. A replica keeps nothing of its own: the database does the coordinating.

mod access;
mod api;
mod app;
mod chores;
mod config;
mod db;
mod edge;
mod fault;
mod listen;
mod observe;
mod pages;
mod routes;
mod service;
mod store;
mod webhook;

pub use app::Fetch;
pub use config::Config;
pub use db::Location;
pub use fault::Fault;
pub use service::{Office, Service};

fn crypto() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}
