//! Chooses the masks and seals: what the grants would show or let change, and must not.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use profiles::Origin;
use runtime::{Access, Cover, Treatment, is_within};
use workspace::{Survey, git_config, resolve};

use super::{Ingredients, View, keys};

/// Each is a mount.
const MOST_COVERS: usize = 10_000;

/// With the sealed paths that do not exist yet.
pub(super) fn covers(
    ingredients: &Ingredients<'_>,
    survey: &Survey,
    view: &mut View,
) -> Result<(Vec<Cover>, Vec<PathBuf>)> {
    let Ingredients { context, loaded, .. } = ingredients;
    let (mut chosen, mut absent) = (BTreeMap::new(), Vec::new());
    let is_writable = |path: &Path| view.access(path) == Some(Access::Write);
    let look_up = |path: &Path| {
        resolve(path).map_err(|cause| anyhow!("cannot protect {}: {cause}\nMend that path.", path.display()))
    };

    let profiles = loaded.origins.iter().filter_map(|origin| match origin {
        Origin::File(path) => Some(path),
        Origin::BuiltIn(_) => None,
    });
    let own_binary = std::env::current_exe().ok();
    let key_files = keys::files(&loaded.profile, context);
    let obeyed = profiles.chain(loaded.profile.named_files()).chain(&key_files).chain(&own_binary);
    for path in obeyed.chain(&survey.sealed).map(PathBuf::as_path).chain(loaded.profile.paths_in_commands()) {
        let resolved = look_up(within_reach(path))?;
        // A link on the way could be pointed elsewhere, so it is sealed too.
        chosen.extend(resolved.links.into_iter().filter(|link| is_writable(link)).map(|link| (link, Treatment::Seal)));
        match (is_writable(&resolved.real), resolved.exists) {
            (true, true) => drop(chosen.insert(resolved.real, Treatment::Seal)),
            (true, false) => absent.push(resolved.real),
            (false, _) => {}
        }
    }

    for path in &survey.git_configs {
        let real = look_up(within_reach(path))?.real;
        if let Some((treatment, content)) = chosen.get_mut(&real).zip(git_config::first_content(&real)) {
            *treatment = Treatment::Copy(content);
        }
    }

    let mut secrets = [survey.secret.clone(), keys::token_folders(&loaded.profile, context)].concat();
    for path in key_files.iter().chain([&context.state.root]) {
        let real = look_up(path)?.real;
        // A mask on a mount of its own would go when the host replaced the file.
        view.0.retain(|mount| !is_within(&mount.at, &real));
        secrets.push(real);
    }
    chosen.extend(
        secrets
            .into_iter()
            .filter(|path| view.access(path).is_some())
            .map(|path| (within_reach(&path).to_owned(), Treatment::Mask)),
    );

    // Nothing can be mounted beneath a mask, and nothing needs to be.
    let mut covers: Vec<Cover> = Vec::new();
    for (at, treatment) in chosen {
        if !covers.last().is_some_and(|last| last.treatment == Treatment::Mask && at.starts_with(&last.at)) {
            covers.push(Cover { at, treatment });
        }
    }
    ensure!(
        covers.len() <= MOST_COVERS,
        "{} paths are secret or sealed, and a session can cover {MOST_COVERS}\n\
         Name their folder in `secret` or `sealed` instead, such as that of {}, or mark it `scratch`.",
        covers.len(),
        covers[covers.len() / 2].at.display()
    );
    absent.sort();
    absent.dedup();
    Ok((covers, absent))
}

/// What lies too deep for the kernel to name is covered with its folder.
fn within_reach(path: &Path) -> &Path {
    path.ancestors().find(|above| above.as_os_str().len() < workspace::LONGEST_STEP).unwrap_or(path)
}

/// No reviewer can show a key of the broker's.
pub(super) fn askable_secrets(
    Ingredients { context, loaded, .. }: &Ingredients<'_>,
    mut secrets: Vec<PathBuf>,
) -> Vec<PathBuf> {
    if !loaded.profile.review.ask.iter().any(|rule| rule == "read-secret") {
        return Vec::new();
    }
    for key in keys::all_paths(&loaded.profile, context).iter().filter_map(|path| resolve(path).ok()) {
        secrets.retain(|secret| !secret.starts_with(&key.real) && !key.real.starts_with(secret));
    }
    secrets
}
