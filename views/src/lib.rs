//! How proposals and records read: the same in a terminal and on a team's pages.
//! Internal to Stockade: no interface here is stable.

pub mod fold;
mod payload;
pub mod record;
pub mod report;
pub mod sheet;
mod text;

pub use text::{command_line, framed, is_unseen, plain, plain_lines};
