//! Which of the settings that a session wrote the host's git may obey. None of them can make git run a program, send
//! a login elsewhere, or widen a later session. Any key that is not listed here is dropped.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::as_path;

/// The section and the key in lower case, with the subsection between them.
pub type Key = (String, Vec<u8>, String);
pub type Values = BTreeMap<Key, Vec<Vec<u8>>>;

/// Every key of these only changes how git prints.
const WHOLE_SECTIONS: &[&str] = &["advice", "color", "column"];

/// Each takes a switch, a number or a word from a fixed list.
#[rustfmt::skip]
const KEYS: &[(&str, &[&str])] = &[
    ("core", &[
        "abbrev", "autocrlf", "eol", "filemode", "ignorecase", "longpaths", "precomposeunicode", "quotepath",
        "repositoryformatversion", "safecrlf", "sparsecheckout", "sparsecheckoutcone", "symlinks", "untrackedcache",
        "whitespace",
    ]),
    ("branch", &["autosetupmerge", "autosetuprebase", "description", "gh-merge-base", "rebase", "sort", "vscode-merge-base"]),
    ("commit", &["cleanup", "status", "verbose"]),
    ("diff", &["algorithm", "colormoved", "context", "mnemonicprefix", "noprefix", "renamelimit", "renames"]),
    ("extensions", &["worktreeconfig"]),
    ("feature", &["manyfiles"]),
    ("fetch", &["parallel", "prune", "writecommitgraph"]),
    ("grep", &["linenumber", "patterntype"]),
    ("index", &["sparse", "version"]),
    ("init", &["defaultbranch"]),
    ("lfs", &["repositoryformatversion"]),
    ("log", &["abbrevcommit", "date", "decorate", "follow"]),
    ("merge", &["conflictstyle", "ff", "log", "renamelimit", "renames", "renormalize"]),
    ("pull", &["ff", "rebase"]),
    ("push", &["autosetupremote"]),
    ("rebase", &["autosquash", "autostash", "updaterefs"]),
    ("rerere", &["autoupdate", "enabled"]),
    ("status", &["branch", "short", "showstash"]),
    ("submodule", &["active", "branch", "recurse", "url"]),
    ("tag", &["sort"]),
];

/// What `git init` and `clone` write besides. In a repository of the user's, a new remote would be one more place that
/// later sessions may push to, and a new name one more that they may sign as.
#[rustfmt::skip]
const KEYS_OF_A_NEW_REPOSITORY: &[(&str, &[&str])] = &[
    ("core", &["bare", "logallrefupdates"]),
    ("extensions", &["objectformat", "refstorage", "relativeworktrees"]),
    ("remote", &["url", "pushurl", "fetch", "tagopt", "mirror", "promisor", "partialclonefilter"]),
    ("branch", &["remote", "merge"]),
    ("user", &["name", "email"]),
    ("commit", &["gpgsign"]),
];

/// One config, as the session left it.
pub struct WrittenConfig<'a> {
    pub path: &'a Path,
    pub workspace: &'a Path,
    pub values: &'a Values,
}

impl WrittenConfig<'_> {
    /// For a config that the session made.
    pub fn may_keep(&self, key: &Key) -> bool {
        self.is_inert(key)
            || (is_listed(KEYS_OF_A_NEW_REPOSITORY, key) && self.of(key).iter().all(|value| is_plain(value)))
    }

    /// For a key that the session has set, changed or removed in a config that began as `first`.
    pub fn may_carry_back(&self, key: &Key, first: &Values) -> bool {
        let (section, name, last) = (key.0.as_str(), &key.1, self.of(key));
        let is_known = |remote: &[u8]| first.contains_key(&("remote".into(), remote.to_vec(), "url".into()));
        let beside = |other: &str| (key.0.clone(), name.clone(), other.to_owned());
        match (section, key.2.as_str()) {
            // A branch's `remote` may also be a URL, such as one that runs a program.
            ("branch", "remote" | "merge") => match (self.of(&beside("remote")), self.of(&beside("merge"))) {
                ([], []) => is_name(name),
                ([remote], [merge]) => {
                    is_name(name)
                        && (remote == b"." || is_known(remote))
                        && merge.strip_prefix(b"refs/heads/").is_some_and(is_name)
                }
                _ => false,
            },
            ("branch", "pushremote") | ("remote", "pushdefault") => last.iter().all(|remote| is_known(remote)),
            // Half of a remote would be worse than all of it.
            ("remote", _) if !is_known(name) || first.get(&beside("url")) != self.values.get(&beside("url")) => false,
            ("remote", "fetch") => last.iter().all(|refspec| stays_remote(refspec, name)),
            ("remote", "prune" | "tagopt" | "gh-resolved" | "glab-resolved") => true,
            // The others make a plain `git push` send more branches.
            ("push", "default") => last.iter().all(|mode| [&b"simple"[..], b"current"].contains(&mode.as_slice())),
            _ => self.is_inert(key),
        }
    }

    fn of(&self, key: &Key) -> &[Vec<u8>] {
        self.values.get(key).map_or(&[], Vec::as_slice)
    }

    fn is_inert(&self, key: &Key) -> bool {
        let mut values = self.of(key).iter();
        match (key.0.as_str(), key.2.as_str()) {
            ("core", "worktree") => {
                self.path.iter().any(|name| name == "modules") && values.all(|value| self.is_in_the_workspace(value))
            }
            (section, _) => {
                (WHOLE_SECTIONS.contains(&section) || is_listed(KEYS, key)) && values.all(|value| is_plain(value))
            }
        }
    }

    /// A submodule's work tree, where the host's git checks files out.
    fn is_in_the_workspace(&self, work_tree: &[u8]) -> bool {
        let mut place = PathBuf::new();
        for step in self.path.with_file_name("").join(as_path(work_tree)).components() {
            match step {
                Component::ParentDir => drop(place.pop()),
                step => place.push(step),
            }
        }
        let is_direct = crate::resolve(&self.path.with_file_name("").join(as_path(work_tree)))
            .is_ok_and(|way| way.links.is_empty());
        is_direct && place.strip_prefix(self.workspace).is_ok_and(|inside| !inside.iter().any(|name| name == ".git"))
    }
}

fn is_listed(keys: &[(&str, &[&str])], (section, _, key): &Key) -> bool {
    keys.iter().any(|(known, keys)| known == section && keys.contains(&key.as_str()))
}

/// A URL like `ext::COMMAND` names a program, and one like `-oProxyCommand=` is an option of SSH's.
fn is_plain(value: &[u8]) -> bool {
    let is_a_word = value.iter().all(|byte| byte.is_ascii_lowercase() || b"-,".contains(byte));
    is_a_word || (!value.starts_with(b"-") && !value.windows(2).any(|pair| pair == b"::"))
}

fn is_name(name: &[u8]) -> bool {
    !name.is_empty() && !name.iter().any(|byte| byte.is_ascii_control() || b" \\:".contains(byte))
}

/// Another refspec could make a fetch overwrite the user's branches.
fn stays_remote(refspec: &[u8], remote: &[u8]) -> bool {
    let target = refspec.splitn(2, |&byte| byte == b':').nth(1);
    target.is_none_or(|target| target.starts_with(&[b"refs/remotes/", remote, b"/"].concat()) && is_name(target))
}
