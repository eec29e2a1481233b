//! The gate, the identity and the credentials: all that stands between a session and the network.
//! Internal to Stockade: no interface here is stable.
//!
//! One request: `gate::connection` reads the protocol, `gate::request` and `gate::operations` derive the call, `permit` decides
//! and records it, and `gate::forward` spends the permit through `credentials`, `upstream` and `scrub`.
//! One that a rule asks about goes by way of `gate::review`.

mod credentials;
mod decision_point;
mod flood;
mod gate;
mod identity;
mod mint;
mod notices;
mod permit;
mod platform;
mod rulebook;
mod scrub;
mod service;
mod stored_key;
mod team;
mod token_service;
mod trial;
mod upstream;

pub use credentials::Credentials;
pub use decision_point::DecisionPoint;
pub use gate::{
    Authority, Door, Hold, Inquiry, Office, ReviewSettings, RunGit, SessionGit, StoreBackend, Terms, explain,
    java_key_store,
};
pub use identity::{Identity, Issuer, IssuerError, Keyring};
pub use mint::{AWS_FILE_VARIABLES, AWS_LOGIN_VARIABLES, Placeholders};
pub use notices::Notice;
pub use platform::IdentityToken;
pub use rulebook::PolicySet;
pub use service::{Broker, Settings, ShutdownReport};
pub use stored_key::Launcher;
pub use team::{Team, TeamError, Upload};
pub use token_service::HttpClient;
pub use trial::Trial;
pub use upstream::{Proxies, Trust, is_public};

const MAX_BUFFERED_BODY: usize = 16 << 20;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

fn crypto() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

/// Rustls asks for 4 KiB at a time, which would make a system call of each.
fn for_tls<S: tokio::io::AsyncRead>(stream: S) -> tokio::io::BufReader<S> {
    tokio::io::BufReader::with_capacity(64 << 10, stream)
}

/// An error with all its causes, outermost first.
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut causes: Vec<_> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    causes.dedup();
    causes.join(": ")
}

/// No state here is left half-changed by a panic.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
