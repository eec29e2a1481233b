//! The host's side of `--publish`, and what else listens on the host.

use std::fs;
use std::net::TcpListener;

use profiles::{Loaded, Published};

use crate::grants::ports::bind;
use crate::plan::Backend;

/// Each listener, with the port inside that it leads to.
pub fn listen(loaded: &Loaded, backend: &dyn Backend) -> Result<Vec<(TcpListener, u16)>, profiles::Error> {
    let all = &loaded.profile.network.publish;
    let once_each = all.iter().enumerate().filter(|(index, port)| !all[..*index].contains(port));
    let listen = |(index, &port): (usize, &Published)| {
        let place = || loaded.place(&["network", "publish", &index.to_string()]);
        bind(port).map(|listener| (listener, port.inside)).map_err(|problem| profiles::Error::new(place(), problem))
    };
    // With no network namespace, the session's server is on that port of the host already.
    once_each.filter(|(_, port)| backend.has_own_network() || port.on_host != port.inside).map(listen).collect()
}

/// From the kernel's table, so that nothing is dialled.
pub fn ports_listening_on_the_host() -> Vec<u16> {
    const LISTENING: &str = "0A";
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| fs::read_to_string(table).unwrap_or_default());
    let port = |row: &str| match row.split_whitespace().take(4).collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING] => u16::from_str_radix(local.rsplit(':').next()?, 16).ok(),
        _ => None,
    };
    tables.iter().flat_map(|table| table.lines()).filter_map(port).collect()
}
