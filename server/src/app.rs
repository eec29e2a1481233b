//! What every request shares.

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use ledger::SigningKey;
use serde_json::Value;
use tokio::sync::watch;

use crate::Config;
use crate::access::{Issuers, Rates};
use crate::db::{Database, Transaction};
use crate::fault::Result;
use crate::observe::Metrics;
use crate::store::news::News;

/// Makes one call to another server, within bounds of time and size.
pub type Fetch =
    Box<dyn Fn(Request<Bytes>) -> Pin<Box<dyn Future<Output = Result<Response<Bytes>, String>> + Send>> + Send + Sync>;

pub type Shared = axum::extract::State<Arc<App>>;

/// `edge` has put it there, for each route that is not open.
pub type Known = axum::Extension<Arc<crate::access::Caller>>;

pub struct App {
    pub config: Config,
    /// With no slash at the end.
    pub url: String,
    pub db: Arc<Database>,
    pub decision_key: SigningKey,
    pub fetch: Fetch,
    pub issuers: Issuers,
    pub rates: Rates,
    pub news: News,
    pub metrics: Metrics,
    pub is_stopping: watch::Sender<bool>,
}

impl App {
    pub async fn stops(&self) {
        let _ = self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
    }

    /// `work` gets this too, on a thread that may block.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Transaction, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let app = Arc::clone(self);
        self.db.read(move |db| work(db, &app)).await
    }

    pub async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Transaction, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let app = Arc::clone(self);
        self.db.write(move |db| work(db, &app)).await
    }

    pub async fn fetch_json(&self, request: http::request::Builder, body: String) -> Result<Value, String> {
        let request = request.header("accept", "application/json").header("user-agent", "stockade");
        let request = request.body(body.into()).map_err(|cause| cause.to_string())?;
        let (url, reply) = (request.uri().to_string(), (self.fetch)(request).await?);
        let json: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        match reply.status() {
            status if status.is_success() && json.is_object() => Ok(json),
            status => Err(format!("{url} answered {status}, with the error {:.200}", json["error"].to_string())),
        }
    }
}
