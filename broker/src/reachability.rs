//! Whether a server or a collector is answering, so that a session's end waits for a live one and not for a dead one.

use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use net::lock;

/// For one that has not answered yet, from the first call to it. It covers a handshake across the world.
const FIRST_ANSWER: Duration = Duration::from_secs(1);

/// For one that was answering, at the most between two answers.
const NEXT_ANSWER: Duration = Duration::from_secs(5);

/// For one that had failed, in case it is back.
const LAST_CHANCE: Duration = Duration::from_millis(100);

pub struct Reachability {
    since: Instant,
    /// Whether the last call was answered, and when that ended.
    last: Mutex<Option<(bool, Instant)>>,
}

impl Default for Reachability {
    fn default() -> Self {
        Self { since: Instant::now(), last: Mutex::default() }
    }
}

impl Reachability {
    pub fn note(&self, has_answered: bool) {
        *lock(&self.last) = Some((has_answered, Instant::now()));
    }

    pub fn is_away(&self) -> bool {
        matches!(*lock(&self.last), Some((false, _)))
    }

    /// Gives up once the other side has been silent for longer than it deserves.
    pub fn wait_for<T>(&self, results: &mpsc::Receiver<T>) -> Option<T> {
        let started = Instant::now();
        loop {
            let deadline = match *lock(&self.last) {
                None => (self.since + FIRST_ANSWER).max(started + LAST_CHANCE),
                Some((true, at)) => at.max(started) + NEXT_ANSWER,
                Some((false, _)) => started + LAST_CHANCE,
            };
            match results.recv_timeout(deadline.checked_duration_since(Instant::now())?.min(LAST_CHANCE)) {
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                result => return result.ok(),
            }
        }
    }
}
