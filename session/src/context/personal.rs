//! The user's own profile for one repository and all its worktrees: their logins, their `.env` and their signing. It lies
//! among their settings, so that the repository's `stockade.toml` stays fit to commit.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::Context;
use crate::state::folder_name;

impl Context {
    pub fn personal_profile(&self) -> PathBuf {
        let named = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let repository = self.workspace.main_work_tree();
        let name = folder_name(repository.file_name().unwrap_or_default().as_encoded_bytes(), &[repository]);
        named.unwrap_or_else(|| self.named_home.join(".config")).join("stockade/repositories").join(name + ".toml")
    }

    /// It needs no trust, and so it must lie where no session could have written it.
    pub(super) fn personal_profile_if_any(&self) -> Result<Option<String>> {
        let path = self.personal_profile();
        if path.symlink_metadata().is_err() {
            return Ok(None);
        }
        ensure!(
            !self.sandbox_could_write(&path),
            "a session could have written {}, since it lies in a workspace\nMove that folder out of it, or remove the file.",
            path.display()
        );
        Ok(Some(path.to_string_lossy().into_owned()))
    }
}
