//! `stockade completions`, and `stockade manual`, which writes the man pages of a package.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context as _, Result};
use clap_complete::Shell;

pub fn completions(shell: Shell, mut commands: clap::Command) -> Result<()> {
    // The generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut commands, "stockade", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn pages(folder: &Path, commands: clap::Command) -> Result<()> {
    clap_mangen::generate_to(commands, folder).with_context(|| format!("cannot write in {}", folder.display()))
}
