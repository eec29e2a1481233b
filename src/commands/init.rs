//! `stockade init`.

use anyhow::Result;
use session::authoring::init::write_first_profile;
use session::context::Context;
use session::output::{plain, print};

pub fn run() -> Result<()> {
    let (path, names) = write_first_profile(&Context::current()?)?;
    let found = if names.is_empty() {
        "no toolchain was recognised".into()
    } else {
        format!("it extends {}", names.join(", "))
    };
    Ok(print(format!(
        "Wrote {}: {found}.\nNext, run `stockade trust`, and then for example `stockade run -p claude-code -- claude`.",
        plain(&path.to_string_lossy())
    ))?)
}
