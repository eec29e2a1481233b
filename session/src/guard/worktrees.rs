//! A worktree beside the workspace would land in the private home or in `/tmp`, where the user never sees it.

use std::path::{Path, PathBuf};

use policy::{Command, LocalCall, WatchFinding};
use runtime::{CallingProcess, Exec, host_path};
use workspace::Workspace;

use super::{Guard, lock};
use crate::output::command_line;

const MAX_WORKTREES_NOTED: usize = 1000;

impl Guard {
    /// One in a temporary folder, or in a tool's own folder of the home, is meant to be private.
    pub(super) fn check_worktree(
        &self,
        command: &Command,
        local: LocalCall,
        exec: &Exec,
        caller: &CallingProcess,
    ) -> LocalCall {
        let Some(named) = command.new_worktree() else { return local };
        let Ok(real) = caller.real_path(&exec.directory.join(named), true) else { return local };
        let (path, root) = (host_path(&real), &self.classes.scope.roots[0]);
        let in_home = path.strip_prefix(&self.home).ok();
        let is_a_tools = in_home.is_some_and(|name| name.as_os_str().as_encoded_bytes().starts_with(b"."));
        let is_beside = root.parent().is_some_and(|folder| path.starts_with(folder) && folder != Path::new("/tmp"));
        if self.writes_through(path) || is_a_tools {
            return local;
        }
        if !is_beside && in_home.is_none() {
            let mut temporary = lock(&self.temporary_worktrees);
            if temporary.len() < MAX_WORKTREES_NOTED {
                temporary.insert(real);
            }
            return local;
        }
        let (name, folder) =
            (path.file_name().unwrap_or_default().to_string_lossy(), command_line(&[path.to_string_lossy().into()]));
        let granting = if self.holds_covers_alone { "run" } else { "allow" };
        let remedy = format!(
            "Make it within the workspace, as in `git worktree add .worktrees/{name}`. Or the user makes the folder, and runs \
             `stockade {granting} --write {folder}`."
        );
        local.found(WatchFinding::HiddenWorktree, remedy)
    }

    /// The worktrees in temporary folders that git still lists. Their files have gone with the session.
    pub fn lost_worktrees(&self, workspace: &Workspace) -> Vec<PathBuf> {
        let temporary = lock(&self.temporary_worktrees);
        let listed = if temporary.is_empty() { Vec::new() } else { workspace.listed_work_trees() };
        listed.into_iter().filter(|folder| temporary.contains(folder)).collect()
    }
}
