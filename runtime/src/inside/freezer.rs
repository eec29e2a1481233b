//! Pauses every process of the session with SIGSTOP, since few users have a cgroup of their own to freeze.
//!
//! Parents stop before their children and go on after them. So a shell never sees its job stop, and does not put it in
//! the background.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};
use std::{fs, iter, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::backends::InitBackend;
use crate::sys::process::{STAT_PARENT, stat_field, stat_fields};

/// For all to stop. One that has not stopped by then runs no more code of its own either.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
const STOP_POLL_INTERVAL: Duration = Duration::from_micros(200);
/// A process can have set a timer that continues it.
const RECHECK_INTERVAL: Duration = Duration::from_millis(250);

pub struct Freezer<'a> {
    backend: &'a dyn InitBackend,
    /// Those that had stopped by themselves are not among these, and stay stopped.
    stopped: HashSet<Pid>,
    pub next_check: Instant,
}

impl<'a> Freezer<'a> {
    pub fn freeze(backend: &'a dyn InitBackend) -> Self {
        let mut freezer = Self { backend, stopped: HashSet::new(), next_check: Instant::now() };
        let deadline = Instant::now() + STOP_TIMEOUT;
        // Some may have forked meanwhile.
        while freezer.stop_each(deadline) && Instant::now() < deadline {}
        freezer
    }

    pub fn check(&mut self) {
        if Instant::now() >= self.next_check {
            self.stop_each(Instant::now());
        }
    }

    pub fn thaw(self) {
        for process in self.generations().into_values().rev().flatten().filter(|process| self.stopped.contains(process))
        {
            let _ = kill(process, Signal::SIGCONT);
        }
    }

    /// Returns whether any was new.
    fn stop_each(&mut self, deadline: Instant) -> bool {
        let known = self.stopped.len();
        for mut generation in self.generations().into_values() {
            generation.retain(|process| states(*process).any(|state| !is_still(&state)));
            generation.retain(|process| kill(*process, Signal::SIGSTOP).is_ok());
            self.stopped.extend(&generation);
            // One that waits in the kernel, as the parent of a `vfork` does, stops on its way out.
            let is_running = |process: &Pid| states(*process).any(|state| !is_still(&state) && state != "D");
            while generation.iter().any(is_running) && Instant::now() < deadline {
                thread::sleep(STOP_POLL_INTERVAL);
            }
        }
        self.next_check = Instant::now() + RECHECK_INTERVAL;
        self.stopped.len() > known
    }

    /// The session's processes, by their depth below init.
    fn generations(&self) -> BTreeMap<usize, Vec<Pid>> {
        let parent = |process| stat_field(process, STAT_PARENT).map(|parent| Pid::from_raw(parent as i32));
        let parents: HashMap<_, _> =
            self.backend.processes().into_iter().map(|process| (process, parent(process))).collect();
        let mut generations = BTreeMap::<_, Vec<_>>::new();
        for process in parents.keys() {
            let depth = iter::successors(Some(*process), |child| *parents.get(child)?).take(parents.len() + 1).count();
            generations.entry(depth).or_default().push(*process);
        }
        generations
    }
}

/// That of each thread, as proc(5) spells it.
fn states(process: Pid) -> impl Iterator<Item = String> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    threads.filter_map(|thread| stat_fields(thread.path().join("stat"))?.into_iter().next())
}

fn is_still(state: &str) -> bool {
    matches!(state, "T" | "t" | "Z" | "X")
}
