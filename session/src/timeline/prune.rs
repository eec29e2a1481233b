//! Frees the space that Stockade's state takes: journals, logs, and the private homes of workspaces that are gone.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use ledger::{Filter, ProposalReader};
use workspace::Journals;

use crate::context::Context;

#[derive(Clone, Copy)]
pub struct PruneChoice {
    pub everywhere: bool,
    /// Also the logs of workspaces that are still there.
    pub takes_logs: bool,
    pub older_than: Option<Duration>,
}

/// Things of one kind, each with the bytes that it takes.
#[derive(Default)]
pub struct Tally {
    pub doomed: Vec<(PathBuf, u64)>,
    pub staying: u64,
}

#[derive(Default)]
pub struct Pruning {
    pub journals: Tally,
    pub logs: Tally,
    pub homes: Tally,
    /// The workspaces whose logs or homes go since they are gone.
    pub gone: Vec<String>,
}

impl Tally {
    fn add(&mut self, path: PathBuf, goes: bool) {
        let bytes = workspace::disk_use(&path);
        if goes { self.doomed.push((path, bytes)) } else { self.staying += bytes }
    }

    pub fn freed(&self) -> u64 {
        self.doomed.iter().map(|(_, bytes)| bytes).sum()
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl Pruning {
    /// Staged changes stay. So does the log of a session that is running, that has a journal left or a proposal open, or
    /// that a team's server still lacks.
    pub fn find(context: &Context, PruneChoice { everywhere, takes_logs, older_than }: PruneChoice) -> Result<Self> {
        let (state, ledger, mut found) = (&context.state, context.state.ledger(), Self::default());
        let own = state.of_workspace(&context.workspace.root);
        let is_old = |age: Option<Duration>| older_than.is_none_or(|least| age.is_some_and(|age| age > least));
        let folders =
            if everywhere { Vec::from_iter(entries(&state.root.join("workspaces"))) } else { vec![own.clone()] };

        let mut needed = HashSet::new();
        for store in folders.iter().map(|folder| Journals(folder.join("journals"))) {
            for id in store.ids() {
                let goes = is_old(store.age(&id)) && !store.is_staged(&id);
                found.journals.add(store.0.join(&id), goes);
                needed.extend((!goes).then_some(id));
            }
            store.leftovers().into_iter().for_each(|name| found.journals.add(store.0.join(name), true));
        }
        let outboxes = entries(&state.root.join("servers")).flat_map(|server| entries(&server));
        let outboxes = outboxes
            .filter(|folder| folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with("outbox-")));
        needed.extend(
            outboxes
                .flat_map(|outbox| entries(&outbox))
                .filter_map(|mark| Some(mark.file_name()?.to_str()?.to_owned())),
        );
        if let Some(mut proposals) = ledger.existing_proposals()? {
            proposals.each(&Filter { only_open: true }, &mut |proposal| {
                needed.extend(proposal.sessions().into_iter().cloned())
            })?;
        }

        // By its state folder: whether a workspace is gone, and all its sessions could go.
        let mut is_over = HashMap::new();
        for log in ledger.sessions()? {
            let Some(workspace) = log.start().map(|(_, start)| start.workspace) else { continue };
            let folder = state.of_workspace(workspace.as_ref());
            if !everywhere && folder != own {
                continue;
            }
            // The log has its name as text, which a name that is not UTF-8 does not survive.
            let is_gone = !workspace.contains(char::REPLACEMENT_CHARACTER)
                && Path::new(&workspace).try_exists().is_ok_and(|is_there| !is_there);
            let is_free = is_old(age_of(&log.path)) && !needed.contains(&log.id) && !ledger.may_be_running(&log.id);
            found.logs.add(log.path, is_free && (is_gone || takes_logs));
            found.gone.extend((is_gone && is_free).then_some(workspace));
            *is_over.entry(folder).or_insert(true) &= is_gone && is_free;
        }
        for folder in folders.iter().filter(|folder| folder.join("homes").exists()) {
            let goes = is_over.get(folder).copied().unwrap_or_else(|| workspace_is_gone(folder));
            found.homes.add(folder.join("homes"), goes);
        }
        found.gone.sort();
        found.gone.dedup();
        Ok(found)
    }

    /// A home is found by the logs of its workspace, so those go last, and each leaves that name behind.
    pub fn carry_out(&self, context: &Context) -> Result<()> {
        for (path, _) in &self.journals.doomed {
            Journals(path.parent().unwrap_or(path).to_owned())
                .remove(&path.file_name().unwrap_or_default().to_string_lossy())?;
        }
        let remove =
            |path: &Path| workspace::remove_tree(path).with_context(|| format!("cannot remove {}", path.display()));
        self.homes.doomed.iter().try_for_each(|(home, _)| remove(home))?;
        for (path, _) in &self.logs.doomed {
            let log = context.state.ledger().session(&path.file_stem().unwrap_or_default().to_string_lossy());
            if let Some((_, start)) = log.start() {
                // This fails where nothing else of that workspace is kept.
                let _ = std::os::unix::fs::symlink(
                    &start.workspace,
                    context.state.of_workspace(start.workspace.as_ref()).join(WORKSPACE_LINK),
                );
            }
            remove(path).and_then(|()| remove(&path.with_extension("open")))?;
        }
        Ok(())
    }
}

/// In a workspace's state folder, once its logs may have gone.
const WORKSPACE_LINK: &str = "workspace";

fn workspace_is_gone(folder: &Path) -> bool {
    folder
        .join(WORKSPACE_LINK)
        .read_link()
        .is_ok_and(|workspace| workspace.try_exists().is_ok_and(|is_there| !is_there))
}

fn age_of(file: &Path) -> Option<Duration> {
    file.metadata().ok()?.modified().ok()?.elapsed().ok()
}
