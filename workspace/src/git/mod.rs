//! Git's files: where a repository keeps them, and which of them make the host's git run programs.
//!
//! Configs, indexes, refs and objects are parsed by the confined `reader`. This process itself takes apart only the
//! lines of `.git`, `gitdir`, `commondir`, `HEAD` and `alternates`, and looks for URLs in reflogs.

pub mod cache;
mod config;
pub mod copy;
pub mod host;
pub mod ignore;
mod includes;
pub mod index;
mod inert;
pub mod kept;
pub mod locate;
pub mod packs;
pub mod reader;
pub mod reflog;
pub mod refs;
mod setting;
pub mod signing;
pub mod user_settings;
pub mod values;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use self::config::GitConfig;
use self::index::Index;
use self::reader::ReaderError;
use self::reader::protocol::HashKind;
use self::values::GitChange;
use crate::nofollow::read;
use crate::{Error, failed, resolve};

const MAX_CONFIGS: usize = 32;
const MAX_MODULE_DEPTH: usize = 16;
const GITS_OWN_FOLDERS: &[&str] = &["objects", "refs", "logs", "hooks", "lfs", "modules", "worktrees"];

#[derive(Clone)]
pub struct GitRepository {
    pub work_tree: PathBuf,
    /// Holds this work tree's HEAD and index.
    pub own: PathBuf,
    /// Holds the objects, config and hooks. For a linked worktree it is another folder.
    pub common: PathBuf,
    /// Its git folder lies elsewhere, and only its `.git`, which a sandbox could have written, says so.
    /// It may be any repository of the user's, so its refs, remotes, index and objects are not read.
    pub is_foreign: bool,
    /// The object folders of other repositories that the session may read too.
    pub granted_alternates: Vec<PathBuf>,
}

/// What makes the host's git run programs. Each path may be absent, and has its links unresolved.
#[derive(Default)]
pub struct Controls {
    pub paths: Vec<PathBuf>,
    /// Those of them that a config includes.
    pub included: Vec<PathBuf>,
    /// Where they were found: the git folders of the repository, its worktrees and its submodules.
    pub git_folders: Vec<PathBuf>,
    /// The folder `_` among the hooks, which husky writes anew at each install.
    pub hook_shims: Vec<PathBuf>,
    /// Where each submodule's config says that its files are.
    pub module_trees: Vec<PathBuf>,
    /// The configs that the git reader failed on. They may name more.
    pub failures: Vec<Error>,
}

impl GitRepository {
    /// It need not be a working one: a session could break it, and mend it once the next scan has passed it by.
    pub fn at(work_tree: &Path) -> Option<Self> {
        let own = Self::named_by(work_tree)?;
        // `commondir` is not read: a sandbox could aim it anywhere.
        let above = own.parent().filter(|parent| parent.ends_with("worktrees") && !own.ends_with(".git"));
        let is_common = |above: &&Path| is_git_folder(above) || own.join("commondir").exists();
        let common = above.and_then(Path::parent).filter(is_common).unwrap_or(&own).to_owned();
        let found = own.is_dir().then(|| Self::new(work_tree, own, common))?;
        Some(Self { is_foreign: !found.common.starts_with(work_tree) && !found.names_its_work_tree(), ..found })
    }

    pub fn new(work_tree: &Path, own: PathBuf, common: PathBuf) -> Self {
        Self { work_tree: work_tree.to_owned(), own, common, is_foreign: false, granted_alternates: Vec::new() }
    }

    /// By the folder that holds its HEAD. Its work tree is known only if that folder is a `.git`.
    pub fn of_git_folder(own: &Path) -> Self {
        let list = own.parent().filter(|list| list.ends_with("worktrees") && own.join("commondir").exists());
        let work_tree = own.parent().filter(|_| own.ends_with(".git")).unwrap_or(own);
        Self::new(work_tree, own.to_owned(), list.and_then(Path::parent).unwrap_or(own).to_owned())
    }

    /// The file by which a user knows that value, wherever git really keeps it.
    pub fn path_of(&self, change: &GitChange) -> PathBuf {
        match change {
            GitChange::Ref { name, .. } => self.ref_path(name),
            GitChange::Index(_) => self.own.join("index"),
            GitChange::Stash { .. } => self.ref_path(values::STASH),
        }
    }

