//! The Docker Engine API, as allow-lists: its `endpoints`, the `fields` of their bodies, and a `dockerfile`.
//!
//! Nothing that a client sends reaches the engine as it was written. What is not listed here is refused.

pub mod dockerfile;
mod endpoints;
mod fields;
mod reference;

pub use self::endpoints::{Endpoint, Handler, Handling};
pub use self::fields::{CONTAINER, EXEC, Field, FieldError, FieldRule, NETWORK, Shape, VOLUME, rebuild};
pub use self::reference::{ImagePatterns, ImageReference};
