//! What the gate learns during a session: what the session made itself, and may therefore change more freely.

use std::collections::HashMap;
use std::sync::Mutex;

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
    /// By the server and the database.
    pub keys: Mutex<HashMap<(String, u32), WrittenKeys>>,
    /// The keys with which the session's own queries can be cancelled.
    pub cancel_keys: Mutex<Vec<Vec<u8>>>,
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
