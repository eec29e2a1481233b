//! Git's subcommands. An alias needs no rule: git starts what it stands for as a command of its own.

use std::ffi::OsString;

use profiles::Verb;

use super::options::Options;
use super::{Command, Hazard};

/// Those that take the next word as their value.
const GLOBAL_FLAGS: &[&str] = &["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source"];

#[rustfmt::skip]
const READERS: &[&str] = &[
    "", "blame", "cat-file", "check-ignore", "describe", "diff", "diff-files", "diff-index", "diff-tree", "for-each-ref",
    "grep", "help", "log", "ls-files", "ls-tree", "merge-base", "rev-list", "rev-parse", "shortlog", "show", "show-ref",
    "status", "var", "version",
];

const COMMITTERS: &[&str] = &["am", "cherry-pick", "commit", "merge", "rebase", "revert"];

pub(super) fn derive(arguments: &[OsString]) -> Command {
    let mut start = 0;
    while let Some(flag) = arguments.get(start).map(|word| word.to_string_lossy()).filter(|word| word.starts_with('-'))
    {
        start += 1 + usize::from(GLOBAL_FLAGS.contains(&flag.as_ref()));
    }
    let (flags, rest) = arguments.split_at(start.min(arguments.len()));
    let (subcommand, rest) =
        rest.split_first().map_or(("", rest), |(name, rest)| (name.to_str().unwrap_or_default(), rest));
    let wants_help = rest.first().is_some_and(|word| word == "-h" || word == "--help");
    let hazards = if wants_help { Vec::new() } else { hazards(subcommand, rest) };
    let (verb, tier) = match hazards.first() {
        None if READERS.contains(&subcommand) => (Verb::Read, 0),
        None => (Verb::Write, 1),
        Some(Hazard::Rebase { .. } | Hazard::Push { .. }) => (Verb::Write, 2),
        // The reflog holds these for a while.
        Some(Hazard::Refs { .. }) => (Verb::Delete, 2),
        Some(_) => (Verb::Delete, 3),
    };
    Command {
        summary: format!("git {subcommand:.40}"),
        hazards,
        git_flags: flags.to_vec(),
        commits: COMMITTERS.contains(&subcommand),
        ..Command::plain("git", arguments, verb, tier)
    }
}

fn hazards(subcommand: &str, arguments: &[OsString]) -> Vec<Hazard> {
    let read = |valued| Options::read(arguments, valued);
    match subcommand {
        "reset" => reset(&read("--pathspec-fr|om-file")),
        "checkout" => checkout(&read("-b -B --orphan --pathspec-fr|om-file")),
        "switch" => switch(&read("-c -C --create --force-|create --orphan")),
        "restore" => restore(&read("-s --source --pathspec-fr|om-file")),
        "branch" => branch(&read("-u --set-upstream-|to --contains --points-at --sort --format")),
        "merge" | "rebase" | "cherry-pick" | "revert" | "am" if read("").has("--abort --skip") => vec![Hazard::Merge],
        "push" => push(&read("-o --push-option --repo --receive-pack --exec")),
        "rebase" => rebase(&read("--onto -x --exec -s --strategy -X --strategy-|option -C")),
        "clean" => match read("-e --exclude") {
            options if options.has("-n --dry-run") => Vec::new(),
            options => {
                let kept = ["-d", "-x", "-X"].into_iter().filter(|flag| options.has(flag));
                let forces = options.count("-f --force");
                let mut dry: Vec<OsString> = kept.chain(vec!["-f"; forces]).map(Into::into).collect();
                dry.extend(options.values("-e --exclude").flat_map(|pattern| ["-e".into(), pattern.clone()]));
                let is_forced = forces > 0 || options.has("-i --interactive");
                vec![Hazard::Cleaned { arguments: [dry, vec!["--".into()], options.operands].concat(), is_forced }]
            }
        },
        "rm" => match read("--pathspec-fr|om-file") {
            options if options.has("-f --force") && !options.has("-n --dry-run") => {
                vec![changes(pathspecs(&options, 0), !options.has("--cached"), true, None)]
            }
            _ => Vec::new(),
        },
        "checkout-index" => match read("--prefix") {
            options if options.has("-f --force") && !options.has("--prefix --temp") => {
                vec![changes(options.operands, true, false, None)]
            }
            _ => Vec::new(),
        },
        "read-tree" => match read("") {
            options if options.has("--reset") && !options.has("-n --dry-run") => {
                vec![changes(Vec::new(), options.has("-u"), true, options.operand(0))]
            }
            _ => Vec::new(),
        },
        _ => by_operands(subcommand, &read("-m --message")),
    }
}

