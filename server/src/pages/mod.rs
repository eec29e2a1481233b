//! The pages that people see. `maud` escapes every value, and `plain` spells out what could hide or reorder text.

mod filters;
pub mod inbox;
pub mod layout;
pub mod login;
pub mod orders;
pub mod proposal;
pub mod report;
pub mod sessions;
pub mod timeline;
