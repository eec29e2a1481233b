//! Whether the session is paused, for the threads that must wait meanwhile.

use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use net::lock;

#[derive(Default)]
pub struct Pause {
    is_on: Mutex<bool>,
    ended: Condvar,
}

impl Pause {
    pub fn set(&self, is_on: bool) {
        *lock(&self.is_on) = is_on;
        self.ended.notify_all();
    }

    pub fn is_on(&self) -> bool {
        *lock(&self.is_on)
    }

    /// Returns how long it has waited.
    pub fn wait(&self) -> Duration {
        let is_on = lock(&self.is_on);
        if !*is_on {
            return Duration::ZERO;
        }
        let since = Instant::now();
        drop(self.ended.wait_while(is_on, |is_on| *is_on));
        since.elapsed()
    }
}
