//! Keeps each git config and the session's copy of it in step, so that a person and the session can both use git.
//!
//! What the session saves is carried back at once, if it is harmless. What anyone else changes, an undo included,
//! enters the copy before the session next runs git.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use runtime::{Copies, Treatment};
use workspace::{Effect, FileStamp, SharedJournal, git_config};

use crate::plan::{CopiedFile, Plan};

pub struct GitConfigs {
    copies: Arc<Copies>,
    workspace: PathBuf,
    all: Vec<GitConfig>,
}

struct GitConfig {
    path: PathBuf,
    /// The real one's allowed settings when it was last read, and its stamp if that would show a change.
    real: Vec<u8>,
    stamp: Option<FileStamp>,
    /// The copy when it was last carried back.
    carried: Vec<u8>,
}

impl GitConfigs {
    /// A staged session changes nothing on the host, and with no mounts there are no copies.
    pub fn new(copies: Arc<Copies>, plan: &Plan, workspace: &Path) -> Self {
        let is_config = |path: &PathBuf| plan.protection.copies.get(path) == Some(&CopiedFile::GitConfig);
        let overmounts = plan.walls.overmounts.iter().filter(|own| plan.walls.stage.is_none() && is_config(&own.at));
        let all = overmounts.filter_map(|own| match &own.treatment {
            Treatment::Copy(first) => {
                Some(GitConfig { path: own.at.clone(), real: first.clone(), stamp: None, carried: first.clone() })
            }
            _ => None,
        });
        Self { all: all.collect(), copies, workspace: workspace.to_owned() }
    }

    /// What the copy is to be compared with at the end.
    pub fn baseline(&self, path: &Path) -> Option<Vec<u8>> {
        self.all.iter().find(|config| config.path == path).map(|config| config.real.clone())
    }

    /// What fails here is tried again at the end, which reports it.
    pub fn catch_up(&mut self) {
        for config in &mut self.all {
            let _ = config.catch_up(&self.copies);
        }
    }

    /// Likewise.
    pub fn carry_back(&mut self, journal: &Arc<SharedJournal>) {
        self.catch_up();
        for config in &mut self.all {
            let Some(copy) = self.copies.content(&config.path).ok().filter(|copy| *copy != config.carried) else {
                continue;
            };
            let save = || journal.announce(|journal| journal.save(&config.path, Effect::Replace));
            if git_config::carry_back(&config.path, &self.workspace, (&config.real, &copy), save).is_ok() {
                config.carried = copy;
                let _ = config.catch_up(&self.copies);
            }
        }
    }
}

impl GitConfig {
    fn catch_up(&mut self, copies: &Copies) -> io::Result<()> {
        let stamp = FileStamp::of(&self.path.symlink_metadata()?);
        if self.stamp == Some(stamp) {
            return Ok(());
        }
        let now = git_config::first_content(&self.path).ok_or(io::ErrorKind::InvalidData)?;
        if now != self.real {
            copies.set_content(&self.path, git_config::catch_up(&copies.content(&self.path)?, &self.real, &now)?)?;
        }
        (self.real, self.stamp) = (now, stamp.is_reliable().then_some(stamp));
        Ok(())
    }
}
