//! What a person does with stored proposals, outside any session: find, decide, carry out, transfer and audit them.

pub mod audit;
pub mod decide;
pub mod execute;
mod stores;
pub mod transfer;

pub use self::stores::Stores;
