//! Identity tokens: the signed statements of whose session this is, which providers exchange for credentials.

mod actions;
mod claims;
mod issuer;
mod source;
mod token;

pub use self::issuer::{Issuer, IssuerError};
pub use self::source::Identity;
pub use self::token::IdentityToken;