fn by_operands(subcommand: &str, options: &Options) -> Vec<Hazard> {
    let is_forced = options.has("-f --force");
    let rest = options.operands.get(1..).unwrap_or_default();
    let expires_now =
        ["--expire", "--expire-|unreachable"].iter().filter_map(|name| options.value(name)).any(|time| time != "never");
    Vec::from_iter(match (subcommand, &options.words()[..]) {
        ("stash", ["drop", ..]) => Some(Hazard::Stash(Some(options.operand(1).unwrap_or("0".into())))),
        ("stash", ["clear"]) => Some(Hazard::Stash(None)),
        ("reflog", ["expire", ..]) if expires_now && !options.has("-n --dry-run") => Some(Hazard::Reflog),
        ("tag", [_, ..]) if options.has("-d --delete") => Some(refs("refs/tags/", &options.operands, None)),
        ("update-ref", [_, ..]) if options.has("-d") => Some(refs("", &options.operands[..1], None)),
        ("update-ref", [_, _, ..]) => Some(refs("", &options.operands[..1], options.operand(1))),
        ("submodule", ["deinit"]) if is_forced && options.has("--all") => Some(Hazard::Submodules),
        ("worktree", ["remove", ..]) | ("submodule", ["deinit", _, ..]) if is_forced => {
            Some(Hazard::Files { paths: rest.to_vec(), recursive: true })
        }
        ("filter-branch" | "filter-repo", _) => Some(Hazard::Rebase { upstream: None, branch: None, is_forced: true }),
        _ => None,
    })
}

fn reset(options: &Options) -> Vec<Hazard> {
    let target = options.operand(0).filter(|_| options.before_dashes != Some(0));
    let moves = target.iter().map(|kept| Hazard::Refs {
        names: vec!["HEAD".into()],
        kept: Some(kept.clone()),
        overwrites_files: true,
    });
    match options.has("--hard") {
        true => [changes(Vec::new(), true, true, target.clone())].into_iter().chain(moves).collect(),
        false if options.has("--me|rge") => [Hazard::Merge].into_iter().chain(moves).collect(),
        false if options.has("--keep") => moves.collect(),
        false => Vec::new(),
    }
}

fn checkout(options: &Options) -> Vec<Hazard> {
    let is_forced = options.has("-f --force");
    let has_pathspecs = options.before_dashes.is_some_and(|count| count < options.operands.len())
        || options.has("--pathspec-fr|om-file");
    match options.before_dashes {
        None if options.has("-p --patch") => {
            vec![Hazard::Checkout { operands: options.operands.clone(), is_forced: true }]
        }
        count if has_pathspecs => {
            let count = count.unwrap_or(options.operands.len());
            vec![changes(pathspecs(options, count), true, count > 0, options.operand(0).filter(|_| count > 0))]
        }
        None if !options.has("-b -B --orphan --detach -t --track") => {
            vec![Hazard::Checkout { operands: options.operands.clone(), is_forced }]
        }
        _ => to_branch(options, is_forced, options.value("-B")),
    }
}

fn switch(options: &Options) -> Vec<Hazard> {
    to_branch(options, options.has("-f --force --di|scard-changes"), options.value("-C --force-|create"))
}

fn to_branch(options: &Options, is_forced: bool, replaced: Option<OsString>) -> Vec<Hazard> {
    let start = options.operand(0).unwrap_or("HEAD".into());
    let replaced = replaced.map(|name| refs("refs/heads/", &[name], Some(start.clone())));
    is_forced.then(|| changes(Vec::new(), true, true, Some(start))).into_iter().chain(replaced).collect()
}

fn restore(options: &Options) -> Vec<Hazard> {
    let (staged, source) = (options.has("-S --st|aged"), options.value("-s --source"));
    let is_idle = options.operands.is_empty() && !options.has("-p --patch --pathspec-fr|om-file");
    Vec::from_iter(
        (!is_idle).then(|| changes(pathspecs(options, 0), !staged || options.has("-W --worktree"), staged, source)),
    )
}

