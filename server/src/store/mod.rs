//! The queries for proposals, logs and keys. A function that takes a caller shows it only what it may see.
//! Logins have theirs in `access::logins`, and the sending of webhooks in `webhook`.

pub mod change_feed;
pub mod counting;
mod deliveries;
pub mod feed;
pub mod heartbeats;
pub mod ingest;
pub mod keys;
pub mod near_misses;
pub mod orders;
pub mod proposals;
pub mod report;
pub mod retention;
mod search;
pub mod sessions;
#[cfg(test)]
mod tests;
pub mod transitions;

use ledger::wire::Page;

/// The columns of counts, as `Counts::values` orders them.
const COUNTS: [&str; 8] = ["sessions", "actions", "refused", "asked", "audited", "requests", "upload_bytes", "tokens"];

/// `items` holds one more than `limit` if there is a next page.
fn paged<T>(mut items: Vec<T>, limit: usize, cursor: impl Fn(&T) -> String) -> Page<T> {
    let has_more = items.len() > limit;
    items.truncate(limit);
    Page { next: items.last().filter(|_| has_more).map(cursor), items, total: None }
}
