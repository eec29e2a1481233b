//! What a user can do with sessions' changes: select them, read or undo them, apply or discard a stage, and prune.

pub mod apply;
pub mod open;
pub mod prune;
mod renamed;
pub mod selection;
pub mod undo;

use std::io;

/// Puts a question to the user before work is destroyed. It returns whether to go on.
pub type Confirm<'a> = &'a dyn Fn(&str) -> io::Result<bool>;
