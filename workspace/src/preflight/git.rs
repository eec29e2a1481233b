//! Asks git about one repository, through the probe.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use policy::{Command, Hazard};

use super::{Loss, Preflight};
use crate::git::{GitRepository, as_path};
use crate::history::History;
use crate::nofollow::within;

pub struct GitProbe<'a> {
    pub preflight: &'a Preflight<'a>,
    flags: Vec<OsString>,
    pub repository: GitRepository,
    pub hash: gix_hash::Kind,
}

pub struct CommitChanges {
    pub id: String,
    pub subject: String,
    /// Each path that it changes, with the old and the new blob.
    pub changes: Vec<(PathBuf, String, String)>,
}

/// One line of `git status`.
pub struct StatusEntry {
    pub path: PathBuf,
    /// The blob in the index, if that differs from the commit's.
    pub staged: Option<String>,
    pub differs_from_index: bool,
    pub is_untracked: bool,
}

pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|field| !field.is_empty())
}

pub fn words(text: &str) -> Vec<OsString> {
    text.split(' ').map(OsString::from).collect()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl<'a> GitProbe<'a> {
    /// `None` if those `flags` lead to no work tree in the workspace.
    pub fn open(preflight: &'a Preflight<'a>, flags: Vec<OsString>) -> io::Result<Option<Self>> {
        let (code, top) = (preflight.probe)(
            preflight.own_program("git"),
            &[&flags[..], &words("rev-parse --show-toplevel")].concat(),
            b"",
        )?;
        let top = as_path(top.strip_suffix(b"\n").unwrap_or_default());
        let scope = preflight.journal().scope.clone();
        let top = scope.roots.first().filter(|_| code == 0 && top.is_absolute()).and_then(|root| within(root, top));
        // With `--git-dir`, a work tree may have no `.git`.
        let apart = |top: &Path| GitRepository::new(top, top.join(".git"), top.join(".git"));
        let repository = top.map(|top| scope.repository_at(&top).unwrap_or_else(|| apart(&top)));
        Ok(repository.map(|repository| Self { preflight, flags, hash: repository.hash_kind().into(), repository }))
    }

    /// The session chooses which program answers as git, so a name that leads out of the work tree counts as none.
    fn file(&self, name: &[u8]) -> Option<PathBuf> {
        within(&self.repository.work_tree, as_path(name))
    }

    pub fn losses(&self, hazard: &Hazard) -> io::Result<Vec<Loss>> {
        match hazard {
            Hazard::Files { paths, .. } => self.preflight.removal(
                paths.iter().map(|path| self.in_folder(path.as_bytes())).collect::<io::Result<Vec<_>>>()?.into_iter(),
                true,
            ),
            Hazard::Cleaned { arguments, is_forced } => self.cleaned(arguments, *is_forced),
            Hazard::Changes { pathspecs, worktree, staged, source } => {
                self.overwritten(pathspecs, *worktree, *staged, source.as_deref())
            }
            Hazard::Checkout { operands, is_forced } => {
                let source = operands.first().filter(|name| *name == "-" || self.resolve(name).is_some());
                match &operands[usize::from(source.is_some())..] {
                    [] if !is_forced => Ok(Vec::new()),
                    pathspecs => self.overwritten(
                        pathspecs,
                        true,
                        source.is_some() || pathspecs.is_empty(),
                        source.map(OsString::as_os_str),
                    ),
                }
            }
            Hazard::Refs { names, kept, overwrites_files } => {
                self.dropped_refs(names, kept.as_deref(), *overwrites_files)
            }
            Hazard::Merge => self.merge_in_progress(),
            Hazard::Submodules => self.submodules(),
            Hazard::Stash(which) => self.dropped_stashes(which.as_deref()),
            Hazard::Reflog => self.dropped(&words("--reflog"), &words("--all"), false),
            Hazard::Rebase { upstream, branch, is_forced } => {
                self.published(upstream.as_deref(), branch.as_deref(), *is_forced)
            }
            Hazard::Push { sources, takes_all } => self.guarded_commits(sources, *takes_all),
            Hazard::Found(_) | Hazard::Pin(_) | Hazard::Downgrade => Ok(Vec::new()),
        }
    }

    /// What a command that overwrites these files would destroy in the submodules among them.
    pub fn within_submodules(&self, pathspecs: &[OsString]) -> io::Result<Vec<Loss>> {
        let Command { summary, arguments, .. } = self.preflight.command;
        let has = |flag: &str| arguments.iter().any(|word| word.as_bytes().starts_with(flag.as_bytes()));
        let is_usual =
            || io::Result::Ok(self.try_run("config --bool submodule.recurse", &[], b"")? == Some("true\n".into()));
        if !self.repository.work_tree.join(".gitmodules").exists()
            || !(summary == "git rm" || has("--recurse") || (!has("--no-recurse") && is_usual()?))
        {
            return Ok(Vec::new());
        }
        let folders = self.submodule_folders(pathspecs)?;
        if summary == "git rm" {
            return self.preflight.removal(folders.into_iter(), true);
        }
        let mut losses = Vec::new();
        for folder in folders {
            let inner = GitProbe::open(self.preflight, vec!["-C".into(), folder.clone().into()])?;
            if let Some(inner) =
                inner.filter(|inner| inner.repository.work_tree == folder && folder != self.repository.work_tree)
            {
                losses.extend(inner.overwritten(&[], true, true, None)?);
            }
        }
        Ok(losses)
    }

    /// `None` if git refuses.
    pub fn try_run(&self, command: &str, more: &[OsString], input: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let (code, output) = (self.preflight.probe)(
            self.preflight.own_program("git"),
            &[&self.flags[..], &words(command), more].concat(),
            input,
        )?;
        Ok((code == 0).then_some(output))
    }

    pub fn run(&self, command: &str, more: &[OsString], input: &[u8]) -> io::Result<Vec<u8>> {
        self.try_run(command, more, input)?.ok_or_else(|| io::Error::other(format!("`git {command}` failed")))
    }

    pub fn lines(&self, command: &str, more: &[OsString]) -> io::Result<Vec<String>> {
        Ok(text(&self.run(command, more, b"")?).lines().map(str::to_owned).collect())
    }

    /// The commit that `name` stands for.
    pub fn resolve(&self, name: &OsStr) -> Option<OsString> {
        let commit = OsString::from_iter([name, "^{commit}".as_ref()]);
        Some(text(&self.try_run("rev-parse -q --verify --end-of-options", &[commit], b"").ok()??).trim().into())
    }

    /// From the folder in which git runs, which `-C` may have changed.
    fn in_folder(&self, path: &[u8]) -> io::Result<PathBuf> {
        let prefix = self.run("rev-parse --show-prefix", &[], b"")?;
        Ok(self.repository.work_tree.join(as_path(prefix.strip_suffix(b"\n").unwrap_or_default())).join(as_path(path)))
    }

    fn cleaned(&self, arguments: &[OsString], is_forced: bool) -> io::Result<Vec<Loss>> {
        if !is_forced
            && self.try_run("config --bool clean.requireForce", &[], b"")?.is_none_or(|value| value != b"false\n")
        {
            return Ok(Vec::new());
        }
        let folder = self.in_folder(b"")?;
        let report = self.try_run("clean -n", arguments, b"")?.unwrap_or_default();
        let named = report.split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"Would remove "));
        self.preflight.removal(
            named.filter_map(|name| Some(folder.join(as_path(&gix_quote::ansi_c::undo(name.into()).ok()?.0)))),
            true,
        )
    }

    pub fn status(&self, pathspecs: &[OsString], with_untracked: bool) -> io::Result<Vec<StatusEntry>> {
        let untracked = if with_untracked { "all" } else { "no" };
        let command =
            format!("status --porcelain=v2 -z --no-renames --ignore-submodules=all --untracked-files={untracked} --");
        let dirty = |line: &[u8]| {
            let columns = match line.first()? {
                b'1' => 9,
                b'u' => 11,
                b'?' => 2,
                _ => return None,
            };
            let parts: Vec<_> = line.splitn(columns, |&byte| byte == b' ').collect();
            let path = self.file(parts.last()?)?;
            let codes = *parts.get(1)?;
            let staged = parts.get(7).filter(|_| columns == 9 && !codes.starts_with(b".")).map(|blob| text(blob));
            Some(StatusEntry {
                path,
                staged,
                differs_from_index: columns != 9 || !codes.ends_with(b"."),
                is_untracked: columns == 2,
            })
        };
        Ok(fields(&self.run(&command, pathspecs, b"")?).filter_map(dirty).collect())
    }

    /// Each path in the index with its blob, and whether git still looks at that file.
    pub fn index(&self) -> io::Result<HashMap<PathBuf, (String, bool)>> {
        let entry = |line: &[u8]| {
            let (head, path) = line.split_at(line.iter().position(|&byte| byte == b'\t')?);
            Some((self.file(&path[1..])?, (text(head).split(' ').nth(2)?.to_owned(), head.starts_with(b"H"))))
        };
        Ok(fields(&self.run("ls-files -z -s -v --full-name :/", &[], b"")?).filter_map(entry).collect())
    }

    pub fn paths(&self, command: &str, more: &[OsString], input: &[u8]) -> io::Result<HashSet<PathBuf>> {
        Ok(fields(&self.try_run(command, more, input)?.unwrap_or_default())
            .filter_map(|path| self.file(path))
            .collect())
    }

    pub fn commits(&self, ids: &[String]) -> io::Result<Vec<CommitChanges>> {
        const LOG: &str = "log --no-walk=unsorted --stdin -m --first-parent --root --raw -z --no-abbrev --no-renames \
            --no-show-signature --format=%H%x20%s";
        let output = if ids.is_empty() { Vec::new() } else { self.run(LOG, &[], ids.join("\n").as_bytes())? };
        let mut commits = Vec::<CommitChanges>::new();
        let mut fields = fields(&output);
        while let Some(field) = fields.next().map(|field| text(field.trim_ascii_start())) {
            match (field.split(' ').collect::<Vec<_>>().as_slice(), commits.last_mut()) {
                ([mode, _, old, new, _], Some(commit)) if mode.starts_with(':') => {
                    let path = fields.next().and_then(|name| self.file(name));
                    commit.changes.extend(path.map(|path| (path, (*old).into(), (*new).into())));
                }
                ([id, subject @ ..], _) => {
                    commits.push(CommitChanges { id: (*id).into(), subject: subject.join(" "), changes: Vec::new() })
                }
                ([], _) => {}
            }
        }
        Ok(commits)
    }

    /// Each path with each blob that it has in the latest commits of `tips`.
    pub fn recent(&self, tips: &[OsString]) -> io::Result<HashSet<(PathBuf, String)>> {
        let changes = self.commits(&self.lines("rev-list -n 50", tips)?)?.into_iter().flat_map(|commit| commit.changes);
        Ok(changes.flat_map(|(path, old, new)| [(path.clone(), old), (path, new)]).collect())
    }

    /// Those of the index, of HEAD, and of the commit that the session started at.
    pub fn held_blobs(&self) -> io::Result<HashSet<String>> {
        let first = History::first_head(&self.repository, &self.preflight.journal());
        let mut blobs: HashSet<_> = self.index()?.into_values().map(|(blob, _)| blob).collect();
        for commit in first.map(|id| id.to_string()).into_iter().chain(["HEAD".into()]) {
            let tree = self.try_run("ls-tree -r -z --full-tree", &[commit.into()], b"")?.unwrap_or_default();
            blobs.extend(fields(&tree).filter_map(|line| Some(text(line).split([' ', '\t']).nth(2)?.to_owned())));
        }
        Ok(blobs)
    }

    /// What is staged, and each conflict with whatever was done to resolve it.
    fn merge_in_progress(&self) -> io::Result<Vec<Loss>> {
        let paths = self.paths("diff --cached -z --name-only --no-renames --no-relative", &[], b"")?;
        let pathspecs: Vec<_> = paths.iter().map(literal).collect();
        if pathspecs.is_empty() { Ok(Vec::new()) } else { self.overwritten(&pathspecs, true, true, None) }
    }

    fn submodules(&self) -> io::Result<Vec<Loss>> {
        self.preflight.removal(self.submodule_folders(&[])?.into_iter(), true)
    }

    /// With no `pathspecs`, all.
    fn submodule_folders(&self, pathspecs: &[OsString]) -> io::Result<Vec<PathBuf>> {
        let all = [":/".into()];
        let entries =
            self.run("ls-files -z -s --full-name --", if pathspecs.is_empty() { &all } else { pathspecs }, b"")?;
        let folders =
            fields(&entries).filter_map(|line| line.strip_prefix(b"160000 ")?.splitn(2, |&byte| byte == b'\t').nth(1));
        Ok(folders.filter_map(|folder| self.file(folder)).collect())
    }
}

/// A pathspec for this very path.
pub fn literal(path: impl AsRef<OsStr>) -> OsString {
    OsString::from_iter([":(literal)".as_ref(), path.as_ref()])
}
