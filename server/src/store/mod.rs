//! All that is read from the database or written to it. A function that takes a caller shows it only what it may see.

mod deliveries;
pub mod ingest;
pub mod keys;
pub mod news;
pub mod proposals;
pub mod sessions;
pub mod transitions;

use ledger::wire::Page;

/// `items` holds one more than `limit` if there is a next page.
fn paged<T>(mut items: Vec<T>, limit: usize, cursor: impl Fn(&T) -> String) -> Page<T> {
    let has_more = items.len() > limit;
    items.truncate(limit);
    Page { next: items.last().filter(|_| has_more).map(cursor), items }
}
