//! The host's own git, behind walls. It reads and writes refs, the stash and the index under git's own locks.
//!
//! It gets none of the user's settings and runs no hook. It can reach only the repository's git folder, the alternates
//! that the session was granted, and the files that its config includes.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use gix_object::bstr::ByteSlice;
use nix::fcntl::OFlag;
use runtime::confine::host_git::HostGitWalls;

use super::GitRepository;
use super::values::{HEAD, RawId, RefTarget, ReflogEntry, STASH, StagedVersion};
use crate::{Resolved, nofollow, resolve};

/// Not `PATH`, which may lead through a workspace.
const PROGRAMS: &[&str] = &["/usr/local/bin/git", "/usr/bin/git", "/bin/git", "/run/current-system/sw/bin/git"];
const SETTINGS: &[&str] = &["core.hooksPath=/dev/null", "core.fsmonitor=", "core.commitGraph=false", "pack.threads=1"];
const MAX_SECONDS: u32 = 120;
const MAX_OUTPUT: u64 = 2 << 30;

#[derive(Clone)]
pub struct HostGit {
    pub repository: GitRepository,
    program: &'static str,
    includes: Vec<PathBuf>,
    /// A git folder that stands in for the repository's, with the same objects.
    shadow: Option<PathBuf>,
}

#[derive(Clone, Default)]
pub struct RefValues {
    /// With HEAD, and without the stash.
    pub refs: BTreeMap<Vec<u8>, RefTarget>,
    /// Oldest first.
    pub stashes: Vec<ReflogEntry>,
}

/// One run of git.
#[derive(Clone, Copy)]
pub struct GitCall<'a> {
    /// Its first arguments, with spaces between them.
    pub words: &'a str,
    pub more: &'a [&'a [u8]],
    /// The folders that it may write, from the top of the git folder.
    pub writes: &'a [&'a str],
    pub max_output: u64,
}

impl<'a> GitCall<'a> {
    pub fn reading(words: &'a str) -> Self {
        Self { words, more: &[], writes: &[], max_output: MAX_OUTPUT }
    }

    pub fn writing(words: &'a str, more: &'a [&'a [u8]]) -> Self {
        Self { words, more, writes: &[""], max_output: u64::MAX }
    }
}

impl HostGit {
    /// Fails if the host has no git, or none that can open this repository.
    pub fn of(repository: GitRepository) -> io::Result<Self> {
        let program = PROGRAMS.iter().find(|program| Path::new(program).exists());
        let program = program.ok_or_else(|| io::Error::other("there is no git in /usr/bin or /usr/local/bin"))?;
        let included = repository.controls(&home()).included;
        // A link in the work tree could have been aimed at any file.
        let is_direct = |way: &Resolved| {
            way.real.is_file() && !way.links.iter().any(|link| link.starts_with(&repository.work_tree))
        };
        let includes = included.iter().filter_map(|path| resolve(path).ok()).filter(is_direct).map(|way| way.real);
        let git = Self { includes: includes.collect(), repository, program, shadow: None };
        git.read("rev-parse --git-dir", b"").map(|_| git)
    }

    pub fn in_shadow(&self, folder: &Path) -> Self {
        Self { shadow: Some(folder.to_owned()), ..self.clone() }
    }

    pub fn read(&self, words: &str, input: &[u8]) -> io::Result<Vec<u8>> {
        self.call(GitCall::reading(words), input)
    }

    pub fn call(&self, call: GitCall<'_>, input: &[u8]) -> io::Result<Vec<u8>> {
        let mut output = Vec::new();
        self.run(call, file_with(input)?)?.read_to_end(&mut output).map(|_| output)
    }

