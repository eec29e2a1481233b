//! Periodic jobs: they expire proposals, note heartbeats, rotate keys and delete what is past the retention.
//! Any replica may do each, and several may at once.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use crate::access::logins;
use crate::app::AppState;
use crate::db::ago;
use crate::error::Result;
use crate::store::{counting, heartbeats, keys, retention, transitions};
use crate::telemetry::log;

const PAUSE: Duration = Duration::from_secs(1);
const MAX_BETWEEN_SWEEPS: Duration = Duration::from_mins(1);

pub async fn run(app: Arc<AppState>) {
    let sweep_and_wait = async || {
        let mut sites = app.site.subscribe();
        let swept = sweep(&app).await;
        let site = app.site();
        let spans = site.config.retention.map(|span| span.0).into_iter().chain([site.config.rotate_keys() / 4]);
        let _ = tokio::time::timeout(spans.fold(MAX_BETWEEN_SWEEPS, Duration::min), sites.changed()).await;
        swept
    };
    tokio::join!(
        repeat("expiry", PAUSE, || expire(&app)),
        repeat("heartbeats", heartbeats::FLUSH, || app.heartbeats.flush(&app.db)),
        repeat("sweep", Duration::ZERO, sweep_and_wait),
    );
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
    let every = app.site().config.rotate_keys();
    if app.db.read(move |db| keys::next_due(db, every)).await?.is_some() {
        let key = tokio::task::spawn_blocking(keys::NewKey::generate).await??;
        app.db.write(move |db| key.add_if_due(db, every)).await?;
    }
    app.db.write(logins::delete_expired).await?;
    while app.db.write(counting::catch_up).await? {}
    if let Some(then) = app.site().config.retention.map(|span| ago(span.0)) {
        while app.db.write(move |db| retention::delete_older(db, then)).await? {}
    }
    Ok(())
}
