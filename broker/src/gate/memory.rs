//! What the gate remembers: for the session, what it made, and for good, the registered definitions of tools.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Mutex;

use policy::{Operation, PostAction, sql};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::lock;

const VERSION: u32 = 1;
const MAX_REMEMBERED: usize = 100_000;
const MAX_TOOLS: usize = 16_384;

pub struct Memory {
    pub state: PathBuf,
    made: Mutex<HashMap<String, String>>,
    /// By the database and its user.
    tables: Mutex<HashMap<(String, String), sql::Tables>>,
    /// The keys with which the session's own queries can be cancelled.
    pub(super) cancel_keys: Mutex<Vec<Vec<u8>>>,
}

/// One server's file.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Register {
    version: u32,
    tools: BTreeMap<String, Value>,
}

impl Memory {
    pub fn new(state: PathBuf) -> Self {
        Self { state, made: Mutex::default(), tables: Mutex::default(), cancel_keys: Mutex::default() }
    }

    pub(super) fn note_made(&self, resource: &str, version: String) {
        let mut made = lock(&self.made);
        if made.len() < MAX_REMEMBERED {
            made.insert(resource.to_owned(), version);
        }
    }

    pub(super) fn tables(&self, database: &str, user: &str, options: String) -> sql::Tables {
        lock(&self.tables).entry((database.into(), user.into())).or_default().for_connection(options)
    }

    pub fn approve_definitions(&self, operations: &[Operation]) -> Result<(), String> {
        operations.iter().try_for_each(|operation| match &operation.post_action {
            Some(PostAction::Defines { server, definition }) => self
                .edit(server, |tools| {
                    tools.extend(definition["name"].as_str().map(|name| (name.into(), definition.clone())))
                })
                .map(drop),
            _ => Ok(()),
        })
    }

    fn edit(
        &self,
        server: &str,
        change: impl FnOnce(&mut BTreeMap<String, Value>),
    ) -> Result<BTreeMap<String, Value>, String> {
        let folder = self.state.join("tools");
        let path = folder.join(ledger::digest(server.as_bytes())).with_extension("json");
        let edit = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            // Other sessions may use the same server.
            let turn = File::open(&folder)?;
            turn.lock()?;
            let before = match fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    Register { version: VERSION, tools: BTreeMap::new() }
                }
                bytes => serde_json::from_slice(&bytes?)?,
            };
            let mut after = Some(before.clone())
                .filter(|known| known.version == VERSION)
                .ok_or_else(|| io::Error::other("it is from a newer Stockade"))?;
            change(&mut after.tools);
            if after.tools.len() > MAX_TOOLS {
                return Err(io::Error::other(format!("it would hold over {MAX_TOOLS} tools")));
            }
            if after != before {
                ledger::replace_private(&path, &serde_json::to_vec(&after)?)?;
            }
            Ok(after.tools)
        };
        edit().map_err(|cause| {
            format!(
                "the server's tools cannot be registered in {}: {cause}; have the user mend or remove that file",
                path.display()
            )
        })
    }
}

impl policy::Memory for Memory {
    fn made(&self, resource: &str) -> Option<String> {
        lock(&self.made).get(resource).cloned()
    }
}

impl Memory {
    pub fn register(&self, server: &str, tools: &[Value]) -> Result<BTreeMap<String, Value>, String> {
        self.edit(server, |known| {
            for (name, tool) in tools.iter().filter_map(|tool| Some((tool["name"].as_str()?, tool))) {
                known.entry(name.into()).or_insert_with(|| tool.clone());
            }
        })
    }
}
