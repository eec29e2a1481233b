//! What a change of policy would do, before it ships: [`diff`], [`expectations`] and [`replay`].

pub mod diff;
mod draft;
mod examples;
pub mod expectations;
pub mod replay;

pub use self::draft::Draft;
