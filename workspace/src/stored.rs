//! Files in Stockade's state folder: how they are written, and how their format carries its version.

use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Another session may read it at any moment.
pub fn save(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(bytes)?;
    draft.persist(path).map(drop).map_err(Into::into)
}

pub fn encode(version: u32, value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(&(version, value)).map_err(io::Error::other)
}

pub fn decode<T: DeserializeOwned>(version: u32, bytes: &[u8]) -> io::Result<T> {
    match postcard::take_from_bytes::<u32>(bytes).map_err(io::Error::other)? {
        (found, rest) if found == version => postcard::from_bytes(rest).map_err(io::Error::other),
        _ => Err(io::Error::other("it is from a newer Stockade")),
    }
}
