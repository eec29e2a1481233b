//! Finds the staged changes of a workspace that has been renamed, and brings them along.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ledger::Origin;
use workspace::{JournalHeader, Journals, identity};

use crate::context::Context;
use crate::output::say;

pub fn adopt_staged(context: &Context) -> Result<()> {
    let (root, own) = (&context.workspace.root, context.journals());
    let here = Some(identity(&root.metadata()?));
    let folders = fs::read_dir(context.state.root.join("workspaces")).into_iter().flatten().flatten();
    for other in folders.map(|folder| Journals(folder.path().join("journals"))).filter(|other| other.0 != own.0) {
        for id in other.ids() {
            let Some(JournalHeader { roots, origin, .. }) =
                other.header(&id).ok().filter(|header| header.identity == here)
            else {
                continue;
            };
            // It may only be mounted in two places.
            let earlier = PathBuf::from(roots.first().cloned().unwrap_or_default());
            if other.is_staged(&id) && earlier.metadata().ok().map(|status| identity(&status)) != here {
                own.adopt(&other, &id, root, moved_origin(&origin, &earlier, root).unwrap_or_default())?;
                say(&format!("the staged changes of {id} were made while this folder was {}", earlier.display()));
            }
        }
    }
    Ok(())
}

fn moved_origin(origin: &str, earlier: &Path, root: &Path) -> serde_json::Result<String> {
    let mut origin: Origin = serde_json::from_str(origin)?;
    let moved =
        |path: &Path| path.strip_prefix(earlier).map_or(path.to_owned(), |rest| root.iter().chain(rest).collect());
    origin.directory = root.to_owned();
    origin.exposed = origin.exposed.into_iter().map(|(path, digest)| (moved(&path), digest)).collect();
    for path in origin.profiles.iter_mut().chain(&mut origin.write) {
        *path = moved(path.as_ref()).to_string_lossy().into_owned();
    }
    serde_json::to_string(&origin)
}
