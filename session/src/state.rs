//! Where Stockade keeps what it knows. No sandbox sees any of it, but for its own private home.

use std::fs::DirBuilder;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Result, anyhow, ensure};
use ledger::Ledger;
use profiles::Origin;

pub struct StateFolder {
    /// Real, and perhaps not made yet.
    pub root: PathBuf,
    /// The links on the way to it.
    pub links: Vec<PathBuf>,
}

impl StateFolder {
    pub fn locate(home: &Path) -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let root = match (variable("STOCKADE_HOME"), variable("XDG_STATE_HOME").filter(|path| path.is_absolute())) {
            (Some(own), _) => std::path::absolute(own)?,
            (None, Some(shared)) => shared.join("stockade"),
            (None, None) => home.join(".local/state/stockade"),
        };
        let resolved = workspace::resolve(&root).map_err(|cause| unusable(&root, &cause))?;
        Ok(Self { root: resolved.real, links: resolved.links })
    }

    pub fn ledger(&self) -> Ledger {
        Ledger::within(&self.root)
    }

    pub fn identity(&self) -> PathBuf {
        self.root.join("identity.json")
    }

    /// What is remembered about one workspace.
    pub fn of_workspace(&self, workspace: &Path) -> PathBuf {
        self.root
            .join("workspaces")
            .join(folder_name(workspace.file_name().unwrap_or_default().as_bytes(), &[workspace]))
    }

    /// One for each set of profiles, so that a file planted under one never runs under another. A set that a session
    /// grew into keeps the home of that session.
    pub fn private_home(&self, workspace: &Path, profiles: &[Origin]) -> PathBuf {
        let own = self.own_home(workspace, profiles);
        own.read_link().map_or_else(|_| own.clone(), |kept| own.with_file_name(kept))
    }

    /// Has sessions with the `later` profiles use the home of the `earlier` ones, unless they have a home already.
    pub fn keep_private_home(&self, workspace: &Path, earlier: &[Origin], later: &[Origin]) -> io::Result<bool> {
        let kept = self.private_home(workspace, earlier);
        if self.private_home(workspace, later) == kept {
            return Ok(true);
        }
        match symlink(kept.file_name().unwrap_or_default(), self.own_home(workspace, later)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            linked => linked.map(|()| true),
        }
    }

    fn own_home(&self, workspace: &Path, profiles: &[Origin]) -> PathBuf {
        let mut profiles: Vec<&Origin> = profiles.iter().collect();
        // The homes of `claude-code` are older than this part of it.
        if profiles.contains(&&Origin::BuiltIn("claude-code")) {
            profiles.retain(|origin| **origin != Origin::BuiltIn("claude-settings"));
        }
        profiles.sort();
        let names: Vec<PathBuf> = (profiles.iter())
            .map(|origin| match origin {
                Origin::BuiltIn(name) => PathBuf::from(name),
                Origin::Team(_) => origin.name().into(),
                Origin::File(path) => path.canonicalize().unwrap_or_else(|_| path.clone()),
            })
            .collect();
        let label = profiles.last().map(|origin| origin.name()).unwrap_or_default();
        self.of_workspace(workspace).join("homes").join(folder_name(label.as_bytes(), &names))
    }

    /// Makes a folder beneath the root, for this user alone.
    pub fn create(&self, folder: &Path) -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|cause| unusable(folder, &cause))?;
        let owner = self.root.metadata().map_err(|cause| unusable(&self.root, &cause))?.uid();
        let advice = "Run Stockade as that user, or set STOCKADE_HOME to a folder of your own.";
        ensure!(owner == nix::unistd::geteuid().as_raw(), "{} belongs to user {owner}\n{advice}", self.root.display());
        Ok(())
    }
}

/// A label for people, and a digest of what the folder really stands for.
pub fn folder_name(label: &[u8], identity: &[impl AsRef<Path>]) -> String {
    let label: String = label
        .iter()
        .filter(|byte| byte.is_ascii_alphanumeric() || **byte == b'-')
        .take(32)
        .map(|&byte| char::from(byte))
        .collect();
    let parts: Vec<&[u8]> = identity.iter().map(|path| path.as_ref().as_os_str().as_bytes()).collect();
    format!("{label}-{}", &ledger::digest(&parts.join(&0))[..24])
}

fn unusable(path: &Path, cause: &io::Error) -> anyhow::Error {
    anyhow!("cannot keep state in {}: {cause}\nSet STOCKADE_HOME to a folder that you can write.", path.display())
}
