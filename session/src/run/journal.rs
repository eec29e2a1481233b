//! Begins a session's journal, or its overlay.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use profiles::Loaded;
use runtime::{Access, Isolation, Stage, Treatment};
use workspace::{Header, Journal, KeptConfigs, Role};

use crate::changes::{header, names};
use crate::context::Context;
use crate::plan::{Grants, Original, Plan, Protection};
use crate::review::origin::Source;

pub fn begin(
    context: &Context,
    loaded: &Loaded,
    source: &Source,
    plan: &mut Plan,
    id: &str,
    is_staged: bool,
) -> Result<Journal> {
    let Protection { covers, absent_seals, read_only_seals, tracked_settings, .. } = &plan.protection;
    // `apply` finds the masks and the tracked settings anew, and tells them from seals.
    let tracked_settings = tracked_settings.iter().filter(|_| !is_staged);
    let covers = covers.iter().filter(|cover| !is_staged || cover.treatment != Treatment::Mask);
    let header = Header {
        known_seals: names(covers.map(|cover| &cover.at).chain(read_only_seals).chain(tracked_settings)),
        absent_seals: names(absent_seals),
        ..header(context, loaded, source, if is_staged { Role::Staged } else { Role::Run })
    };
    let mut journal = context.journals().begin(id, header, loaded.profile.limits.journal().0);
    journal.scope.admit(&context.workspace);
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
    }
    Ok(journal)
}

/// A session that cannot write to the workspace leaves nothing to sweep there.
pub fn open_if_writable(journal: &mut Journal, grants: &Grants) -> Result<()> {
    let overlaps =
        |folder: &Path| journal.scope.roots.iter().any(|root| root.starts_with(folder) || folder.starts_with(root));
    if grants.0.iter().any(|grant| grant.access == Access::Write && overlaps(&grant.real)) {
        journal.expect_changes()?;
    }
    Ok(())
}

/// With no mounts, a session changes git's real configs. So they are kept aside.
pub fn keep_configs(context: &Context, plan: &Plan) -> Result<Option<KeptConfigs>> {
    let configs = plan.protection.copies.iter().filter(|(_, original)| **original == Original::GitConfig);
    let keep = || {
        KeptConfigs::keep(&context.state.of_workspace(&context.workspace.root), configs.map(|(path, _)| path.as_path()))
    };
    Ok((plan.walls.isolation == Isolation::Landlock).then(keep).transpose()?)
}
