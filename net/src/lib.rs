//! What the gate and the broker both need to talk to a server: TLS, an HTTP client and the scrubber.
//! Nothing here opens a file or a socket. Internal to Stockade: no interface here is stable.

mod client;
mod current;
mod error;
mod pinned;
pub mod scrub;
mod time_limit;
mod tls;

use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use tokio::io::{AsyncRead, AsyncWrite};

pub use client::{HttpStream, Relayed, destination, http_client};
pub use current::Current;
pub use error::{DialError, describe, with_dial_timeout};
pub use profiles::BoxError;
pub use time_limit::{TimedOut, timeout};
pub use tls::{SecureStream, TlsClient, TrustRoots, buffered_for_tls, crypto_provider};

pub type Body = UnsyncBoxBody<Bytes, BoxError>;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(BoxError::from).boxed_unsync()
}

/// For state that a panic cannot leave half-changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
