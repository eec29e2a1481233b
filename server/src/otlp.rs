//! Sends the feed to an OpenTelemetry collector, at least once. Its cursor is in the database, so any replica goes on.

use std::sync::Arc;
use std::time::Duration;

use ledger::after;
use ledger::otlp::{self, OtlpBatch};

use crate::app::AppState;
use crate::db::{now, settings, values};
use crate::error::{Dependency, Result, ServerError};
use crate::store::feed::{self, FeedPage};

const PAUSE: Duration = Duration::from_secs(1);
const RECORDS_AT_ONCE: usize = 1000;

/// Another replica takes it over after this.
const LEASE: Duration = Duration::from_mins(1);

pub async fn run(app: Arc<AppState>) {
    let send_all = async || {
        while app.site().config.otlp.is_some() && send_next(&app).await? {}
        Ok(())
    };
    crate::maintenance::repeat("otlp", PAUSE, send_all).await;
}

/// Returns whether there is more.
async fn send_next(app: &Arc<AppState>) -> Result<bool> {
    let lease = after(LEASE).to_string();
    let own = lease.clone();
    let taken = app.db.write(move |db| {
        settings::set_once(db, settings::OTLP_LEASE, "0")?;
        let take = "UPDATE settings SET value = $2 WHERE name = $1 AND CAST(value AS BIGINT) < $3 RETURNING name";
        let is_free = db.row(take, values![settings::OTLP_LEASE, own, now()])?.is_some();
        is_free.then(|| settings::get(db, settings::OTLP_CURSOR)).transpose()
    });
    let Some(cursor) = taken.await? else { return Ok(false) };
    let sent = match feed::next_page(&app.db, None, cursor, RECORDS_AT_ONCE).await {
        Ok(page) => send(app, &page).await.map(|()| page),
        Err(error) => Err(error),
    };
    let next = sent.as_ref().ok().map(|page| page.next.clone());
    let release = move |db: &mut _| {
        let release = "UPDATE settings SET value = '0' WHERE name = $1 AND value = $2 RETURNING name";
        let was_own = crate::db::Transaction::row(db, release, values![settings::OTLP_LEASE, lease])?.is_some();
        next.filter(|_| was_own).map_or(Ok(()), |next| settings::set(db, settings::OTLP_CURSOR, &next))
    };
    app.db.write(release).await?;
    sent.map(|page| page.has_more)
}

async fn send(app: &AppState, page: &FeedPage) -> Result<()> {
    let site = app.site();
    let Some(collector) = site.config.otlp.as_ref().filter(|_| !page.items.is_empty()) else { return Ok(()) };
    let mut batch = OtlpBatch::default();
    for run in page.items.chunk_by(|one, other| (&one.project, &one.sender) == (&other.project, &other.sender)) {
        let origin = [("stockade.project", run[0].project.as_str()), ("user.name", &run[0].sender)];
        batch.add(&origin, run.iter().map(|item| item.record.get()));
    }
    let url = otlp::logs_url(&collector.endpoint);
    let request = http::Request::post(url).header("content-type", otlp::CONTENT_TYPE);
    let request = collector.headers.iter().fold(request, |request, (name, secret)| request.header(name, &secret.value));
    let sent = app.fetcher.deliver(request, batch.into_bytes()).await;
    sent.map_err(|cause| ServerError::Unavailable { what: Dependency::Collector, cause: cause.into() })
}
