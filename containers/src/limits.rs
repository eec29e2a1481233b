//! Counts the containers towards the session's limits. Few users' engines have cgroups to hand out, so it samples.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

use crate::Containers;

const BETWEEN_SAMPLES: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Usage {
    memory: u64,
    threads: u64,
}

/// Until the session ends.
pub fn watch(containers: &Weak<Containers>) {
    let mut counted = 0;
    while let Some(containers) = containers.upgrade().filter(|containers| !containers.state().is_finished) {
        let of =
            |container: &crate::state::Container| Some((container.id.clone(), Arc::clone(container.namespaces()?)));
        let running = Vec::from_iter(containers.state().containers.iter().filter_map(of));
        let usage = Vec::from_iter(running.iter().map(|(id, namespaces)| (id, usage_of(&namespaces.processes))));
        let memory = usage.iter().map(|(_, own)| own.memory).sum();
        if std::mem::replace(&mut counted, memory) != memory {
            containers.session.count_memory(memory);
        }
        let most = containers.settings.limits.processes.map_or(u64::MAX, u64::from);
        let largest = usage.iter().max_by_key(|(_, own)| own.threads);
        if let Some(((id, _), engine)) = largest.zip(containers.engine.get())
            && usage.iter().map(|(_, own)| own.threads).sum::<u64>() > most
            && engine.post(&format!("/containers/{id}/kill")).send().is_ok()
        {
            containers.authorizer.report(&format!(
                "the session's containers had more than {most} processes, so the largest was killed\nRaise `processes` under [limits]."
            ));
        }
        drop(containers);
        std::thread::sleep(BETWEEN_SAMPLES);
    }
}

/// `processes` is a container's `/proc`. Its processes often share one piece of memory, as a database's do.
fn usage_of(processes: &OwnedFd) -> Usage {
    if !fstatfs(processes).is_ok_and(|system| system.filesystem_type() == PROC_SUPER_MAGIC) {
        return Usage::default();
    }
    let entries = fs::read_dir(format!("/proc/self/fd/{}", processes.as_raw_fd())).into_iter().flatten().flatten();
    let (mut usage, mut shared) = (Usage::default(), 0);
    for entry in entries.filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit)) {
        let status = String::from_utf8_lossy(&fs::read(entry.path().join("status")).unwrap_or_default()).into_owned();
        let field = |name: &str| {
            let value =
                status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
            value.unwrap_or(0u64)
        };
        usage.memory += (field("RssAnon:") + field("VmSwap:")) << 10;
        usage.threads += field("Threads:");
        shared = shared.max(field("RssShmem:") << 10);
    }
    Usage { memory: usage.memory + shared, ..usage }
}
