//! Periodic jobs: they expire proposals, rotate keys and delete what is past the retention.
//! Any replica may do each, and several may at once.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use crate::access::logins;
use crate::app::AppState;
use crate::db::ago;
use crate::error::Result;
use crate::store::{keys, sessions, transitions};
use crate::telemetry::log;

const PAUSE: Duration = Duration::from_secs(1);
const MAX_BETWEEN_SWEEPS: Duration = Duration::from_mins(1);

pub async fn run(app: Arc<AppState>) {
    let spans = app.site.config.retention.map(|span| span.0).into_iter().chain([app.site.config.rotate_keys() / 4]);
    let between_sweeps = spans.fold(MAX_BETWEEN_SWEEPS, Duration::min);
    tokio::join!(repeat("expiry", PAUSE, || expire(&app)), repeat("sweep", between_sweeps, || sweep(&app)));
}

/// A failure that lasts is logged once.
pub async fn repeat<F: Future<Output = Result<()>>>(name: &str, pause: Duration, job: impl Fn() -> F) {
    let mut last = None;
    loop {
        let problem = job().await.err().map(|error| error.with_detail());
        if problem.is_some() && problem != last {
            log("chore_failed", json!({"chore": name, "error": problem}));
        }
        last = problem;
        tokio::time::sleep(pause).await;
    }
}

async fn expire(app: &Arc<AppState>) -> Result<()> {
    if app.db.read(transitions::overdue).await?.is_empty() {
        return Ok(());
    }
    app.write(transitions::catch_up_all).await
}

async fn sweep(app: &AppState) -> Result<()> {
    let every = app.site.config.rotate_keys();
    if app.db.read(move |db| keys::next_due(db, every)).await?.is_some() {
        let key = tokio::task::spawn_blocking(keys::NewKey::generate).await??;
        app.db.write(move |db| key.add_if_due(db, every)).await?;
    }
    app.db.write(logins::delete_expired).await?;
    if let Some(then) = app.site.config.retention.map(|span| ago(span.0)) {
        while app.db.write(move |db| sessions::delete_older(db, then)).await? {}
    }
    Ok(())
}
