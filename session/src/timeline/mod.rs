//! What a user can do with the changes of past sessions: select them, undo them, apply or discard a stage, and prune.

pub mod apply;
pub mod prune;
pub mod selection;
pub mod undo;

use std::io;

/// Puts a question to the user before work is destroyed. It returns whether to go on.
pub type Confirm<'a> = &'a dyn Fn(&str) -> io::Result<bool>;
