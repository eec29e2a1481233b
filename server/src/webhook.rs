//! Sends each project's webhook its queued messages, at least once.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use ledger::after;
use serde_json::json;

use crate::app::AppState;
use crate::db::{SqlRow, now, values};
use crate::error::Result;
use crate::fetch::FetchError;
use crate::telemetry::log;

const PAUSE: Duration = Duration::from_millis(500);

/// Another replica takes it over after this.
const LEASE: Duration = Duration::from_mins(1);

/// The pauses double from a second, so the last try comes after some nine hours.
const MAX_TRIES: i64 = 16;

pub async fn run(app: Arc<AppState>) {
    crate::maintenance::repeat("webhooks", PAUSE, || deliver_due(&app)).await;
}

async fn deliver_due(app: &Arc<AppState>) -> Result<()> {
    if app.db.read(|db| db.row("SELECT id FROM deliveries WHERE due <= $1 LIMIT 1", values![now()])).await?.is_none() {
        return Ok(());
    }
    let lease = "UPDATE deliveries SET due = $2, tries = tries + 1
        WHERE due <= $1 AND id IN (SELECT id FROM deliveries WHERE due <= $1 ORDER BY due LIMIT 32) RETURNING id, project, body, tries";
    for delivery in app.db.write(move |db| db.rows(lease, values![now(), after(LEASE)])).await? {
        // One project's slow receiver must not hold up another's.
        tokio::spawn(deliver(Arc::clone(app), delivery));
    }
    Ok(())
}

/// If the database then fails, the lease runs out and it is sent again.
async fn deliver(app: Arc<AppState>, delivery: SqlRow) -> Result<()> {
    let id = delivery.text("id")?.to_owned();
    let tries = delivery.int("tries")?;
    let sent = send(&app, &id, delivery.text("project")?, delivery.text("body")?).await;
    let problem = sent.err().map(|error| error.to_string());
    app.metrics
        .webhooks
        .get_or_create(&[("result", if problem.is_none() { "delivered" } else { "failed" }.into())])
        .inc();
    log("webhook", json!({"id": id, "try": tries, "error": problem}));
    app.db
        .write(move |db| match problem.is_some() && tries < MAX_TRIES {
            true => db.run(
                "UPDATE deliveries SET due = $2 WHERE id = $1",
                values![id, after(Duration::from_secs(1 << (tries - 1)))],
            ),
            false => db.run("DELETE FROM deliveries WHERE id = $1", values![id]),
        })
        .await
}

async fn send(app: &AppState, id: &str, project: &str, body: &str) -> Result<(), FetchError> {
    let site = app.site();
    let Some(hook) = site.config.projects.get(project).and_then(|project| project.webhook.as_ref()) else {
        return Ok(());
    };
    let key = hmac::Key::new(hmac::HMAC_SHA256, hook.secret.value.as_bytes());
    let time = now() / 1000;
    let signature = hex::encode(hmac::sign(&key, format!("{time}.{body}").as_bytes()));
    let request = http::Request::post(&hook.url.value)
        .header("content-type", "application/json")
        .header("stockade-delivery", id)
        .header("stockade-signature", format!("t={time},v1={signature}"));
    app.fetcher.deliver(request, body.to_owned()).await
}
