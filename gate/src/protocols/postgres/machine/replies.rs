//! Passes the server's replies on, and matches each with the message that it answers.

use std::io;

use bytes::BytesMut;

use super::wire::{self, broken};
use super::{Machine, Pending, StateChange};

pub const READ_ONLY_DEFAULT: &str = "default_transaction_read_only";

/// In these a byte of a longer character can look like a quote or a backslash.
const UNSAFE_ENCODINGS: &[&str] = &["SJIS", "SHIFT_JIS_2004", "BIG5", "GBK", "UHC", "GB18030", "JOHAB"];
/// The replies that bear on the state. Any other, such as a row, may be of any size and is not held whole.
const FOLLOWED: &[u8] = b"123CEGISTWZns";
const MAX_FOLLOWED: usize = 1 << 20;

/// The server reports each change to the settings that the gate relies on.
pub fn check_setting(mut body: &[u8], must_be_read_only: bool) -> io::Result<()> {
    let (name, value) =
        (String::from_utf8_lossy(wire::string(&mut body)?), String::from_utf8_lossy(wire::string(&mut body)?));
    let is_sound = match name.as_ref() {
        READ_ONLY_DEFAULT => !must_be_read_only || value == "on",
        "standard_conforming_strings" => value == "on",
        "client_encoding" => !UNSAFE_ENCODINGS.contains(&value.as_ref()),
        _ => true,
    };
    if is_sound {
        Ok(())
    } else {
        Err(broken(format!(
            "{name} is {value}, and the gate cannot hold to its rules so\nLeave that setting as it is."
        )))
    }
}

impl<G> Machine<G> {
    /// Takes as much of `input` as it can.
    pub fn receive(&mut self, input: &mut BytesMut, to_client: &mut Vec<u8>) -> io::Result<()> {
        loop {
            let part = input.split_to(input.len().min(self.passing));
            self.passing -= part.len();
            to_client.extend_from_slice(&part);
            let Some((tag, length)) = wire::header(input, usize::MAX)? else { return Ok(()) };
            if tag == b'E' && length > MAX_FOLLOWED {
                self.fail(String::new());
                self.passing = 5 + length;
            } else if !FOLLOWED.contains(&tag) {
                self.passing = 5 + length;
            } else if let Some(body) = wire::take(input, wire::length(length as u32 + 4, MAX_FOLLOWED)?) {
                to_client.extend(self.follow(tag, &body)?);
            } else {
                return Ok(());
            }
        }
    }

    /// Returns what the client gets for it.
    fn follow(&mut self, tag: u8, body: &[u8]) -> io::Result<Vec<u8>> {
        let whole = wire::message(tag, &[body]);
        if tag == b'S' {
            return check_setting(body, self.mode.is_read_only && !self.mode.is_pooled).map(|()| whole);
        }
        if tag == b'E' {
            let reworded = self.pending.front_mut().map_or(whole, |entry| entry.rewording.error(body));
            self.fail(wire::text_of_error(body));
            return Ok(reworded);
        }
        let unexpected = || broken("the server sent a reply that fits no message of the client's");
        let entry = self.pending.front_mut().ok_or_else(unexpected)?;
        let (asked, mut is_hidden) = (entry.tag, entry.is_own);
        if tag == b'C' {
            self.is_copying = false;
            is_hidden |= entry.rewording.guards.pop_front() == Some(true);
            self.follow_command(body);
        }
        match (asked, tag) {
            (b'P', b'1') | (b'B', b'2') | (b'C', b'3') | (b'D', b'T' | b'n') | (b'E', b'C' | b'I' | b's') => {
                self.complete()
            }
            (b'Q', b'T' | b'C' | b'I') => {}
            (b'Q' | b'E', b'G') if self.pending.front().is_some_and(|entry| entry.may_copy) => self.is_copying = true,
            (b'Q' | b'F' | b'S', b'Z') => {
                self.complete();
                self.end_batch(body != b"I");
            }
            _ => return Err(unexpected()),
        }
        Ok(if is_hidden { Vec::new() } else { whole })
    }

    /// `tag` is that of a CommandComplete.
    fn follow_command(&mut self, tag: &[u8]) {
        if let b"PREPARE\0" | b"DEALLOCATE\0" | b"DEALLOCATE ALL\0" | b"DISCARD ALL\0" = tag {
            let change = self.pending.front_mut().and_then(|entry| entry.changes_by_sql.pop_front());
            let fits =
                |change: &StateChange| matches!(change, StateChange::Statement(_, Some(_))) == (tag == b"PREPARE\0");
            // To forget a statement is always safe.
            self.apply(change.filter(fits).unwrap_or(StateChange::AllStatements));
        }
    }

    fn complete(&mut self) {
        if let Some(Pending { change, grant, .. }) = self.pending.pop_front() {
            self.batch.grants.extend(grant);
            if let Some(change) = change {
                self.apply(change);
            }
        }
    }

    fn apply(&mut self, change: StateChange) {
        match change {
            StateChange::Statement(name, Some(prepared)) => drop(self.statements.insert(name, prepared)),
            StateChange::Statement(name, None) => drop(self.statements.remove(&name)),
            StateChange::Portal(name, Some(portal)) => drop(self.portals.insert(name, portal)),
            StateChange::Portal(name, None) => drop(self.portals.remove(&name)),
            StateChange::AllStatements => self.statements.retain(|name, _| name.is_empty()),
        }
    }

    fn fail(&mut self, error: String) {
        (self.batch.error, self.is_copying) = (Some(error), false);
        let Some(failed) = self.pending.front().filter(|entry| !entry.ends_batch()) else { return };
        if failed.tag == b'P' && matches!(&failed.change, Some(StateChange::Statement(name, _)) if name.is_empty()) {
            self.statements.remove(&b""[..]);
        }
        // The server skips all up to the next Sync, even a Query.
        while let Some(skipped) = self.pending.pop_front_if(|entry| entry.tag != b'S') {
            self.batch.grants.extend(skipped.grant);
        }
        self.is_skipping |= self.pending.is_empty();
    }

    fn end_batch(&mut self, is_in_transaction: bool) {
        let mut batch = std::mem::take(&mut self.batch);
        self.tables.settle(batch.error.is_some(), is_in_transaction);
        if !is_in_transaction {
            self.portals.clear();
            self.transactions += 1;
            if self.mode.is_pooled {
                self.tables.leave_connection();
            }
        }
        if !batch.grants.is_empty() {
            batch.is_in_transaction = is_in_transaction;
            self.finished.push(batch);
        }
    }
}
