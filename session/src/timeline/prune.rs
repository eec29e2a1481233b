//! Frees the space that is kept for undo.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use workspace::Journals;

use super::Confirm;
use crate::context::Context;
use crate::output::counted;

/// Removes this workspace's journals, or with `everywhere` those of all. Staged changes stay.
/// Returns how much it removed, in words, or `None` if the user declined.
pub fn prune(
    context: &Context,
    everywhere: bool,
    older_than: Option<Duration>,
    confirm: Confirm<'_>,
) -> Result<Option<String>> {
    let stores = if everywhere {
        let workspaces = fs::read_dir(context.state.root.join("workspaces")).into_iter().flatten().flatten();
        workspaces.map(|entry| Journals(entry.path().join("journals"))).collect()
    } else {
        vec![context.journals()]
    };
    let is_old =
        |store: &Journals, id: &str| older_than.is_none_or(|least| store.age(id).is_some_and(|age| age > least));
    let all = stores.iter().flat_map(|store| store.ids().into_iter().map(move |id| (store, id)));
    let chosen: Vec<_> = all.filter(|(store, id)| is_old(store, id) && !store.is_staged(id)).collect();
    let bytes: u64 = chosen.iter().map(|(store, id)| store.size(id)).sum();
    let amount = format!("{}, {:.1} MiB", counted(chosen.len(), "journal"), bytes as f64 / f64::from(1 << 20));
    if !chosen.is_empty() && !confirm(&format!("Remove {amount}, so that those sessions cannot be undone?"))? {
        return Ok(None);
    }
    chosen.iter().try_for_each(|(store, id)| store.remove(id))?;
    Ok(Some(amount))
}
