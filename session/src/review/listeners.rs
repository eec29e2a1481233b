//! Tells the clients of `exec` that a call is held. The question is on another terminal or on none, so their commands
//! would otherwise seem to hang.

use std::collections::HashMap;
use std::io;
use std::sync::Mutex;

use net::lock;
use runtime::Notes;

#[derive(Default)]
pub struct HoldListeners(Mutex<HashMap<u64, Notes>>);

/// It hears of each hold until it is dropped.
pub struct HoldListener<'a> {
    all: &'a HoldListeners,
    command: u64,
    pub notes: Notes,
}

impl HoldListeners {
    pub fn add(&self, command: u64) -> io::Result<HoldListener<'_>> {
        let notes = Notes::new()?;
        lock(&self.0).insert(command, notes.clone());
        Ok(HoldListener { all: self, command, notes })
    }

    pub fn tell(&self, text: &str) {
        for notes in lock(&self.0).values() {
            notes.post(text);
        }
    }
}

impl Drop for HoldListener<'_> {
    fn drop(&mut self) {
        lock(&self.all.0).remove(&self.command);
    }
}
