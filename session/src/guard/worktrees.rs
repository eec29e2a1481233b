//! A worktree beside the workspace would land in the private home or in `/tmp`, where the user never sees it.

use std::path::Path;

use policy::{Command, LocalCall, WatchFinding};
use runtime::{CallingProcess, Exec, host_path};

use super::Guard;
use crate::output::command_line;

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
        if self.writes_through(path) || is_a_tools || !(is_beside || in_home.is_some()) {
            return local;
        }
        let (name, folder) =
            (path.file_name().unwrap_or_default().to_string_lossy(), command_line(&[path.to_string_lossy().into()]));
        let remedy = format!(
            "Make it within the workspace, as in `git worktree add .worktrees/{name}`. Or the user makes the folder, and runs \
             `stockade allow --write {folder}`."
        );
        local.found(WatchFinding::HiddenWorktree, remedy)
    }
}