    /// Where git keeps this ref while it is loose.
    pub fn ref_path(&self, name: &[u8]) -> PathBuf {
        let is_own = ["HEAD", "refs/bisect/", "refs/worktree/", "refs/rewritten/"].map(str::as_bytes);
        if is_own.iter().any(|start| name.starts_with(start)) { &self.own } else { &self.common }.join(as_path(name))
    }

    /// Where the `.git` of this work tree leads, though nothing may be there.
    pub fn named_by(work_tree: &Path) -> Option<PathBuf> {
        let entry = resolve(&work_tree.join(".git")).ok()?.real;
        Some(entry.is_file().then(|| pointer(&entry, b"gitdir: ", work_tree)).flatten().unwrap_or(entry))
    }

    pub fn unless_foreign(&self) -> Option<&Self> {
        (!self.is_foreign).then_some(self)
    }

    /// Unless it is a link that leads out of the repository.
    fn config(&self) -> Option<GitConfig> {
        let real = resolve(&self.unless_foreign()?.common.join("config")).ok()?.real;
        (real.starts_with(&self.common) || real.starts_with(&self.work_tree)).then(|| GitConfig::at(&real).ok())?
    }

    /// A git folder with no work tree. Its config is the one sign that a session cannot take away.
    pub fn bare(folder: &Path) -> Option<Self> {
        let is_ruled_out = |config: GitConfig| config.last("core", "repositoryformatversion").is_none();
        let is_bare = is_git_folder(folder) || !GitConfig::at(&folder.join("config")).is_ok_and(is_ruled_out);
        is_bare.then(|| Self::new(folder, folder.to_owned(), folder.to_owned()))
    }

    /// Whether it is a submodule, whose git folder `top` keeps, and which names no hooks by their place in its work tree.
    pub fn is_a_movable_module_of(&self, top: &Self) -> bool {
        let is_rooted =
            |setting: &setting::Setting| setting.key == "hookspath" || setting.section.starts_with("include");
        self.own == self.common
            && self.config().is_some_and(|config| !config.0.iter().any(is_rooted))
            && self.has_head()
            && self.own.strip_prefix(&top.common).is_ok_and(|inside| inside.iter().any(|name| name == "modules"))
    }

    pub fn has_head(&self) -> bool {
        self.own.join("HEAD").exists()
    }

    /// The `.git` file is the sandbox's to write, so only the way back shows whose git folder this is.
    pub fn names_its_work_tree(&self) -> bool {
        if self.own.starts_with(&self.work_tree) {
            return false;
        }
        if self.own != self.common {
            return pointer(&self.own.join("gitdir"), b"", &self.own) == Some(self.work_tree.join(".git"));
        }
        let config = GitConfig::at(&self.own.join("config")).unwrap_or_default();
        config
            .last("core", "worktree")
            .and_then(|named| resolve(&self.own.join(as_path(named))).ok())
            .is_some_and(|to| to.real == self.work_tree)
    }

    /// The `.git` files that the list of linked worktrees names, and that name their entry in it in turn.
    pub fn linked_entries(&self) -> Vec<PathBuf> {
        let listed = open_subfolders(&self.common.join("worktrees"), &mut Vec::new());
        listed.iter().filter_map(|own| linked_entry(own)).collect()
    }

    /// The folders that the list of linked worktrees names, as they are spelled there. They need not exist.
    pub fn listed_work_trees(&self) -> Vec<PathBuf> {
        let listed = |own: PathBuf| {
            let entry = read(&own.join("gitdir"), 1 << 16).ok()?;
            as_path(entry.trim_ascii_end()).parent().map(Path::to_owned)
        };
        open_subfolders(&self.common.join("worktrees"), &mut Vec::new()).into_iter().filter_map(listed).collect()
    }

