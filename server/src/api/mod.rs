//! The routes that programs call. Each handler only turns a request into a call to `store`, and its result into JSON.

pub mod authzen;
pub mod fleet;
pub mod issuer;
pub mod login;
pub mod projects;
pub mod proposals;
pub mod status;

use crate::error::{BadRequest, Result};

fn parse<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T> {
    Ok(serde_json::from_slice(body).map_err(BadRequest::Body)?)
}
