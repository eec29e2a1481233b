//! What Stockade records: the audit log, which is one hash-chained JSON Lines file for each session, and the proposals.
//!
//! `record` defines a log's lines, `writer` appends them, `logs` finds and reads them, and `verify` checks them.
//! `proposals` has the calls that wait for review. `wire` has what is exchanged with a team's server, and
//! `otlp` what a collector gets.
//!
//! Internal to Stockade: no interface here is stable, though the format of the files is.

mod key;
mod log_head;
mod logs;
pub mod otlp;
mod private_file;
mod proposals;
mod record;
mod step;
mod time;
mod token_key;
mod verify;
pub mod wire;
mod writer;

use std::io;
use std::path::{Path, PathBuf};

pub use key::{AWS_LC_SEEDS_QUICKLY, SigningKey, fill_randomly, is_signature, random_hex};
pub use logs::{Ledger, LogState, SessionLog};
pub use policy::{mask, mask_words, maskable_start, masked_first_words, masked_start};
pub use private_file::{create_private, replace_private};
pub use proposals::{
    Altered, Delivery, Filter, Form, LocalStore, Observed, Origin, Payload, PayloadError, Placement, Proposal,
    ProposalMetadata, ProposalReader, ProposalWatch, Proposals, Proposed, Store, StoreError, StoredPayload,
    TransitionError, machine,
};
pub use record::{
    Caller, Claims, Control, Decided, End, Event, GrantChange, GrantDirection, Layers, Mint, Omitted, Outcome, Record,
    Reviewed, Revoke, Start, digest,
};
pub use step::{ProposalState, Ruling, Statement, Step};
pub use time::{after, unix_millis};
pub use token_key::TokenKey;
pub use verify::{Chain, ChainError, Verification};
pub use writer::{Log, LogPosition};

#[derive(Debug, thiserror::Error)]
#[error("cannot {task} {}: {cause}\n{}", path.display(), advice(cause))]
pub struct Error {
    task: &'static str,
    path: PathBuf,
    cause: io::Error,
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::IsADirectory => "Check that path.",
        _ => "Check that the disk has room, that you own this file and its folder, and that the file is not damaged.",
    }
}

fn failed<E: Into<io::Error>>(task: &'static str, path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error { task, path: path.to_owned(), cause: cause.into() }
}
