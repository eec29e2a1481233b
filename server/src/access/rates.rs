//! How many requests each caller, or each stranger's address, has made in this second.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use http::StatusCode;

use crate::fault::{Fault, Result};

#[derive(Default)]
pub struct Rates(Mutex<Option<(Instant, HashMap<String, u32>)>>);

impl Rates {
    pub fn count(&self, who: &str, most: u32) -> Result<()> {
        let mut second = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        second.take_if(|(start, _)| start.elapsed().as_secs() > 0);
        let count = second.get_or_insert_with(|| (Instant::now(), HashMap::new())).1.entry(who.to_owned()).or_default();
        *count += 1;
        let advice = || format!("this is past the limit of {most} requests a second\nWait a second, and try again.");
        if *count <= most { Ok(()) } else { Err(Fault::new(StatusCode::TOO_MANY_REQUESTS, advice())) }
    }
}
