//! The server's own log and metrics. Anyone may read the metrics, so they name no project and no caller.

use std::io::Write;
use std::time::SystemTime;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use serde_json::Value;

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    pub registry: Registry,
    pub requests: Family<Labels<3>, Counter>,
    pub seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    pub records: Counter,
    pub waiting: Gauge,
    pub live_sessions: Gauge,
    pub webhooks: Family<Labels<1>, Counter>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut all = Self {
            registry: Registry::with_prefix("stockade"),
            requests: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 8))),
            records: Counter::default(),
            waiting: Gauge::default(),
            live_sessions: Gauge::default(),
            webhooks: Family::default(),
        };
        all.registry.register("requests", "Requests answered", all.requests.clone());
        all.registry.register("request_seconds", "The time to an answer", all.seconds.clone());
        all.registry.register("records", "Records stored", all.records.clone());
        all.registry.register("waiting", "Requests that wait for a proposal to change", all.waiting.clone());
        all.registry.register(
            "live_sessions",
            "Sessions whose heartbeat this replica holds",
            all.live_sessions.clone(),
        );
        all.registry.register("webhooks", "Attempts to deliver a webhook", all.webhooks.clone());
        all
    }
}

/// One JSON object a line, on standard error.
pub fn log(event: &str, mut fields: Value) {
    fields["time"] = humantime::format_rfc3339_millis(SystemTime::now()).to_string().into();
    fields["event"] = event.into();
    let _ = std::io::stderr().write_all(format!("{fields}\n").as_bytes());
}
