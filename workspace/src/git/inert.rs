//! Which of the settings that a session wrote the host's git may obey. None of them can make git run a program, send
//! a login elsewhere, or widen a later session. Any key that is not listed here is dropped.

use std::collections::BTreeMap;
use std::path::Path;

use super::setting::is_boolean;
use super::{GitRepository, as_path};

/// The section and the key in lower case, with the subsection between them.
pub type Key = (String, Vec<u8>, String);
pub type Values = BTreeMap<Key, Vec<Vec<u8>>>;

/// Each is true or false. Git stops at a value that it cannot read, so every value is checked.
#[rustfmt::skip]
const SWITCHES: &[(&str, &[&str])] = &[
    ("core", &[
        "autocrlf", "filemode", "ignorecase", "longpaths", "precomposeunicode", "quotepath", "safecrlf", "sparsecheckout",
        "sparsecheckoutcone", "symlinks", "untrackedcache",
    ]),
    ("branch", &["autosetupmerge", "rebase"]),
    ("color", &["branch", "diff", "status", "ui"]),
    ("commit", &["status", "verbose"]),
    ("diff", &["colormoved", "mnemonicprefix", "noprefix", "renames"]),
    ("extensions", &["worktreeconfig"]),
    ("feature", &["manyfiles"]),
    ("fetch", &["prune", "writecommitgraph"]),
    ("grep", &["linenumber"]),
    ("index", &["sparse"]),
    ("log", &["abbrevcommit", "decorate", "follow"]),
    ("merge", &["ff", "log", "renames", "renormalize"]),
    ("pull", &["ff", "rebase"]),
    ("push", &["autosetupremote"]),
    ("rebase", &["autosquash", "autostash", "updaterefs"]),
    ("remote", &["prune"]),
    ("rerere", &["autoupdate", "enabled"]),
    ("status", &["branch", "short", "showstash", "submodulesummary"]),
    ("submodule", &["active"]),
];

/// Each with the words that it takes. `#` stands for a number, and `*` for any text.
#[rustfmt::skip]
const CHOICES: &[(&str, &str, &str)] = &[
    ("branch", "description", "*"), ("branch", "gh-merge-base", "*"), ("branch", "vscode-merge-base", "*"),
    ("branch", "rebase", "merges interactive"), ("color", "ui", "auto always never"),
    ("core", "autocrlf", "input"), ("core", "eol", "lf crlf native"), ("core", "safecrlf", "warn"),
    ("diff", "algorithm", "default myers minimal patience histogram"), ("diff", "colormoved", "default plain blocks zebra"),
    ("diff", "context", "#"), ("diff", "renamelimit", "#"), ("diff", "renames", "copies"), ("diff", "submodule", "short log diff"),
    ("fetch", "parallel", "#"), ("grep", "patterntype", "basic extended fixed perl"), ("index", "version", "2 3 4"),
    ("init", "defaultbranch", "*"), ("lfs", "repositoryformatversion", "#"),
    ("log", "date", "default relative local iso iso-strict rfc short human"),
    ("merge", "conflictstyle", "merge diff3 zdiff3"), ("merge", "ff", "only"), ("merge", "renamelimit", "#"),
    ("pull", "ff", "only"), ("pull", "rebase", "merges interactive"),
    // The other modes make a plain `git push` send more branches.
    ("push", "default", "simple current"),
    ("remote", "gh-resolved", "base"), ("remote", "tagopt", "--no-tags"),
    ("submodule", "active", "."), ("submodule", "branch", "*"), ("submodule", "fetchjobs", "#"),
];