    /// Returns its output. Files serve for its streams, so that neither side can block the other.
    pub fn run(&self, call: GitCall<'_>, input: File) -> io::Result<File> {
        let GitRepository { work_tree, own, common, .. } = &self.repository;
        let (mut output, mut errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut command = Command::new(self.program);
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(call.words.split(' '));
        command.args(call.more.iter().map(|word| OsStr::from_bytes(word))).env_clear().current_dir(work_tree);
        let [own, shared] = [own, common].map(|folder| self.shadow.as_ref().unwrap_or(folder));
        command.envs([("GIT_DIR", own), ("GIT_COMMON_DIR", shared), ("GIT_WORK_TREE", work_tree), ("HOME", &home())]);
        command.env("GIT_OBJECT_DIRECTORY", common.join("objects")).envs([
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("XDG_CONFIG_HOME", "/dev/null"),
            ("GIT_ATTR_NOSYSTEM", "1"),
            ("GIT_NO_LAZY_FETCH", "1"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("GIT_COMMITTER_NAME", "Stockade"),
            ("GIT_COMMITTER_EMAIL", "stockade@localhost"),
        ]);
        command.stdin(input).stdout(output.try_clone()?).stderr(errors.try_clone()?);
        let status = self.walls(call)?.run(&mut command)?;
        if status.success() {
            return output.rewind().map(|()| output);
        }
        let mut said = Vec::new();
        errors.rewind().and_then(|()| errors.take(4096).read_to_end(&mut said))?;
        let cause = said.lines().find(|line| line.starts_with(b"fatal") || line.starts_with(b"error"));
        let name = call.words.split(' ').next().unwrap_or_default();
        Err(io::Error::other(format!(
            "`git {name}` failed: {}",
            cause.map_or(status.to_string().into(), |line| line.to_str_lossy())
        )))
    }

    fn walls(&self, call: GitCall<'_>) -> io::Result<HostGitWalls> {
        let locate = |path: &PathBuf| nofollow::open(path, OFlag::O_PATH);
        let folder = File::from(locate(&self.repository.common)?);
        let owner = folder.metadata()?;
        let given = self.includes.iter().chain(&self.repository.granted_alternates).chain(&self.shadow);
        let mut walls = HostGitWalls {
            readable: given.flat_map(locate).collect(),
            user: (nix::unistd::geteuid().is_root() && owner.uid() != 0).then(|| (owner.uid(), owner.gid())),
            seconds: MAX_SECONDS,
            max_file_size: call.max_output,
            ..HostGitWalls::default()
        };
        walls.readable.push(folder.into());
        walls.writable.extend(call.writes.iter().flat_map(|name| locate(&self.repository.common.join(name))));
        Ok(walls)
    }

    /// The branch that each other work tree has checked out, by that one's git folder.
    pub fn branches_elsewhere(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let GitRepository { own, common, .. } = &self.repository;
        let linked = nofollow::children(&common.join("worktrees")).unwrap_or_default();
        let branch = |folder: PathBuf| {
            let head = folder
                .strip_prefix(common)
                .ok()
                .filter(|_| folder != *common)
                .unwrap_or("main-worktree".as_ref())
                .join("HEAD");
            let name = self
                .call(GitCall { more: &[head.as_os_str().as_bytes()], ..GitCall::reading("symbolic-ref -q") }, b"")
                .ok()?;
            Some((folder, name.trim_ascii_end().to_vec()))
        };
        linked.into_iter().chain([common.clone()]).filter(|folder| folder != own).filter_map(branch).collect()
    }

    pub fn values(&self) -> io::Result<RefValues> {
        let listed = self.read("for-each-ref --format=%(refname)%20%(objectname)%20%(symref)", b"")?;
        let entry = |line: &[u8]| match line.splitn_str(3, " ").collect::<Vec<_>>()[..] {
            [name, id, b""] => Some((name.to_vec(), RefTarget::Object(RawId::from_hex(id)?))),
            [name, _, target] => Some((name.to_vec(), RefTarget::Symbolic(target.to_vec()))),
            _ => None,
        };
        let mut refs = BTreeMap::from_iter(listed.lines().filter_map(entry));
        let head = match self.read("symbolic-ref -q HEAD", b"") {
            Ok(name) => Some(RefTarget::Symbolic(name.trim_ascii_end().to_vec())),
            Err(_) => {
                RawId::from_hex(self.read("rev-parse -q --verify HEAD", b"")?.trim_ascii_end()).map(RefTarget::Object)
            }
        };
        refs.extend(head.map(|head| (HEAD.to_vec(), head)));
        let log =
            refs.remove(STASH).map(|_| self.read("log -g --no-show-signature --format=%H%x20%gs refs/stash --", b""));
        let stash = |line: &[u8]| {
            let (id, message) = line.split_once_str(" ")?;
            Some(ReflogEntry { id: RawId::from_hex(id)?, message: message.to_vec() })
        };
        let mut stashes = Vec::from_iter(log.transpose()?.unwrap_or_default().lines().filter_map(stash));
        stashes.reverse();
        Ok(RefValues { refs, stashes })
    }

    /// Each file of the index, or of a commit.
    pub fn files(&self, commit: Option<&RawId>) -> io::Result<BTreeMap<Vec<u8>, Vec<StagedVersion>>> {
        let words = commit.map_or("ls-files -z -s -t".into(), |commit| format!("ls-tree -r -z --full-tree {commit}"));
        let entry = |line: &[u8]| {
            let (head, name) = line.split_once_str("\t")?;
            let (mode, id, stage) = match (head.to_str().ok()?.split(' ').collect::<Vec<_>>().as_slice(), commit) {
                (&[_, mode, id, stage], None) => (mode, id, stage.parse().ok()?),
                (&[mode, _, id], Some(_)) => (mode, id, 0),
                _ => return None,
            };
            let (mode, id) = (u32::from_str_radix(mode, 8).ok()?, RawId::from_hex(id.as_bytes())?);
            Some((
                name.to_vec(),
                StagedVersion { stage, mode, id, is_intended: false, skips_work_tree: head.starts_with(b"S") },
            ))
        };
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for (name, version) in self.read(&words, b"")?.split_str("\0").filter_map(entry) {
            files.entry(name).or_default().push(version);
        }
        Ok(files)
    }
}

impl RefValues {
    pub fn head(&self) -> Option<RawId> {
        commit_of_head(|name| self.refs.get(name).cloned())
    }
}

/// Git itself follows five symbolic refs.
pub fn commit_of_head(mut value_of: impl FnMut(&[u8]) -> Option<RefTarget>) -> Option<RawId> {
    let mut name = HEAD.to_vec();
    for _ in 0..5 {
        match value_of(&name)? {
            RefTarget::Object(id) => return Some(id),
            RefTarget::Symbolic(target) => name = target,
        }
    }
    None
}

pub fn file_with(bytes: &[u8]) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes).and_then(|()| file.rewind()).map(|()| file)
}

/// For `~` in a config.
fn home() -> PathBuf {
    std::env::var_os("HOME").map_or("/".into(), PathBuf::from)
}
