//! Keeps a burst of requests from paying to wake a process twice for each.
//!
//! To wake a sleeping core costs more than the supervisor's whole answer, above all in a virtual machine. So while
//! messages come close together, each side looks for the next for a moment before it sleeps. An idle session never
//! does, and on a busy machine the gaps soon grow too long to count as a burst.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

const MAX_GAP: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct BusyPoll {
    last_wait: Option<Instant>,
}

impl BusyPoll {
    /// Returns when `socket` has something to read, or after `limit`. Outside a burst it returns at once.
    pub fn wait(&mut self, socket: impl AsFd, limit: Duration) {
        let start = Instant::now();
        if self.last_wait.replace(start).is_none_or(|last| start - last > MAX_GAP) {
            return;
        }
        let is_empty = || recv(&socket, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT) == Err(Errno::AGAIN);
        while is_empty() && start.elapsed() < limit {
            std::thread::yield_now();
        }
    }
}
