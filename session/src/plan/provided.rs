//! The files of `[files.provide]`: settings that a tool needs inside, and the host does not have.

use std::path::{Component, Path, PathBuf};

use runtime::{Content, Mount, is_within};

use super::{MountTable, PlanInputs, generated};

pub(super) fn add(
    PlanInputs { context, loaded, additions, .. }: &PlanInputs<'_>,
    view: &mut MountTable,
) -> Result<(), profiles::Error> {
    let own = loaded
        .profile
        .files
        .provide
        .iter()
        .filter(|(named, _)| additions.provided.iter().all(|(other, _)| other != *named));
    let added = additions.provided.iter().filter_map(|(named, text)| Some((named, text.as_ref()?)));
    for (index, (named, text)) in own.chain(added).enumerate() {
        let in_home = named.strip_prefix(&context.named_home).ok().map(|rest| context.home.join(rest));
        let at = in_home.clone().unwrap_or_else(|| named.clone());
        // A grant of the host's own file has the last word.
        let files = &loaded.profile.files;
        let present = files.read_if_present.iter().filter(|path| named.starts_with(path) && path.exists());
        if files.read.iter().chain(&files.write).chain(present).any(|grant| named.starts_with(grant)) {
            continue;
        }
        if let Some(problem) = obstacle(&at, in_home.is_some(), view) {
            let place = loaded.place(&["files", "provide", &named.to_string_lossy()]);
            let problem =
                format!("cannot provide {}: {problem}\nChoose a new path in /etc or the home.", named.display());
            return Err(profiles::Error::new(place, problem));
        }
        let file = Content::File(text.clone().into());
        if in_home.is_some() {
            // The private home lasts, and the text must not.
            let kept = PathBuf::from(format!("{}/provided/{index}", generated::FOLDER));
            view.0.extend([Mount { at, content: Content::Link(kept.clone()) }, Mount { at: kept, content: file }]);
        } else {
            view.0.push(Mount { at, content: file });
        }
    }
    Ok(())
}

fn obstacle(at: &Path, in_home: bool, view: &MountTable) -> Option<&'static str> {
    Some(match () {
        () if at.components().any(|part| part == Component::ParentDir) => "its path has `..`",
        () if view.access(at).is_some() => "it would lie among the host's own files",
        () if view.0.iter().any(|mount| is_within(&mount.at, at) || (!in_home && is_within(at, &mount.at))) => {
            "the session has something else there"
        }
        () => return None,
    })
}
