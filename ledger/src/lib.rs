//! The audit log: one hash-chained JSON Lines file for each session. And the proposals.
//! Internal to Stockade: no interface here is stable, though the format of the files is.

mod chain;
mod key;
mod private_file;
mod proposals;
mod record;
mod step;
mod store;
mod token_key;
mod verify;
pub mod wire;
mod witness;
mod writer;

use std::io;
use std::path::{Path, PathBuf};

pub use chain::Chain;
pub use key::{SigningKey, is_signature, random_hex};
pub use policy::{mask, mask_words, maskable_start, masked_start};
pub use private_file::{create_private, replace_private};
pub use proposals::{
    Delivery, Filter, Form, LocalStore, Observed, Origin, Payload, Placement, Proposal, ProposalMetadata,
    ProposalReader, Proposals, Proposed, Store, StoreError, StoredPayload, Watch, after, idempotency_key,
};
pub use record::{
    Claims, Decided, End, Event, Layers, Mint, Omitted, Outcome, Record, Reviewed, Revoke, Start, digest,
};
pub use step::{ProposalState, Ruling, Statement, Step};
pub use store::{Ledger, Session, State};
pub use token_key::TokenKey;
pub use verify::Verification;
pub use writer::Log;

#[derive(Debug, thiserror::Error)]
#[error("cannot {task} {}: {cause}\nCheck that the disk has room, and that this file and its folder are yours and whole.", path.display())]
pub struct Error {
    task: &'static str,
    path: PathBuf,
    cause: io::Error,
}

fn failed<E: Into<io::Error>>(task: &'static str, path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error { task, path: path.to_owned(), cause: cause.into() }
}
