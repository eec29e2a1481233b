//! The routes that programs call. Each handler only turns a request into a call to `store`, and its result into JSON.

pub mod authzen;
pub mod issuer;
pub mod login;
pub mod projects;
pub mod proposals;
pub mod status;

use crate::fault::{Fault, Result};

fn parse<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T> {
    let advice = "/api/v1/openapi.json describes it.";
    serde_json::from_slice(body).map_err(|cause| {
        Fault::invalid(format!("the body is not what this route takes: {:.300}\n{advice}", cause.to_string()))
    })
}
