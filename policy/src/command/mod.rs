//! Derives what a command would do from its real program and arguments.
//! What it would really destroy depends on the files, so that is left as hazards for `workspace` to look at.

mod deploys;
mod engines;
mod files;
mod git;
mod options;
mod packages;
mod scripts;

use std::ffi::{OsStr, OsString};
use std::path::Path;

use profiles::{ResourceKind, Verb};

pub use self::packages::{Manager, Pin};
use crate::LocalCall;

/// These change nothing by themselves. What they start is judged on its own.
#[rustfmt::skip]
const READERS: &[&str] = &[
    "[", "ag", "basename", "cat", "cmp", "column", "comm", "cut", "date", "df", "diff", "dirname", "du", "echo", "egrep",
    "env", "expr", "false", "fgrep", "file", "getconf", "grep", "head", "hostname", "id", "jq", "less", "locale", "ls",
    "md5sum", "more", "nice", "nl", "nproc", "od", "printenv", "printf", "ps", "pwd", "readlink", "realpath", "rg",
    "seq", "sha1sum", "sha256sum", "sleep", "stat", "tac", "tail", "test", "timeout", "tr", "true", "tty", "uname",
    "wc", "which", "whoami", "xargs", "yes",
];

const MULTI_CALL: &[&str] = &["busybox", "toybox", "coreutils"];

pub struct Command {
    pub program: String,
    /// The name of the file that runs, which a link may hide.
    pub real_program: String,
    pub arguments: Vec<OsString>,
    /// Such as `git commit`. Arguments may hold secrets, so a command that nobody is asked about is logged as this.
    pub summary: String,
    pub verb: Verb,
    /// If any of its hazards turns out to be real.
    pub tier: u8,
    pub hazards: Vec<Hazard>,
    /// For git, the flags before its subcommand.
    pub git_flags: Vec<OsString>,
    /// It makes a commit on the current branch, or moves that.
    pub commits: bool,
}

#[derive(Debug, PartialEq)]
pub enum Hazard {
    /// These files go, and if it is `recursive` these folders too.
    Files {
        paths: Vec<OsString>,
        recursive: bool,
    },
    /// `find` with these arguments lists what goes, each name ended by a NUL.
    Found(Vec<OsString>),
    /// So does `git clean -n` with these.
    Cleaned {
        arguments: Vec<OsString>,
        is_forced: bool,
    },
    /// Uncommitted changes under these pathspecs go: those in the files, in the index, or both.
    Changes {
        pathspecs: Vec<OsString>,
        worktree: bool,
        staged: bool,
        source: Option<OsString>,
    },
    /// `git checkout` with no `--`. The first is a commit if there is such a one, and the rest are pathspecs.
    Checkout {
        operands: Vec<OsString>,
        is_forced: bool,
    },
    /// These refs go, or move to `kept`.
    Refs {
        names: Vec<OsString>,
        kept: Option<OsString>,
        overwrites_files: bool,
    },
    /// What is staged or in conflict goes.
    Merge,
    /// The files of every submodule go.
    Submodules,
    /// This stash goes, or with none all of them.
    Stash(Option<OsString>),
    /// What only the reflog holds goes.
    Reflog,
    Rebase {
        upstream: Option<OsString>,
        branch: Option<OsString>,
        is_forced: bool,
    },
    /// What these reach, and no remote has yet, is published. Only guarded files matter here: the rest is the gate's.
    Push {
        sources: Vec<OsString>,
        takes_all: bool,
    },
    /// It asks for this version, which may be older than the one in use.
    Pin(Pin),
    /// It says itself that it downgrades.
    Downgrade,
}

