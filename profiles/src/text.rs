//! Reads the small text files that users write.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_FILE: u64 = 1 << 20;

/// UTF-8, or whatever a byte-order mark announces.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(io::Error::other("it is larger than the limit of 1 MiB"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.replace("\r\n", "\n")),
        _ => Err(io::Error::other("it is not UTF-8 text; save it as UTF-8")),
    }
}
