//! The key that signs the end of each log. It is made on first use.

use std::path::Path;
use std::{fs, io};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use serde::{Deserialize, Serialize};

use crate::{Error, create_private, failed};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    ed25519_seed: String,
}

pub struct SigningKey(Ed25519KeyPair);

impl SigningKey {
    pub fn load(path: &Path) -> Result<Self, Error> {
        let read = || {
            let stored: Stored = serde_json::from_slice(&fs::read(path)?)?;
            if stored.version != VERSION {
                return Err(io::Error::other("it is from a newer Stockade"));
            }
            let seed = hex::decode(stored.ed25519_seed).map_err(io::Error::other)?;
            Ed25519KeyPair::from_seed_unchecked(&seed).map(Self).map_err(io::Error::other)
        };
        read().map_err(failed("read the log's signing key", path))
    }

    pub fn load_or_create(path: &Path) -> Result<Self, Error> {
        let create = || {
            let mut seed = [0; 32];
            aws_lc_rs::rand::fill(&mut seed).map_err(io::Error::other)?;
            match create_private(
                path,
                &serde_json::to_vec(&Stored { version: VERSION, ed25519_seed: hex::encode(seed) })?,
            ) {
                // Another session was first.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
                result => result,
            }
        };
        if !path.exists() {
            create().map_err(failed("create the log's signing key", path))?;
        }
        Self::load(path)
    }

    pub fn public(&self) -> String {
        hex::encode(self.0.public_key())
    }

    pub fn sign(&self, line: &[u8]) -> String {
        hex::encode(self.0.sign(line))
    }
}
