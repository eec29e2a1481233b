//! Whether git ignores a folder, by the lists that git itself reads.

use std::path::{Path, PathBuf};

use profiles::Patterns;

use crate::nofollow::read;

const MAX_LIST: u64 = 4 << 20;

/// `top` is the work tree, `own_list` its repository's `info/exclude`, and `user_list` the text of the user's excludes.
pub fn is_ignored(folder: &Path, top: &Path, own_list: Option<PathBuf>, user_list: &[u8]) -> bool {
    let patterns = |text: &[u8]| {
        let text = String::from_utf8_lossy(text);
        let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
        Patterns::from_texts(&Vec::from_iter(lines.map(|line| line.trim_end().to_owned())))
    };
    let in_file = |file: PathBuf| patterns(&read(&file, MAX_LIST).unwrap_or_default());
    let way = Vec::from_iter(folder.ancestors().take_while(|above| above.starts_with(top)));
    // The nearest comes first, and decides.
    let mut lists = Vec::from_iter(way.iter().map(|above| (*above, in_file(above.join(".gitignore")))));
    lists.extend(own_list.map(in_file).into_iter().chain([patterns(user_list)]).map(|list| (top, list)));
    let ruling = |(base, list): &(&Path, Patterns), path: &Path, is_folder| {
        list.decides(path.strip_prefix(base).ok().filter(|_| path != *base)?, is_folder)
    };
    let is_named = way.iter().any(|above| lists.iter().find_map(|list| ruling(list, above, true)) == Some(true));
    // Many tools leave a list that ignores all in their own folder. An exception in such a list could let any file in.
    let has_exceptions =
        |list: &Patterns| list.texts().iter().any(|text| text.starts_with('!') && !text.ends_with(".gitignore"));
    let plain_lists = lists.iter().take_while(|(_, list)| !has_exceptions(list));
    is_named || plain_lists.into_iter().any(|list| ruling(list, &folder.join("any"), false) == Some(true))
}
