//! Keeps a credential out of a text. Each form of it is overwritten with as many asterisks, so that lengths and framing
//! stay true.
//!
//! `forms` says how a secret can be spelled, `search` finds those, and `stream` does so across pieces.

mod forms;
mod search;
mod stream;
#[cfg(test)]
mod tests;

pub use self::forms::RESERVED;
pub use self::search::{Scrubber, ScrubberError};
pub use self::stream::StreamScrubber;
