//! What makes a line the next one of a log. `stockade verify` and a team's server both ask this.

use crate::{End, Event, Record, Start, digest, is_signature};

#[derive(Clone)]
pub struct Chain {
    pub records: u64,
    /// The digest of the last of them.
    pub head: String,
    pub has_ended: bool,
}

impl Default for Chain {
    fn default() -> Self {
        Self { records: 0, head: digest(b""), has_ended: false }
    }
}

impl Chain {
    /// `line` has no line feed. An end must match its own key: whose key that is, the caller checks.
    pub fn add(&mut self, session: &str, line: &[u8]) -> Result<Record, &'static str> {
        if self.has_ended {
            return Err("it follows the signed end");
        }
        let record: Record = serde_json::from_slice(line).map_err(|_| "it is not a record")?;
        match &record.event {
            _ if record.seq != self.records => Err("a record was removed, added or moved here"),
            _ if record.prev != self.head => Err("this record or the one before it was changed"),
            _ if record.session != session => Err("it belongs to another session"),
            Event::Start(start) if start.version > Start::VERSION => Err("it needs a newer Stockade"),
            event if matches!(event, Event::Start(_)) != (self.records == 0) => Err("a log has one start, at its top"),
            Event::End(end) if !is_signed(line, end) => Err("the signature does not match"),
            event => {
                *self =
                    Self { records: self.records + 1, head: digest(line), has_ended: matches!(event, Event::End(_)) };
                Ok(record)
            }
        }
    }
}

fn is_signed(line: &[u8], End { key, signature, .. }: &End) -> bool {
    is_signature(key, String::from_utf8_lossy(line).replacen(signature, "", 1).as_bytes(), signature)
}
