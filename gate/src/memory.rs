//! What the gate learns during a session: what the session made itself, and may therefore change more freely.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use net::lock;
use policy::{mysql, sql};

pub const MAX_REMEMBERED: usize = 100_000;

/// Whether each key of Redis was absent when the session first wrote it.
type WrittenKeys = HashMap<Vec<u8>, bool>;

#[derive(Default)]
pub struct SessionMemory {
    /// The version of each resource.
    made: Mutex<HashMap<String, String>>,
    /// By the database and its user.
    tables: Mutex<HashMap<(String, String), sql::Tables>>,
    /// By the server.
    pub mysql: Mutex<HashMap<String, mysql::OwnTables>>,
    pub mysql_turns: Turns,
    /// By the server and the database.
    pub keys: Mutex<HashMap<(String, u32), WrittenKeys>>,
    /// The keys with which the session's own queries can be cancelled.
    pub cancel_keys: Mutex<Vec<Vec<u8>>>,
}

/// Keeps the renaming of a table from the time between the verdict on a deletion and its end. Neither waits for the
/// other, since the server's own locks could then make a circle.
#[derive(Default)]
pub struct Turns(Mutex<[Arc<()>; 2]>);

impl Turns {
    /// `None` while the other kind is under way. The turn lasts until it is dropped.
    pub fn enter(&self, deletes: bool, renames: bool) -> Option<[Option<Arc<()>>; 2]> {
        let [deletions, renamings] = &*lock(&self.0);
        let is_barred = (deletes && Arc::strong_count(renamings) > 1) || (renames && Arc::strong_count(deletions) > 1);
        (!is_barred).then(|| [deletes.then(|| Arc::clone(deletions)), renames.then(|| Arc::clone(renamings))])
    }
}

impl SessionMemory {
    pub fn record_made(&self, resource: &str, version: String) {
        let mut made = lock(&self.made);
        if made.len() < MAX_REMEMBERED {
            made.insert(resource.to_owned(), version);
        }
    }

    pub fn forget(&self, resource: &str) {
        lock(&self.made).remove(resource);
    }

    pub fn tables(&self, database: &str, user: &str, options: String) -> sql::Tables {
        lock(&self.tables).entry((database.into(), user.into())).or_default().for_connection(options)
    }
}

impl policy::Memory for SessionMemory {
    fn made(&self, resource: &str) -> Option<String> {
        lock(&self.made).get(resource).cloned()
    }
}
