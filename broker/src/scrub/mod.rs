//! Keeps a credential out of its host's replies. Each form of it is overwritten with as many asterisks,
//! so that lengths and framing stay true.
//!
//! `forms` says how a secret can be spelled, `search` finds those, `stream` does so across pieces, and `reply` applies
//! that to HTTP. The fuzz crate includes the first three by their paths, so they use nothing else of this crate.

mod decode;
mod fields;
mod forms;
mod reply;
mod search;
mod stream;
#[cfg(test)]
mod tests;

pub use self::decode::Decoder;
pub use self::forms::RESERVED;
pub use self::reply::{prepare_request, scrub_body, scrub_head};
pub use self::search::Scrubber;
pub use self::stream::Stream;
