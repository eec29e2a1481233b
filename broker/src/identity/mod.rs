//! Identity tokens: the signed statements of whose session this is, which providers exchange for credentials.

mod claims;
mod issuer;
mod source;

pub use self::issuer::{Issuer, IssuerError};
pub use self::source::{Identity, IdentityError, Keyring};
