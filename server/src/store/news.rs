//! Wakes the requests that wait for a proposal to change, whichever replica changed it.
//! While any waits, one query for all of them asks which proposals have a later revision.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::app::App;
use crate::db::values;
use crate::fault::Result;

const POLL: Duration = Duration::from_millis(20);

/// Proxies end a request that is silent for much longer.
pub const MAX_WAIT: Duration = Duration::from_secs(25);

#[derive(Default)]
pub struct News {
    /// By a proposal's id. The empty one stands for any.
    waiting: Mutex<HashMap<String, watch::Sender<()>>>,
    is_wanted: Notify,
}

impl News {
    fn waiting(&self) -> MutexGuard<'_, HashMap<String, watch::Sender<()>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Looks again after each change, until `is_new` holds or the time is up. Returns what it last saw.
    pub async fn wait<T, F: Future<Output = Result<T>>>(
        app: &App,
        id: &str,
        time_limit: Duration,
        look: impl Fn() -> F,
        is_new: impl Fn(&T) -> bool,
    ) -> Result<T> {
        let deadline = Instant::now() + time_limit.min(MAX_WAIT);
        // Before the first look, so that no change falls between the two.
        let mut changes = app.news.waiting().entry(id.to_owned()).or_default().subscribe();
        app.news.is_wanted.notify_one();
        loop {
            let seen = look().await?;
            if is_new(&seen) {
                return Ok(seen);
            }
            tokio::select! {
                _ = changes.changed() => {}
                () = tokio::time::sleep_until(deadline) => return Ok(seen),
                () = app.stops() => return Ok(seen),
            }
        }
    }

    pub async fn follow(app: Arc<App>) {
        let mut known = None;
        loop {
            app.news.waiting().retain(|_, waiters| !waiters.is_closed());
            let count: usize = app.news.waiting().values().map(watch::Sender::receiver_count).sum();
            app.metrics.waiting.set(count as i64);
            if count == 0 {
                app.news.is_wanted.notified().await;
                // All that has happened meanwhile is of no use, and could be much.
                known = None;
            }
            let changed = app.db.read(move |db| match known {
                Some(known) => {
                    db.rows("SELECT revision, id FROM proposals WHERE revision > $1 ORDER BY revision", values![known])
                }
                None => db.rows("SELECT value, '' FROM revision", &[]),
            });
            // After a failure it goes on from where it was.
            let changed = changed.await.unwrap_or_default();
            if let Some(last) = changed.last() {
                let waiting = app.news.waiting();
                match known.replace(last.int(0)) {
                    None => waiting.values().for_each(|waiters| waiters.send_replace(())),
                    Some(_) => {
                        let ids = changed.iter().map(|row| row.text(1)).chain([""]);
                        ids.filter_map(|id| waiting.get(id)).for_each(|waiters| waiters.send_replace(()));
                    }
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