    /// The object folders of other repositories, as `git clone --shared` leaves them.
    pub fn alternates(&self) -> Vec<PathBuf> {
        let objects = self.common.join("objects");
        let list = read(&objects.join("info/alternates"), 1 << 20).unwrap_or_default();
        let lines = list.split(|&byte| byte == b'\n').filter(|line| !line.is_empty() && !line.starts_with(b"#"));
        lines.filter_map(|line| Some(resolve(&objects.join(as_path(line))).ok()?.real)).collect()
    }

    pub fn branch(&self) -> Option<String> {
        branch_named_by(&read(&self.unless_foreign()?.own.join("HEAD"), 4096).ok()?)
    }

    /// Where git puts an object that it has just made.
    pub fn loose(&self, id: &str) -> PathBuf {
        let (folder, name) = id.split_at_checked(2).unwrap_or_default();
        self.common.join("objects").join(folder).join(name)
    }

    pub fn hash_kind(&self) -> HashKind {
        match self.config().unwrap_or_default().last("extensions", "objectformat") {
            Some(format) if format.eq_ignore_ascii_case(b"sha256") => HashKind::Sha256,
            _ => HashKind::Sha1,
        }
    }

    /// Its entries at or beneath `names`, or with `None` all.
    pub fn index(&self, names: Option<Vec<Vec<u8>>>) -> Result<Index, ReaderError> {
        if self.is_foreign {
            Ok(Index::default())
        } else {
            Index::read(&self.own.join("index"), self.hash_kind(), names)
        }
    }

    pub fn remote_urls(&self) -> Vec<String> {
        let config = self.config().unwrap_or_default();
        config.values("remote", "url").map(|(_, url)| String::from_utf8_lossy(url).into()).collect()
    }

    pub fn push_urls(&self, user_files: &[PathBuf]) -> Vec<String> {
        let Some(own) = self.config() else { return Vec::new() };
        let is_url = |setting: &&setting::Setting| setting.is("remote", "url") || setting.is("remote", "pushurl");
        let written: Vec<_> = own.0.iter().filter(is_url).filter_map(|setting| setting.value.clone()).collect();
        let mut urls = written.clone();
        for file in user_files.iter().filter_map(|path| GitConfig::at(path).ok()).chain([own]) {
            for (base, short) in file.values("url", "insteadof").chain(file.values("url", "pushinsteadof")) {
                let rests = written.iter().filter_map(|url| url.strip_prefix(short));
                urls.extend(rests.map(|rest| [base.unwrap_or_default(), rest].concat()));
            }
        }
        urls.iter().map(|url| String::from_utf8_lossy(url).into()).collect()
    }

    pub fn controls(&self, home: &Path) -> Controls {
        let entry = self.work_tree.join(".git");
        let mut paths = Vec::from_iter(entry.symlink_metadata().is_ok_and(|status| !status.is_dir()).then_some(entry));
        // A link to a folder is pinned by the paths that pass through it.
        paths.retain(|entry| !entry.is_dir());
        let is_plain = self.own == self.common && self.own != self.work_tree && paths.is_empty();
        let start = if is_plain { &self.work_tree.join(".git") } else { &self.common };
        let mut controls = Controls { paths, ..Controls::default() };
        self.add_git_folder(start, home, 0, &mut controls);
        controls
    }

