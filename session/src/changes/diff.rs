//! One file's change, in the form that git gives.

use std::time::Duration;

use workspace::{Kind, Version};

/// `name` is fit for a terminal. The lines of the file are as they are.
pub fn unified(name: &str, old: Option<&Version>, new: Option<&Version>) -> String {
    let mode = |version: &Version| {
        let kind = match version.mark.kind {
            Kind::File => 0o100000,
            Kind::Folder => 0o040000,
            Kind::Link => return "120000".to_owned(),
            Kind::Pipe => 0o010000,
        };
        format!("{:06o}", kind | version.mark.mode)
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
            let diff = similar::TextDiff::configure().timeout(Duration::from_millis(500)).diff_lines(old, new);
            diff.unified_diff().header(&before, &after).to_string()
        }
        None if old.zip(new).is_some_and(|(old, new)| old.bytes.is_some() && old.bytes == new.bytes) => String::new(),
        None => format!("Binary files {before} and {after} differ\n"),
    };
    format!("diff --git a/{name} b/{name}\n{modes}{content}")
}

fn text(version: Option<&Version>) -> Option<&str> {
    version.map_or(Some(""), |version| str::from_utf8(version.bytes.as_ref()?).ok().filter(|text| !text.contains('\0')))
}