/// What `git init` and `clone` write besides. In a repository of the user's, a new remote would be one more place that
/// later sessions may push to, and a new name one more that they may sign as.
#[rustfmt::skip]
const KEYS_OF_A_NEW_REPOSITORY: &[(&str, &[&str])] = &[
    ("core", &["bare", "logallrefupdates"]),
    ("extensions", &["objectformat", "refstorage", "relativeworktrees"]),
    ("remote", &["url", "pushurl", "fetch", "tagopt", "mirror", "promisor", "partialclonefilter"]),
    ("branch", &["remote", "merge"]),
    ("submodule", &["url"]),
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
        // A `config.worktree` overrides the config of a repository that may be the user's.
        let is_new_repository = self.path.ends_with("config");
        self.is_inert(key) || (is_new_repository && is_listed(KEYS_OF_A_NEW_REPOSITORY, key) && self.is_plain(key))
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
            // The user may have chosen a mirror, and a fetch logs in wherever this leads.
            ("submodule", "url") => last.is_empty() || (!first.contains_key(key) && self.is_plain(key)),
            // A relative `hooksPath` would move along with it.
            ("core", "worktree") => {
                !first.keys().any(|(section, _, key)| key == "hookspath" || section.starts_with("include"))
                    && self.is_inert(key)
            }
            _ => self.is_inert(key),
        }
    }

    fn of(&self, key: &Key) -> &[Vec<u8>] {
        self.values.get(key).map_or(&[], Vec::as_slice)
    }

    /// A URL like `ext::COMMAND` names a program.
    fn is_plain(&self, key: &Key) -> bool {
        self.of(key).iter().all(|value| {
            value == b"--no-tags" || (!value.starts_with(b"-") && !value.windows(2).any(|pair| pair == b"::"))
        })
    }

    fn is_inert(&self, key: &Key) -> bool {
        let is_switch = key.0 == "advice" || is_listed(SWITCHES, key);
        let choices = CHOICES.iter().find(|(section, name, _)| (*section, *name) == (&key.0, &key.2));
        let is_chosen = |value: &[u8], word: &str| match word {
            "*" => true,
            "#" => (1..=6).contains(&value.len()) && value.iter().all(u8::is_ascii_digit),
            word => value == word.as_bytes(),
        };
        let is_valid = |value: &Vec<u8>| {
            (is_switch && is_boolean(value))
                || choices.is_some_and(|(.., words)| words.split(' ').any(|word| is_chosen(value, word)))
        };
        match (key.0.as_str(), key.2.as_str(), self.of(key)) {
            // Without it, a bare repository could no longer be told from any other folder, and sealed.
            ("core", "repositoryformatversion", values) => matches!(values, [one] if one == b"0" || one == b"1"),
            ("core", "worktree", values) => {
                self.is_a_submodules() && values.iter().all(|value| self.is_its_work_tree(value))
            }
            (.., values) => (is_switch || choices.is_some()) && values.iter().all(is_valid),
        }
    }

    fn is_a_submodules(&self) -> bool {
        self.path
            .iter()
            .skip_while(|name| !Path::new(name).to_string_lossy().ends_with(".git"))
            .any(|name| name == "modules")
    }

    /// The host's git checks files out there. So it lies within the workspace, and names this git folder in turn.
    fn is_its_work_tree(&self, work_tree: &[u8]) -> bool {
        let Some(own) = self.path.parent() else { return false };
        crate::resolve(&own.join(as_path(work_tree))).is_ok_and(|way| {
            let inside = way.real.strip_prefix(self.workspace).unwrap_or("".as_ref());
            way.links.is_empty()
                && inside.file_name().is_some()
                && !inside.iter().any(|name| name == ".git")
                && GitRepository::named_by(&way.real).is_some_and(|named| named == own)
        })
    }
}

fn is_listed(keys: &[(&str, &[&str])], (section, _, key): &Key) -> bool {
    keys.iter().any(|(known, keys)| known == section && keys.contains(&key.as_str()))
}

fn is_name(name: &[u8]) -> bool {
    !name.is_empty() && !name.iter().any(|byte| byte.is_ascii_control() || b" \\:".contains(byte))
}

/// Another refspec could make a fetch overwrite the user's branches.
fn stays_remote(refspec: &[u8], remote: &[u8]) -> bool {
    let target = refspec.splitn(2, |&byte| byte == b':').nth(1);
    target.is_none_or(|target| target.starts_with(&[b"refs/remotes/", remote, b"/"].concat()) && is_name(target))
}
