//! One setting of a git config, and the allow-list of those that enter a session. People and tools keep tokens under
//! any key, so only known ones do.

use std::io;

use gix_object::bstr::{BStr, BString};
use serde::{Deserialize, Serialize};

use crate::logins::without_logins;

/// Every key of these sections enters. Git defines none there that holds a login.
#[rustfmt::skip]
const WHOLE_SECTIONS: &[&str] = &[
    "add", "advice", "alias", "am", "apply", "blame", "checkout", "clean", "clone", "color", "column", "commit",
    "commitgraph", "delta", "diff", "difftool", "extensions", "feature", "fetch", "filter", "format", "fsck", "gc",
    "gitflow", "grep", "help", "i18n", "index", "init", "interactive", "log", "mailmap", "maintenance", "merge",
    "mergetool", "notes", "pack", "pager", "pretty", "protocol", "pull", "push", "rebase", "receive", "remotes",
    "repack", "rerere", "revert", "safe", "sequence", "sparse", "splitindex", "stash", "status", "tag", "trailer",
    "transfer", "uploadpack", "versionsort", "worktree",
];

#[rustfmt::skip]
const KEYS: &[(&str, &[&str])] = &[
    ("user", &["name", "email"]),
    ("author", &["name", "email"]),
    ("committer", &["name", "email"]),
    ("core", &[
        "abbrev", "attributesfile", "autocrlf", "bigfilethreshold", "checkroundtripencoding", "checkstat", "commentchar",
        "commentstring", "compression", "createobject", "deltabasecachelimit", "editor", "eol", "excludesfile",
        "fsmonitor", "fsync", "fsyncmethod", "hookspath", "logallrefupdates", "loosecompression", "notesref",
        "packedgitlimit", "packedgitwindowsize", "pager", "repositoryformatversion", "safecrlf", "sharedrepository",
        "sshcommand", "untrackedcache", "whitespace", "worktree",
    ]),
    ("remote", &[
        "url", "pushurl", "fetch", "push", "pushdefault", "tagopt", "partialclonefilter", "followremotehead", "prune",
        "uploadpack", "receivepack", "vcs", "lfsurl", "lfspushurl", "gh-resolved", "glab-resolved",
    ]),
    ("branch", &[
        "remote", "pushremote", "merge", "mergeoptions", "rebase", "sort", "autosetupmerge", "autosetuprebase",
        "description", "gh-merge-base", "vscode-merge-base",
    ]),
    ("submodule", &["url", "active", "branch", "update", "ignore", "fetchjobs", "fetchrecursesubmodules"]),
    ("lfs", &[
        "repositoryformatversion", "url", "pushurl", "access", "storage", "fetchinclude", "fetchexclude",
        "concurrenttransfers", "clean", "smudge",
    ]),
    ("http", &["version", "postbuffer", "lowspeedlimit", "lowspeedtime", "sslcainfo", "sslversion"]),
    ("url", &["insteadof", "pushinsteadof"]),
    ("include", &["path"]),
    ("includeif", &["path"]),
];

/// The key stays outside, so a session signs only if its profile says so.
const SIGNING: &[&str] = &["gpgsign", "forcesignannotated"];

/// One line of a config.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    /// In lower case.
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    /// In lower case.
    pub key: String,
    /// A key that stands alone has none, and means `true`.
    pub value: Option<Vec<u8>>,
}

impl Setting {
    pub fn is(&self, section: &str, key: &str) -> bool {
        self.section == section && self.key == key
    }

    pub fn enters_unchanged(&self) -> bool {
        self.clone().allowed().as_ref() == Some(self)
    }

    /// As it may enter a session, if at all. A URL loses its login.
    pub fn allowed(self) -> Option<Self> {
        let value = self.value.as_ref().map(|value| without_logins(value));
        let is_listed = WHOLE_SECTIONS.contains(&self.section.as_str())
            || KEYS.iter().any(|(section, keys)| *section == self.section && keys.contains(&self.key.as_str()));
        let is_switch = value.as_ref().is_none_or(|value| is_boolean(value));
        // An alias or a filter is a command line, which may carry a token of its own.
        let is_harmless =
            |text: &Vec<u8>| without_logins(text) == *text && !policy::holds_a_secret(&String::from_utf8_lossy(text));
        let enters = (is_switch || (is_listed && value.iter().all(is_harmless)))
            && self.subsection.iter().all(is_harmless)
            && self.section != "credential"
            && !SIGNING.contains(&self.key.as_str());
        enters.then_some(Self { value, ..self })
    }
}

pub fn is_true(value: &[u8]) -> bool {
    ["true", "yes", "on", "1"].iter().any(|word| value.eq_ignore_ascii_case(word.as_bytes()))
}

pub fn is_boolean(value: &[u8]) -> bool {
    ["", "true", "false", "yes", "no", "on", "off", "0", "1"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word.as_bytes()))
}

pub fn to_bytes(settings: &[Setting]) -> io::Result<Vec<u8>> {
    let unwritable = |cause: &dyn std::fmt::Display| io::Error::other(cause.to_string());
    let mut config = gix_config::File::default();
    for run in settings.chunk_by(|one, next| (&one.section, &one.subsection) == (&next.section, &next.subsection)) {
        let mut section = config
            .new_section(&run[0].section, run[0].subsection.clone().map(BString::from))
            .map_err(|cause| unwritable(&cause))?;
        for Setting { key, value, .. } in run {
            section.push(key, value.as_ref().map(BStr::new)).map_err(|cause| unwritable(&cause))?;
        }
    }
    Ok(config.to_bstring().into())
}
