//! Terraform's lock on its state. Taking and releasing one changes no data, and `plan` needs both. A lock that the
//! session does not hold is another client's, so removing that is a deletion like any other.

use super::Subject;
use crate::{Operation, PostAction};

pub fn is_lock_file(name: &str) -> bool {
    name.ends_with(".tflock")
}

pub fn is_held(subject: &Subject<'_>, name: &str) -> bool {
    subject.memory.made(&key(name)).is_some()
}

/// The server must carry out `write` only if there is no such lock yet.
pub fn taking(write: Operation, name: &str) -> Operation {
    Operation { post_action: Some(PostAction::Locks(key(name))), ..write.reversible() }
}

pub fn releasing(write: Operation, name: &str) -> Operation {
    Operation { post_action: Some(PostAction::Unlocks(key(name))), ..write.reversible() }
}

fn key(name: &str) -> String {
    format!("lock {name}")
}
