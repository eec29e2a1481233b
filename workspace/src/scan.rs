//! One walk of the workspace, to find what must be masked or sealed.

use std::io;
use std::path::{Path, PathBuf};

use profiles::{Files, Patterns};

use crate::git::GitRepository;
use crate::git::copy::needs_a_copy;
use crate::listing::{FolderListing, Lister};
use crate::stand_in::{SecretView, shown};
use crate::tracked::{Indexed, keep_untracked};
use crate::{Error, Workspace, failed, resolve};

/// A folder of more entries than this, all of them secret, takes one mask.
const MAX_MASKS_IN_A_SECRET_FOLDER: usize = 32;

#[derive(Default)]
pub struct WorkspaceScan {
    /// Real paths.
    pub secret: Vec<PathBuf>,
    /// Those of them that a tool must still be able to read, with what it gets instead.
    pub stand_ins: Vec<(PathBuf, Vec<u8>)>,
    /// As named: each may be absent, or pass through links.
    pub sealed: Vec<PathBuf>,
    /// Those of the sealed paths that `git config` writes.
    pub git_configs: Vec<PathBuf>,
    /// The real paths of the untracked files that those include, where they hold more than may enter.
    pub git_includes: Vec<PathBuf>,
    pub git_folders: Vec<PathBuf>,
    /// Sealed folders that a package's install script rewrites, so that the session needs a copy.
    pub hook_shims: Vec<PathBuf>,
    /// Where the host's git would check out each submodule.
    pub(crate) module_trees: Vec<PathBuf>,
    /// The files that would be sealed, if git did not track them.
    pub tracked_settings: Vec<PathBuf>,
    /// What the git reader failed on. With any, the lists above are incomplete.
    pub(crate) failures: Vec<Error>,
}

impl WorkspaceScan {
    /// `state_path` is a folder outside the walls that lasts from one session in this workspace to the next.
    pub fn of(workspace: &Workspace, classes: &Files, home: &Path, state_path: &Path) -> Result<Self, Error> {
        let mut scan = Self::best_effort(workspace, classes, home, state_path)?;
        scan.check().map(|()| scan)
    }

    /// For the sweep, which must take away all that it can find. No session may start on such a scan.
    pub(crate) fn best_effort(
        workspace: &Workspace,
        classes: &Files,
        home: &Path,
        state_path: &Path,
    ) -> Result<Self, Error> {
        let root = &workspace.root;
        let mut lister = Lister::new(root, classes, state_path.join("folders.bin"));
        let mut walk = Scanner {
            root,
            sealed: &classes.sealed,
            top: workspace.repository.as_ref(),
            scan: Self::default(),
            repositories: Vec::new(),
            pending: vec![(PathBuf::new(), false)],
        };
        while let Some((folder, is_masked)) = walk.pending.pop() {
            match lister.list(&folder) {
                Ok(listing) => walk.visit(&folder, is_masked, listing),
                Err(error) if folder.as_os_str().is_empty() => return Err(failed("search the workspace", root)(error)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                // A session could close a folder, and open it again once the next search has passed it by.
                Err(_) => walk.scan.secret.push(root.join(folder)),
            }
        }
        lister.remember();
        let Scanner { mut scan, repositories, .. } = walk;
        scan.secret.sort();
        scan.secret.dedup();
        // Settings that git tracks are guarded, and not sealed.
        let is_guarded = |path: &PathBuf| {
            path.strip_prefix(root).is_ok_and(|relative| classes.guards_instead(relative, path.is_dir()))
        };
        let settings = Vec::from_iter(scan.sealed.extract_if(.., |path| is_guarded(path)));
        let mut untracked = [&settings[..], &scan.secret].concat();
        repositories.iter().chain(&GitRepository::bare(root)).for_each(|repository| scan.seal(repository, home));
        // Git moves and removes a submodule's `.git` file. One that leads anywhere else is sealed, and so is swept.
        let is_a_module = |inner: &&GitRepository| {
            inner.work_tree != *root
                && repositories.iter().any(|top| !top.is_foreign && inner.is_a_movable_module_of(top))
        };
        let pointers =
            Vec::from_iter(repositories.iter().filter(is_a_module).map(|inner| inner.work_tree.join(".git")));
        scan.sealed.retain(|path| !pointers.contains(path) || path.is_symlink());
        untracked.extend(scan.git_includes.iter().cloned());
        let Indexed { mut tracked, unproven, failures } =
            keep_untracked(&mut untracked, &repositories, (root, &classes.secret), &state_path.join("tracked.json"))?;
        scan.failures.extend(failures);
        tracked.retain(|path| {
            is_guarded(path) && path.strip_prefix(root).is_ok_and(|path| classes.sealed.reaches(path, false))
        });
        scan.tracked_settings = tracked;
        scan.git_includes.retain(|path| untracked.contains(path));
        let is_secret = |path: &PathBuf| {
            path.ancestors().any(|above| scan.secret.binary_search_by(|known| known.as_path().cmp(above)).is_ok())
        };
        // The sweep must find one in a masked folder too.
        let is_sealed = |path: &&PathBuf| !is_secret(path) || settings.contains(path);
        let sealed = Vec::from_iter(untracked.iter().filter(is_sealed).cloned());
        scan.secret = untracked.into_iter().filter(is_secret).collect();
        scan.choose_stand_ins(&unproven);
        scan.sealed.extend(sealed);
        scan.sealed.extend(
            classes.sealed.literal().filter(|path| !classes.guards_instead(path, true)).map(|path| root.join(path)),
        );
        Ok(scan)
    }

    /// A copy with only what the host obeys.
    pub fn without_secrets(&self) -> Self {
        Self {
            sealed: self.sealed.clone(),
            git_configs: self.git_configs.clone(),
            git_includes: self.git_includes.clone(),
            git_folders: self.git_folders.clone(),
            ..Self::default()
        }
    }

    pub fn has_stand_in(&self, path: &Path) -> bool {
        self.stand_ins.iter().any(|(own, _)| own == path)
    }

    fn choose_stand_ins(&mut self, in_the_index: &[PathBuf]) {
        self.secret.retain(|path| match shown(path) {
            SecretView::Nothing => true,
            // `git commit -a` would commit a stand-in, and fails at a mask.
            SecretView::StandIn(_) if in_the_index.contains(path) => true,
            SecretView::StandIn(content) => {
                self.stand_ins.push((path.clone(), content));
                true
            }
            SecretView::Whole => false,
        });
    }

    /// For a granted folder other than the workspace, which is not searched.
    pub fn seal_repository_at(&mut self, folder: &Path, home: &Path) -> Result<(), Error> {
        for repository in GitRepository::at(folder).iter().chain(&GitRepository::bare(folder)) {
            self.seal(repository, home);
        }
        self.check()
    }

    fn check(&mut self) -> Result<(), Error> {
        self.failures.drain(..).next().map_or(Ok(()), Err)
    }

    fn seal(&mut self, repository: &GitRepository, home: &Path) {
        let controls = repository.controls(home);
        // A config can include a file of any name, which is then still the user's own.
        let is_config = |path: &&PathBuf| {
            (path.ends_with("config") || path.ends_with("config.worktree"))
                && controls.git_folders.iter().any(|folder| path.parent() == Some(folder))
        };
        self.git_configs.extend(controls.paths.iter().filter(is_config).cloned());
        let included = controls.included.iter().filter_map(|path| Some(resolve(path).ok()?.real));
        self.git_includes.extend(included.filter(|path| needs_a_copy(path)));
        self.git_folders.extend(controls.git_folders);
        self.hook_shims.extend(controls.hook_shims);
        self.module_trees.extend(controls.module_trees);
        self.sealed.extend(controls.paths);
        self.failures.extend(controls.failures);
    }
}

struct Scanner<'a> {
    root: &'a Path,
    sealed: &'a Patterns,
    top: Option<&'a GitRepository>,
    scan: WorkspaceScan,
    repositories: Vec<GitRepository>,
    /// Each with whether it lies in a secret folder. Only seals are looked for there: git may track a part of it,
    /// and a session may have made it.
    pending: Vec<(PathBuf, bool)>,
}

