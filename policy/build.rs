//! Packs each table of classes. A section is deflated by itself, so a session unpacks only the services that it calls.

use std::error::Error;
use std::io::Write;
use std::path::PathBuf;
use std::{env, fs};

use flate2::Compression;
use flate2::write::DeflateEncoder;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=tables");
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    for table in ["aws", "github", "google", "redis"] {
        let mut packed = Vec::new();
        for section in fs::read_to_string(format!("tables/{table}.txt"))?.split("\n[").skip(1) {
            let (name, rows) = section.split_once(']').ok_or("a section's name has no end")?;
            let mut deflater = DeflateEncoder::new(Vec::new(), Compression::best());
            deflater.write_all(rows.trim().as_bytes())?;
            // Each part follows its length.
            for part in [name.as_bytes(), &deflater.finish()?] {
                packed.extend(u32::try_from(part.len())?.to_le_bytes());
                packed.extend(part);
            }
        }
        fs::write(folder.join(table), packed)?;
    }
    Ok(())
}
