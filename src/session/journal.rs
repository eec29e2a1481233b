//! Begins a session's journal, or its overlay.

use anyhow::{Result, bail, ensure};
use profiles::Loaded;
use runtime::{Stage, Treatment};
use workspace::{Header, Journal, Role};

use crate::changes::{header, names};
use crate::context::Context;
use crate::plan::Plan;
use crate::review::origin::Source;

pub fn begin(
    context: &Context,
    loaded: &Loaded,
    source: &Source,
    plan: &mut Plan,
    id: &str,
    is_staged: bool,
) -> Result<Journal> {
    let seals = plan.covers.iter().filter(|cover| cover.treatment != Treatment::Mask).map(|cover| &cover.at);
    let header = Header {
        known_seals: names(seals),
        absent_seals: names(&plan.absent_seals),
        ..header(context, loaded, source, if is_staged { Role::Staged } else { Role::Run })
    };
    let mut journal = context.journals().begin(id, header, loaded.profile.limits.journal().0);
    if is_staged {
        let (root, user) = (&context.workspace.root, plan.walls.user);
        ensure!(
            context.workspace.outside_git_folder().is_none(),
            "--staged cannot hold back this work tree's commits, since its git folder lies elsewhere\nUse a clone, or leave the flag out."
        );
        if let Some(mount) = plan.walls.mounts.iter().find(|mount| mount.at != *root && mount.at.starts_with(root)) {
            bail!(
                "--staged cannot be used with a grant inside the workspace, such as {}\nLeave one of them out.",
                mount.at.display()
            );
        }
        let folder = journal.stage(user.replaces_root.then_some((user.uid, user.gid)))?;
        plan.walls.stage = Some(Stage { at: root.clone(), folder });
    } else if !plan.walls.is_watched() {
        journal.expect_changes()?;
    }
    Ok(journal)
}