impl Command {
    /// `named` is the path as it was given, and `real` where that leads. `words` start with the name that it is given.
    pub fn derive(named: &Path, real: &Path, words: &[OsString]) -> Self {
        let (own, arguments) = words.split_first().map_or((OsStr::new(""), words), |(own, rest)| (own, rest));
        let named = bare(named);
        let real = bare(real);
        let own = bare(own.as_ref());
        let is_launcher =
            (real.starts_with("ld-") && real.contains(".so")) || (MULTI_CALL.contains(&real.as_str()) && own == real);
        if let Some(start) =
            arguments.iter().position(|word| !word.as_encoded_bytes().starts_with(b"-")).filter(|_| is_launcher)
        {
            let program = Path::new(&arguments[start]);
            return Self::derive(program, program, &arguments[start..]);
        }
        // Git takes its subcommand from a name like `git-reset`.
        let names = if MULTI_CALL.contains(&real.as_str()) || own.starts_with("git-") {
            [&own, &real]
        } else {
            [&real, &named]
        };
        let known = names.into_iter().find_map(|name| Self::known(name, arguments));
        Self { real_program: real, ..known.unwrap_or_else(|| Self::plain(&named, arguments, Verb::Execute, 1)) }
    }

    /// Whether it changes a cluster, and only the one that its kubeconfig names.
    pub fn changes_own_cluster(&self) -> bool {
        let is_redirect = |word: &OsString| {
            let word = word.to_string_lossy();
            let flag = word.split('=').next().unwrap_or_default();
            flag.starts_with("-s") || ["--server", "--kubeconfig", "--kube-apiserver"].contains(&flag)
        };
        self.verb == Verb::Deploy
            && ["kubectl", "oc", "helm"].contains(&self.program.as_str())
            && !self.arguments.iter().any(is_redirect)
    }

    /// It is then like any other command.
    pub fn make_ordinary(&mut self) {
        (self.verb, self.tier, self.hazards) = (Verb::Execute, 1, Vec::new());
    }

    /// For an interpreter, the words from its script's name on.
    pub fn script(&self) -> Option<&[OsString]> {
        let start = [&self.real_program, &self.program]
            .into_iter()
            .find_map(|name| scripts::position(name, &self.arguments))?;
        self.arguments.get(start..)
    }

    fn known(name: &str, arguments: &[OsString]) -> Option<Self> {
        if let Some(subcommand) = name.strip_prefix("git-") {
            return Some(git::derive(&[&[subcommand.into()], arguments].concat()));
        }
        let python = name.starts_with("python") && arguments.first().is_some_and(|flag| flag == "-m");
        match name {
            "git" => Some(git::derive(arguments)),
            _ if READERS.contains(&name) => Some(Self::plain(name, arguments, Verb::Read, 0)),
            _ if python => {
                let inner = Self::known(arguments.get(1)?.to_str()?, &arguments[2..])?;
                Some(Self { program: name.into(), arguments: arguments.to_vec(), ..inner })
            }
            _ => files::derive(name, arguments)
                .or_else(|| deploys::derive(name, arguments))
                .or_else(|| packages::derive(name, arguments)),
        }
    }

    fn plain(program: &str, arguments: &[OsString], verb: Verb, tier: u8) -> Self {
        let (program, summary, arguments) = (program.into(), program.into(), arguments.to_vec());
        Self {
            program,
            real_program: String::new(),
            arguments,
            summary,
            verb,
            tier,
            hazards: Vec::new(),
            git_flags: Vec::new(),
            commits: false,
        }
    }

    /// As if no hazard were real.
    pub fn local(&self) -> LocalCall {
        let arguments = self.arguments.iter().map(|word| word.to_string_lossy().into_owned());
        let command: Vec<_> = [self.program.clone()].into_iter().chain(arguments).collect();
        let tier = if self.hazards.is_empty() { self.tier } else { 1 };
        let mut local = LocalCall::new(self.verb, ResourceKind::Command, command.join(" "), tier);
        if self.verb == Verb::Deploy {
            local.action.environment = profiles::Environment::Unspecified;
        }
        LocalCall { command, ..local }
    }
}

fn bare(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
