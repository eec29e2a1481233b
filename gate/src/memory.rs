//! What the gate learns during a session: what the session made itself, and may therefore change more freely.

use std::collections::HashMap;
use std::sync::Mutex;

use net::lock;
use policy::sql;

const MAX_REMEMBERED: usize = 100_000;

#[derive(Default)]
pub struct SessionMemory {
    /// The version of each resource.
    made: Mutex<HashMap<String, String>>,
    /// By the database and its user.
    tables: Mutex<HashMap<(String, String), sql::Tables>>,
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

    pub fn tables(&self, database: &str, user: &str, options: String) -> sql::Tables {
        lock(&self.tables).entry((database.into(), user.into())).or_default().for_connection(options)
    }
}

impl policy::Memory for SessionMemory {
    fn made(&self, resource: &str) -> Option<String> {
        lock(&self.made).get(resource).cloned()
    }
}
