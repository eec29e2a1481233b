//! A first `stockade.toml`, from what the repository holds. It has nothing of one user's, and so can be committed.

use std::fs;
use std::path::{Path, PathBuf};

use profiles::Loaded;

use crate::context::Context;

/// Each built-in profile, with the files that call for it.
const MARKERS: &[(&str, &[&str])] = &[
    ("rust", &["Cargo.toml"]),
    ("node", &["package.json"]),
    ("python", &["pyproject.toml", "requirements.txt", "setup.py", "Pipfile", "manage.py"]),
    ("go", &["go.mod", "go.work"]),
    ("java", &["pom.xml", "build.gradle", "build.gradle.kts"]),
];

/// Deep enough for `services/api/go.mod`.
const DEPTH: usize = 2;
const NOT_THE_PROJECT: &[&str] = &["vendor", "third_party", "examples", "tests", "test", "testdata", "fixtures"];

const HINTS: &str = "\
[review]
# At a terminal, the first request to a host that is not listed asks you.
ask = [\"unlisted-host\"]

# `stockade learn -- COMMAND` prints what a command still lacks. For example:
# [hosts.\"docs.example.com\"]
";

/// Its text, and the built-in profiles that it extends.
pub fn first_profile(context: &Context, default: &Loaded) -> (String, Vec<&'static str>) {
    let root = &context.workspace.root;

    let is_searched = |name: &Path| {
        let is_foreign =
            name.as_os_str().as_encoded_bytes().starts_with(b".") || NOT_THE_PROJECT.iter().any(|other| name == *other);
        !is_foreign && !default.profile.files.scratch.matches(name, true)
    };
    let folders = folders(root, DEPTH, &is_searched);
    let has = |marker: &&str| folders.iter().any(|folder| folder.join(marker).is_file());
    let mut names: Vec<&str> =
        MARKERS.iter().filter(|(_, markers)| markers.iter().any(has)).map(|(name, _)| *name).collect();
    let is_github = |url: &String| url.split(['/', ':', '@']).any(|part| part.eq_ignore_ascii_case("github.com"));
    names.extend(context.workspace.remote_urls().iter().any(is_github).then_some("github"));

    let text = format!(
        "# What Stockade sessions in this repository may reach. It counts after `stockade init` or `stockade trust`.\n\
         version = 1\nextends = {}\n\n{HINTS}",
        toml::Value::from(names.clone())
    );
    (text, names)
}

fn folders(top: &Path, depth: usize, is_searched: &dyn Fn(&Path) -> bool) -> Vec<PathBuf> {
    let entries = (depth > 0).then(|| fs::read_dir(top)).into_iter().flatten().flatten().flatten();
    let inner = entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()) && is_searched(entry.file_name().as_ref()));
    inner.flat_map(|entry| folders(&entry.path(), depth - 1, is_searched)).chain([top.to_owned()]).collect()
}