fn branch(options: &Options) -> Vec<Hazard> {
    let is_forced = options.has("-f --forc|e");
    let names = &options.operands[..];
    let head = || Some("HEAD".into());
    Vec::from_iter(match names {
        _ if options.has("-r --remotes") => None,
        [_, ..] if options.has("-D") || (is_forced && options.has("-d --delete")) => {
            Some(refs("refs/heads/", names, None))
        }
        [.., replaced] if options.has("-M -C") || (is_forced && options.has("-m -c --move --copy")) => Some(refs(
            "refs/heads/",
            std::slice::from_ref(replaced),
            options.operand(0).filter(|_| names.len() > 1).or_else(head),
        )),
        [_, ..] if is_forced => Some(refs("refs/heads/", &names[..1], options.operand(1).or_else(head))),
        _ => None,
    })
}

fn rebase(options: &Options) -> Vec<Hazard> {
    let is_from_root = options.has("--root");
    let upstream = (!is_from_root).then(|| options.operand(0).unwrap_or("@{upstream}".into()));
    let is_forced = is_from_root
        || options.has("-i --interactive -f --force-rebase --no-ff --onto -x --exec --autosq|uash --signoff");
    let rebase = Hazard::Rebase { upstream, branch: options.operand(usize::from(!is_from_root)), is_forced };
    Vec::from_iter((!options.has("--continue --qu|it --edit-todo --show-current-patch")).then_some(rebase))
}

fn push(options: &Options) -> Vec<Hazard> {
    let source = |refspec: &&str| {
        refspec.trim_start_matches('+').split(':').next().filter(|name| !name.is_empty()).map(OsString::from)
    };
    let refspecs = options.words().split_off(options.operands.len().min(1));
    let sources = if refspecs.is_empty() { vec!["HEAD".into()] } else { refspecs.iter().filter_map(source).collect() };
    let takes_all = options.has("--all --branches --mirror --tags")
        || refspecs.iter().any(|refspec| refspec.contains('*') || *refspec == ":");
    Vec::from_iter((!options.has("-n --dry-run -d --delete")).then_some(Hazard::Push { sources, takes_all }))
}

/// Those in a file are not read, so they count as everything.
fn pathspecs(options: &Options, skipped: usize) -> Vec<OsString> {
    options.operands.iter().skip(skipped).filter(|_| !options.has("--pathspec-fr|om-file")).cloned().collect()
}

fn changes(pathspecs: Vec<OsString>, worktree: bool, staged: bool, source: Option<OsString>) -> Hazard {
    Hazard::Changes { pathspecs, worktree, staged, source }
}

fn refs(folder: &str, names: &[OsString], kept: Option<OsString>) -> Hazard {
    let whole = |name: &OsString| {
        if name == "@{-1}" { name.clone() } else { OsString::from_iter([folder.as_ref(), name.as_os_str()]) }
    };
    Hazard::Refs { names: names.iter().map(whole).collect(), kept, overwrites_files: false }
}

impl Command {
    /// Whether it is a `git stash` that takes every ignored file out of the work tree.
    pub fn stashes_all_ignored_files(&self) -> bool {
        let Some(rest) = self.arguments.get(self.git_flags.len() + 1..).filter(|_| self.summary == "git stash") else {
            return false;
        };
        let options = Options::read(rest, "-m --message --pathspec-fr|om-file");
        let takes_every_path = matches!(&options.words()[..], [] | ["push"] | ["save", ..]);
        options.has("-a --all") && takes_every_path && !options.has("--pathspec-fr|om-file")
    }

    /// Where `git worktree add` or `move` puts one, from the folder in which it is run.
    pub fn new_worktree(&self) -> Option<std::path::PathBuf> {
        let start = self.arguments.iter().position(|word| word == "worktree")?;
        let options = Options::read(&self.arguments[start + 1..], "-b -B --reason");
        let path = match options.operands.first()?.to_str()? {
            "add" => options.operands.get(1)?,
            "move" => options.operands.get(2)?,
            _ => return None,
        };
        let moves = self.git_flags.windows(2).filter(|pair| pair[0] == "-C").map(|pair| &pair[1]);
        Some(moves.chain([path]).collect())
    }
}
