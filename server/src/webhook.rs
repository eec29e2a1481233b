//! Sends each project's webhook its queued messages, at least once.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use ledger::after;
use serde_json::json;

use crate::app::App;
use crate::db::{Row, now, values};
use crate::fault::Result;
use crate::observe::log;

const PAUSE: Duration = Duration::from_millis(500);

/// Another replica takes it over after this.
const LEASE: Duration = Duration::from_mins(1);

/// The pauses double from a second, so the last try comes after some nine hours.
const MAX_TRIES: i64 = 16;

pub async fn run(app: Arc<App>) {
    if app.config.projects.values().any(|project| project.webhook.is_some()) {
        crate::chores::repeat("webhooks", PAUSE, || deliver_due(&app)).await;
    }
}

async fn deliver_due(app: &Arc<App>) -> Result<()> {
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
async fn deliver(app: Arc<App>, delivery: Row) -> Result<()> {
    let (id, tries) = (delivery.text(0).to_owned(), delivery.int(3));
    let problem = send(&app, &id, delivery.text(1), delivery.text(2)).await.err();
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

async fn send(app: &App, id: &str, project: &str, body: &str) -> Result<(), String> {
    let Some(hook) = app.config.projects.get(project).and_then(|project| project.webhook.as_ref()) else {
        return Ok(());
    };
    let (key, time) = (hmac::Key::new(hmac::HMAC_SHA256, hook.secret.value.as_bytes()), now() / 1000);
    let signature = hex::encode(hmac::sign(&key, format!("{time}.{body}").as_bytes()));
    let request = http::Request::post(&hook.url.value)
        .header("content-type", "application/json")
        .header("stockade-delivery", id)
        .header("stockade-signature", format!("t={time},v1={signature}"));
    let status = (app.fetch)(request.body(body.to_owned().into()).map_err(|cause| cause.to_string())?).await?.status();
    if status.is_success() { Ok(()) } else { Err(format!("the receiver answered {status}")) }
}
