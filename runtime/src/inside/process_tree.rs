//! The session's processes, where no PID namespace holds them. Orphans come to their subreaper.

use std::collections::HashMap;
use std::fs;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpid};

use crate::sys::process::related;

pub fn all_processes() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

pub fn descendants() -> Vec<Pid> {
    let mut by_parent = HashMap::<_, Vec<_>>::new();
    all_processes().for_each(|process| by_parent.entry(related(process, "PPid:")).or_default().push(process));
    let (mut found, mut parents) = (Vec::new(), vec![getpid()]);
    while let Some(parent) = parents.pop() {
        let children = by_parent.remove(&Some(parent)).unwrap_or_default();
        found.extend(&children);
        parents.extend(children);
    }
    found
}

/// One generation at a time: the id of a child that has not been reaped cannot pass to a stranger.
pub fn end_all() {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) {
            Err(Errno::ECHILD) => return,
            Ok(WaitStatus::StillAlive) => {
                let children: Vec<_> = all_processes().filter(|id| related(*id, "PPid:") == Some(getpid())).collect();
                children.iter().for_each(|child| _ = kill(*child, Signal::SIGKILL));
                children.iter().for_each(|child| _ = waitpid(*child, Some(WaitPidFlag::__WALL)));
            }
            _ => {}
        }
    }
}
