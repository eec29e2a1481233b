//! The host's side of `--publish`, and what else listens on the host.

use std::fs;
use std::net::TcpListener;

use profiles::Loaded;

use crate::context::Context;
use crate::context::trusted::FILE;
use crate::grants::ports::bind;
use crate::output::say;
use crate::plan::Backend;

/// Each listener, with the port inside that it leads to.
pub fn listen(
    context: &Context,
    loaded: &Loaded,
    backend: &dyn Backend,
) -> Result<Vec<(TcpListener, u16)>, profiles::Error> {
    let all = &loaded.profile.network.publish;
    let own_profile = format!("{}:", context.workspace.root.join(FILE).display());
    let mut listeners = Vec::new();
    for (index, &port) in all.iter().enumerate().filter(|(index, port)| !all[..*index].contains(port)) {
        // With no network namespace, the session's server is on that port of the host already.
        if !backend.has_own_network() && port.on_host == port.inside {
            continue;
        }
        let place = || loaded.place(&["network", "publish", &index.to_string()]);
        match bind(port) {
            Ok(listener) => listeners.push((listener, port.inside)),
            // Every session of the workspace has that profile, and only the first can have the port.
            Err(problem)
                if problem.is_in_use() && place().starts_with(&own_profile) && !all[index + 1..].contains(&port) =>
            {
                say(&format!(
                    "port {} of 127.0.0.1 is in use, perhaps by another session, so this one does not publish it\n\
                 To offer it as another, run `stockade allow --publish OTHER:{}`.",
                    port.on_host, port.inside
                ))
            }
            Err(problem) => return Err(profiles::Error::new(place(), problem)),
        }
    }
    Ok(listeners)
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
