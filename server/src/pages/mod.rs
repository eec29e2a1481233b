//! The pages that people see. `maud` escapes every value, and `plain` spells out what could hide or reorder text.

pub mod inbox;
pub mod layout;
pub mod login;
pub mod proposal;
pub mod sessions;
