//! The host's side of `--publish`, and what else listens on the host.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};

use profiles::{Loaded, Published};

use crate::plan::Backend;

/// Each listener, with the port inside that it leads to.
pub fn listen(loaded: &Loaded, backend: &dyn Backend) -> Result<Vec<(TcpListener, u16)>, profiles::Error> {
    let all = &loaded.profile.network.publish;
    let once_each = all.iter().enumerate().filter(|(index, port)| !all[..*index].contains(port));
    let listen = |(index, &Published { on_host, inside }): (usize, &Published)| {
        TcpListener::bind((Ipv4Addr::LOCALHOST, on_host)).map(|listener| (listener, inside)).map_err(|cause| {
            let other = if on_host < 1024 { on_host + 8000 } else { on_host.checked_add(1).unwrap_or(8000) };
            profiles::Error::new(
                loaded.place(&["network", "publish", &index.to_string()]),
                format!(
                    "cannot publish port {on_host} on 127.0.0.1: {cause}\n\
                     Free that port, or offer it as another with --publish {other}:{inside}."
                ),
            )
        })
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