impl Scanner<'_> {
    fn visit(&mut self, folder: &Path, mut is_masked: bool, listing: &FolderListing) {
        let secrets = listing.notable.iter().filter(|entry| entry.is_secret && !entry.is_link).count();
        if !is_masked
            && secrets == listing.entries
            && secrets > MAX_MASKS_IN_A_SECRET_FOLDER
            && folder.parent().is_some()
        {
            self.scan.secret.push(self.root.join(folder));
            is_masked = true;
        }
        for entry in &listing.notable {
            let path = || self.root.join(folder).join(&entry.name);
            if entry.name == ".git" {
                let top = self.top.filter(|_| folder.as_os_str().is_empty()).cloned();
                match top.or_else(|| GitRepository::at(path().parent()?)) {
                    Some(repository) => self.repositories.push(repository),
                    None => self.scan.sealed.push(path()),
                }
                continue;
            }
            match (entry.is_sealed, entry.is_link) {
                (true, true) => {
                    let link = folder.join(&entry.name);
                    let root = self.root;
                    let own = self.sealed.matches(&link, false).then(|| link.clone());
                    self.scan
                        .sealed
                        .extend(self.sealed.through(&link).into_iter().chain(own).map(|path| root.join(path)));
                }
                (true, false) => self.scan.sealed.push(path()),
                (false, _) => {}
            }
            let is_secret = !is_masked && entry.is_secret && !(entry.is_folder && is_virtual_environment(&path()));
            if is_secret {
                self.add_secret(path(), entry.is_link);
            }
            if entry.is_searched {
                self.pending.push((folder.join(&entry.name), is_masked || is_secret));
            }
        }
    }

    /// A link holds nothing itself. What it leads to is the secret.
    fn add_secret(&mut self, path: PathBuf, is_link: bool) {
        if !is_link {
            return self.scan.secret.push(path);
        }
        let Ok(target) = resolve(&path) else { return };
        if target.real.is_file() && target.real.starts_with(self.root) {
            self.scan.secret.push(target.real);
            self.scan.sealed.push(path);
        }
    }
}

/// `.env` is also a common name for one of Python's.
fn is_virtual_environment(folder: &Path) -> bool {
    folder.ends_with(".env") && folder.join("pyvenv.cfg").is_file()
}
