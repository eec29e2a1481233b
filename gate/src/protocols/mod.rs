//! The protocols that the gate speaks to a session's clients. A new one is a module, and a line in [`PROTOCOLS`].
//!
//! A protocol reads its client's messages and derives a [`Call`] from each. It has that authorized through
//! `crate::permit`, which is its only way to a server. Services that ride on HTTP are told apart in the `policy` crate.

mod database;
pub mod docker;
mod http;
mod mysql;
mod postgres;
mod redis;
mod ssh;
mod stdio;
mod tunnel;

use std::pin::Pin;
use std::sync::Arc;

use policy::Call;
use tokio::net::TcpStream;

pub use self::http::escape_target;
pub use self::stdio::McpProxy;
use crate::Gate;
use crate::connection::Connection;

/// The first that claims a connection serves it.
const PROTOCOLS: &[&dyn WireProtocol] =
    &[&tunnel::Tunnel, &postgres::Postgres, &mysql::Mysql, &redis::Redis, &ssh::GitOverSsh, &http::HttpServer];

/// The type of the record that a TLS connection starts with.
const TLS_HANDSHAKE: u8 = 0x16;

type Serving = Pin<Box<dyn Future<Output = ()> + Send>>;

trait WireProtocol: Sync {
    /// By the profile's entry for the call's host, before any byte is read.
    fn claims(&self, gate: &Gate, call: &Call<'_>) -> bool;
    fn serve(&self, gate: Arc<Gate>, connection: Arc<Connection>, client: TcpStream) -> Serving;
}

pub async fn serve(gate: Arc<Gate>, connection: Connection, client: TcpStream) {
    let call = connection.call(&gate.hosts, false, None);
    if let Some(protocol) = PROTOCOLS.iter().find(|protocol| protocol.claims(&gate, &call)) {
        protocol.serve(gate, Arc::new(connection), client).await;
    }
}
