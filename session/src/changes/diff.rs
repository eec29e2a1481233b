//! One file's change, in the form that git gives.

use std::time::Duration;

use workspace::{FileKind, FileVersion};

/// After this the hunks are coarser.
const TIMEOUT: Duration = Duration::from_millis(500);

/// `name` is fit for a terminal. The lines of the file are as they are.
pub fn unified(name: &str, old: Option<&FileVersion>, new: Option<&FileVersion>) -> String {
    let mode = |version: &FileVersion| {
        let kind = match version.fingerprint.kind {
            FileKind::File => 0o100000,
            FileKind::Folder => 0o040000,
            FileKind::Link => return "120000".to_owned(),
            FileKind::Pipe => 0o010000,
        };
        format!("{:06o}", kind | version.fingerprint.mode)
    };
    let modes = match (old.map(mode), new.map(mode)) {
        (None, Some(mode)) => format!("new file mode {mode}\n"),
        (Some(mode), None) => format!("deleted file mode {mode}\n"),
        (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
        _ => String::new(),
    };
    let [before, after] = [("a", old), ("b", new)]
        .map(|(side, version)| version.map_or("/dev/null".into(), |_| format!("{side}/{name}")));
    let content = match text(old).zip(text(new)) {
        Some((old, new)) => {
            let diff = similar::TextDiff::configure().timeout(TIMEOUT).diff_lines(old, new);
            diff.unified_diff().header(&before, &after).to_string()
        }
        None if old.zip(new).is_some_and(|(old, new)| old.bytes.is_some() && old.bytes == new.bytes) => String::new(),
        None => format!("Binary files {before} and {after} differ\n"),
    };
    format!("diff --git a/{name} b/{name}\n{modes}{content}")
}

/// The lines that it gains and loses. `None` unless both are text.
pub fn line_counts(old: Option<&FileVersion>, new: Option<&FileVersion>) -> Option<[usize; 2]> {
    let diff = similar::TextDiff::configure().timeout(TIMEOUT).diff_lines(text(old)?, text(new)?);
    let count = |tag| diff.iter_all_changes().filter(|change| change.tag() == tag).count();
    Some([similar::ChangeTag::Insert, similar::ChangeTag::Delete].map(count))
}

fn text(version: Option<&FileVersion>) -> Option<&str> {
    version.map_or(Some(""), |version| str::from_utf8(version.bytes.as_ref()?).ok().filter(|text| !text.contains('\0')))
}