    fn add_git_folder(&self, folder: &Path, home: &Path, depth: usize, controls: &mut Controls) {
        if is_closed(folder) {
            return controls.paths.push(folder.to_owned());
        }
        let mut configs = vec![folder.join("config"), folder.join("config.worktree")];
        let mut hooks = vec![folder.join("hooks")];
        controls.paths.push(folder.join("commondir"));
        controls.git_folders.push(folder.to_owned());
        for worktree in open_subfolders(&folder.join("worktrees"), &mut controls.paths) {
            // With no `commondir`, git takes it for a repository of its own.
            if !worktree.join("commondir").exists() && depth < MAX_MODULE_DEPTH {
                self.add_git_folder(&worktree, home, depth + 1, controls);
            }
            controls.paths.extend(["commondir", "gitdir"].map(|name| worktree.join(name)));
            configs.push(worktree.join("config.worktree"));
            self.add_modules(&worktree.join("modules"), home, depth, controls);
            controls.git_folders.push(worktree);
        }
        let expand = |base: &Path, value: &[u8]| match value.strip_prefix(b"~/") {
            Some(rest) => home.join(as_path(rest)),
            None => base.join(as_path(value)),
        };
        let mut includes_left = MAX_CONFIGS;
        while let Some(path) = configs.pop() {
            let config = GitConfig::at(&path).map_err(|error| controls.failures.push(failed("read", &path)(error)));
            let config = config.unwrap_or_default();
            // A submodule's work tree is met in the walk, as a repository of its own.
            let named = config.values("core", "hookspath").filter(|(_, named)| depth == 0 && !named.is_empty());
            hooks.extend(named.map(|(_, named)| expand(&self.work_tree, named)));
            let trees = config.values("core", "worktree").filter(|_| depth > 0);
            controls.module_trees.extend(trees.map(|(_, named)| folder.join(as_path(named))));
            let includes = config.values("include", "path").chain(config.values("includeif", "path"));
            for (_, included) in includes.take(includes_left) {
                let included = expand(path.parent().unwrap_or(folder), included);
                controls.included.push(included.clone());
                configs.push(included);
                includes_left -= 1;
            }
            controls.paths.push(path);
        }
        for hooks in hooks {
            let shims = if hooks.ends_with("_") { hooks.clone() } else { hooks.join("_") };
            controls.hook_shims.extend((shims.starts_with(&self.work_tree) && shims.is_dir()).then_some(shims));
            // A hook is often a link to a script in the work tree.
            let entries = fs::read_dir(&hooks).into_iter().flatten().flatten();
            controls.paths.extend(
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|link| link.path()),
            );
            controls.paths.push(hooks);
        }
        self.add_modules(&folder.join("modules"), home, depth, controls);
    }

    /// A submodule's name may have slashes, so its git folder can be at any depth.
    fn add_modules(&self, folder: &Path, home: &Path, depth: usize, controls: &mut Controls) {
        if !folder.is_dir() {
            return;
        }
        // The config is sealed, so it is the one sign that a session cannot take away. It can plant one,
        // though, so the search goes on beside git's own folders.
        let is_module = folder.join("config").is_file() || is_git_folder(folder);
        if is_module {
            self.add_git_folder(folder, home, depth + 1, controls);
        }
        for inner in open_subfolders(folder, &mut controls.paths).into_iter().filter(|_| depth < MAX_MODULE_DEPTH) {
            if !(is_module && GITS_OWN_FOLDERS.iter().any(|name| inner.ends_with(name))) {
                self.add_modules(&inner, home, depth + 1, controls);
            }
        }
    }
}

/// From the content of `HEAD`.
pub fn branch_named_by(head: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(head.trim_ascii_end().strip_prefix(b"ref: refs/heads/")?).into())
}

fn is_git_folder(folder: &Path) -> bool {
    folder.join("HEAD").is_file() && folder.join("objects").is_dir()
}

/// What cannot be searched is sealed whole, so that no session can open it again.
pub fn is_closed(folder: &Path) -> bool {
    folder.is_dir() && access(folder, AccessFlags::R_OK | AccessFlags::X_OK).is_err()
}

/// The closed ones go to `sealed` instead.
fn open_subfolders(folder: &Path, sealed: &mut Vec<PathBuf>) -> Vec<PathBuf> {
    if is_closed(folder) {
        sealed.push(folder.to_owned());
        return Vec::new();
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path());
    let (closed, open): (Vec<_>, _) = folders.partition(|folder| is_closed(folder));
    sealed.extend(closed);
    open
}

/// The real path that a one-line file names.
fn pointer(file: &Path, prefix: &[u8], base: &Path) -> Option<PathBuf> {
    let line = read(file, 1 << 20).ok()?;
    Some(resolve(&base.join(as_path(line.strip_prefix(prefix)?.trim_ascii_end()))).ok()?.real)
}

/// The `.git` file of the linked worktree that has this git folder, if each of the two names the other.
pub fn linked_entry(own: &Path) -> Option<PathBuf> {
    let entry = pointer(&own.join("gitdir"), b"", own)?;
    (pointer(&entry, b"gitdir: ", entry.parent()?)? == own).then_some(entry)
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
