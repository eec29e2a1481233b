//! A time limit that a paused session does not use up.

use std::time::Duration;

const STEPS: u32 = 16;

#[derive(Debug, thiserror::Error)]
#[error("it took too long")]
pub struct TimedOut;

/// The clock runs on while the gate is stopped. So the limit is counted in steps, and a pause of any length costs one.
pub async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, TimedOut> {
    let steps = async {
        for _ in 0..STEPS {
            tokio::time::sleep(limit / STEPS).await;
        }
    };
    tokio::select! {
        biased;
        done = work => Ok(done),
        () = steps => Err(TimedOut),
    }
}
