//! The supervisor's own copy of each socket that it has connected for the gate. With that it can end a connection,
//! whatever the gate does.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use ipc::{ConnectionId, RemoteError};
use net::lock;
use profiles::HostName;
use rustix::net::{Shutdown, connect_unspec, shutdown};

/// More than the gate has for its clients and its pool together.
const MAX_OPEN: usize = 16_384;

#[derive(Default)]
pub struct ConnectionTable(Mutex<OpenConnections>);

#[derive(Default)]
struct OpenConnections {
    last_id: u64,
    open: HashMap<ConnectionId, OpenConnection>,
}

struct OpenConnection {
    host: HostName,
    port: u16,
    socket: OwnedFd,
}

impl ConnectionTable {
    pub fn add(&self, host: HostName, port: u16, socket: &OwnedFd) -> Result<ConnectionId, RemoteError> {
        let socket = socket.try_clone().map_err(RemoteError::failed)?;
        let mut table = lock(&self.0);
        if table.open.len() >= MAX_OPEN {
            return Err(RemoteError::Busy);
        }
        table.last_id += 1;
        let id = ConnectionId(table.last_id);
        table.open.insert(id, OpenConnection { host, port, socket });
        Ok(id)
    }

    /// The gate says that it has closed its copy. In case it has not, that copy is made useless.
    pub fn close(&self, id: ConnectionId) {
        if let Some(open) = lock(&self.0).open.remove(&id) {
            // The server may have reset it already.
            let _ = shutdown(&open.socket, Shutdown::Both);
        }
    }

    /// Returns how many it has cut.
    pub fn cut(&self, is_withdrawn: impl Fn(&HostName, u16) -> bool) -> usize {
        let mut table = lock(&self.0);
        let withdrawn = table.open.extract_if(|_, open| is_withdrawn(&open.host, open.port));
        let cut = |(_, OpenConnection { socket, .. })| {
            // A reset drops what is still queued, and cannot pass for the end of a reply. A relay's socket has none.
            let _ = connect_unspec(&socket);
            let _ = shutdown(&socket, Shutdown::Both);
        };
        withdrawn.map(cut).count()
    }

    /// For when the gate has gone.
    pub fn close_all(&self) {
        lock(&self.0).open.clear();
    }
}
