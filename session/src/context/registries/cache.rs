//! An answer kept in the state folder: a profile whose first line says which files it was learned from.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::PackageTool;
use crate::context::host_environment::HostEnvironment;

const HEADER: &str = "# learned from ";
/// It goes up when a tool's answer has gained something, so that each tool is asked again.
const REVISION: u32 = 2;

/// These move the settings of every tool.
const SHARED_VARIABLES: &[&str] = &["HOME", "XDG_CONFIG_"];

/// Each file, with a text that changes whenever the file does.
pub type Stamps = BTreeMap<PathBuf, String>;

pub fn stamp(path: &Path) -> String {
    let describe = |file: fs::Metadata| format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    path.metadata().map_or_else(|_| "absent".to_owned(), describe)
}

pub struct RegistryCache {
    folder: PathBuf,
    file: PathBuf,
}

impl RegistryCache {
    /// One for each program and set of variables, so that two shells do not undo each other's.
    pub fn of(tool: &PackageTool, program: &Path, host_environment: &HostEnvironment<'_>) -> Self {
        let steers = |name: &str| tool.variables.iter().chain(SHARED_VARIABLES).any(|start| name.starts_with(start));
        let identity = format!("{:?}", (REVISION, program, host_environment.variables(steers)));
        let folder = host_environment.0.state.root.join("registries");
        Self {
            file: folder.join(format!("{}-{}.toml", tool.name(), &ledger::digest(identity.as_bytes())[..24])),
            folder,
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn read(&self) -> Option<String> {
        let text = fs::read_to_string(&self.file).ok()?;
        let (header, profile) = text.strip_prefix(HEADER)?.split_once('\n')?;
        let stamps: Stamps = serde_json::from_str(header).ok()?;
        stamps.iter().all(|(path, known)| stamp(path) == *known).then(|| profile.to_owned())
    }

    pub fn write(&self, stamps: &Stamps, profile: &str) -> anyhow::Result<()> {
        serde_json::to_string(stamps)
            .map_err(Into::into)
            .and_then(|header| ledger::replace_private(&self.file, format!("{HEADER}{header}\n{profile}").as_bytes()))
            .map_err(|cause| {
                anyhow::anyhow!(
                    "cannot write {}: {cause}\nSet STOCKADE_HOME to a folder that you can write.",
                    self.file.display()
                )
            })
    }
}
