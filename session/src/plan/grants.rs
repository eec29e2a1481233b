//! The workspace and the paths in `[files]`, each checked before it is shown.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use nix::unistd::{AccessFlags, access};
use profiles::Loaded;
use runtime::Access;

use super::generated;
use crate::context::Context;
use crate::control::is_control_socket;

/// The session has its own of each, and nothing of the host's can take its place.
const OWN_FOLDERS: &[&str] = &["/etc", "/dev", "/run", "/sys"];
const OWN_TREES: &[&str] = &["/proc", "/dev/pts", "/.masks", runtime::LINKED_GRANTS, generated::FOLDER];

/// Whoever writes here owns the machine.
const NEVER_WRITABLE: &[&str] =
    &["/usr", "/usr/bin", "/usr/sbin", "/usr/lib", "/bin", "/sbin", "/lib", "/boot", "/var"];

/// In the home. Programs look for these unasked, and work without them.
#[rustfmt::skip]
const LOGINS: &[&str] = &[
    ".npmrc", ".yarnrc.yml", ".cargo/credentials.toml", ".cargo/credentials", ".m2/settings.xml", ".gradle/gradle.properties",
    ".docker", ".azure", ".config/gcloud", ".config/gh", ".gitconfig", ".config/git", ".claude", ".claude.json", ".codex", ".gemini",
];

pub struct Grant {
    pub real: PathBuf,
    /// The links on the way from the path as it was written.
    pub links: Vec<PathBuf>,
    pub access: Access,
}

pub struct Grants(pub Vec<Grant>);

/// Why a path is never granted, or never proposed as a grant.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("it is the whole machine")]
    WholeMachine,
    #[error("it holds your whole home")]
    WholeHome,
    #[error("it is within Stockade's state, {}, which STOCKADE_HOME can move", .0.display())]
    WithinState(PathBuf),
    #[error("it holds Stockade's state, {}, which STOCKADE_HOME can move", .0.display())]
    HoldsState(PathBuf),
    #[error("each session has its own")]
    SessionsOwn,
    #[error("it is a system folder, which stays read-only")]
    SystemFolder,
    #[error("it holds your keys")]
    HoldsKeys,
    #[error("it may hold your keys")]
    MayHoldKeys,
}

#[derive(Debug, thiserror::Error)]
enum GrantError {
    #[error("{0}\nCheck the folders above it.")]
    Unresolved(std::io::Error),
    #[error("it does not exist\nCreate it, or take it out. Paths here have no wildcards or $variables.")]
    Absent,
    #[error("{0}\nName just the files or folders that the command needs.")]
    Forbidden(Obstacle),
    #[error("a socket carries data both ways\nGrant it with `write`.")]
    ReadOnlySocket,
    #[error("it is the control socket of a session, which no sandbox may reach\nTake that grant out.")]
    ControlSocket,
    #[error("{}\nStockade can grant only what you may do yourself.", .0.desc())]
    NotPermitted(nix::Error),
    #[error("{} is a link that a session could have made\nIf you mean {}, name that.", link.display(), real.display())]
    PlantedLink { link: PathBuf, real: PathBuf },
}

impl Grants {
    pub fn check(context: &Context, loaded: &Loaded) -> Result<Self> {
        let writable = |path: &Path| Grant { real: path.to_owned(), links: Vec::new(), access: Access::Write };
        let root = &context.workspace.root;
        if let Some(problem) = obstacle(&writable(root), context).or_else(|| holds_keys(root, context, loaded)) {
            bail!("{} cannot be the workspace: {problem}\nChange to a project's own folder first.", root.display());
        }
        super::ceiling::check_workspace(context, loaded)?;
        let git_folder =
            context.workspace.outside_git_folder().map(writable).filter(|grant| obstacle(grant, context).is_none());
        Self([writable(root)].into_iter().chain(git_folder).collect()).with_files(context, loaded)
    }

    /// Those of the profile alone, wherever it may be used.
    pub fn named(context: &Context, loaded: &Loaded) -> Result<Self> {
        Self(Vec::new()).with_files(context, loaded)
    }

    fn with_files(self, context: &Context, loaded: &Loaded) -> Result<Self> {
        let mut grants = self;
        let files = &loaded.profile.files;
        for (key, patterns) in [("secret", &files.secret), ("sealed", &files.sealed)] {
            let is_absolute = |pattern: &&Path| Path::new("/").join(pattern).starts_with(&context.workspace.root);
            if let Some(pattern) = patterns.anchored().find(is_absolute).filter(|path| path.iter().count() > 2) {
                bail!(
                    "the `{key}` pattern /{} would match nothing\nWrite it relative to the workspace.",
                    pattern.display()
                );
            }
        }
        let mut named = Vec::new();
        let lists = [
            ("read_if_present", &files.read_if_present, Access::Read),
            ("read", &files.read, Access::Read),
            ("write", &files.write, Access::Write),
        ];
        for (key, paths, access) in lists {
            let is_wanted = |path: &PathBuf| {
                key != "read_if_present"
                    || path.canonicalize().is_ok_and(|real| !real.starts_with(&context.workspace.root))
            };
            for (index, path) in paths.iter().enumerate().filter(|(_, path)| is_wanted(path)) {
                let refuse = move |problem: GrantError| {
                    let place = loaded.place(&["files", key, &index.to_string()]);
                    profiles::Error::new(place, format!("cannot grant {}: {problem}", path.display()))
                };
                named.push((Grant::resolve(path, access, context).map_err(refuse)?, refuse));
            }
        }
        let writable: Vec<PathBuf> = (grants.0.iter().chain(named.iter().map(|(grant, _)| grant)))
            .filter(|grant| grant.access == Access::Write)
            .map(|grant| grant.real.clone())
            .collect();
        for (grant, refuse) in named {
            grant.check_links(&writable, context).map_err(refuse)?;
            // Named for both, a path is writable. Named for reading, even the workspace is not.
            grants.0.retain(|known| known.real != grant.real);
            grants.0.push(grant);
        }
        Ok(grants)
    }

    /// An image brings its own, in place of those that the default profile finds in the home.
    pub fn drop_toolchains(&mut self, loaded: &Loaded) {
        let files = &loaded.profile.files;
        for (index, path) in files.read_if_present.iter().enumerate().filter(|(_, path)| !files.read.contains(path)) {
            if loaded.place(&["files", "read_if_present", &index.to_string()]).starts_with("default:") {
                self.0.retain(|grant| {
                    grant.access == Access::Write || !path.canonicalize().is_ok_and(|real| real == grant.real)
                });
            }
        }
    }

    /// The hooks that the user has for every repository are guards of theirs, so they run inside too.
    pub fn add_git_hooks(&mut self, git: &workspace::GitSettings, context: &Context, loaded: &Loaded) {
        let is_shown =
            |real: PathBuf| self.0.iter().any(|grant| real.starts_with(&grant.real)) || real.starts_with("/usr");
        let Some(folder) =
            git.hooks.as_ref().filter(|folder| folder.is_dir() && !folder.canonicalize().is_ok_and(is_shown))
        else {
            return;
        };
        // A hook is often a link to a script elsewhere.
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        for path in [folder.clone()].into_iter().chain(entries.filter(|path| path.is_symlink() && path.is_file())) {
            match Grant::check(&path, Access::Read, &loaded.profile.files.write, context) {
                Ok(grant) if grant.real.starts_with(&context.workspace.root) => {}
                Ok(grant) => self.0.push(grant),
                Err(error) => crate::output::say(&format!("note: your git hooks do not run inside: {error}")),
            }
        }
    }

    pub fn can_write(&self, path: &Path) -> bool {
        self.0.iter().any(|grant| grant.access == Access::Write && path.starts_with(&grant.real))
    }
}

impl Grant {
    /// The checks of a start, for a path that is named later. `writable` is all that the session has been able to write.
    pub fn check(path: &Path, access: Access, writable: &[PathBuf], context: &Context) -> Result<Self> {
        let checked = Self::resolve(path, access, context).and_then(|grant| {
            let own = (access == Access::Write).then(|| grant.real.clone());
            grant.check_links(&Vec::from_iter(writable.iter().cloned().chain(own)), context).map(|()| grant)
        });
        checked.map_err(|problem| anyhow!("cannot grant {}: {problem}", path.display()))
    }

    fn check_links(&self, writable: &[PathBuf], context: &Context) -> Result<(), GrantError> {
        let leads_out =
            |link: &&PathBuf| writable.iter().any(|area| link.starts_with(area) && !self.real.starts_with(area));
        match self.links.iter().find(leads_out).or_else(|| context.planted_link(&self.links, &self.real)) {
            Some(link) => Err(GrantError::PlantedLink { link: link.clone(), real: self.real.clone() }),
            None => Ok(()),
        }
    }

    fn resolve(path: &Path, wanted: Access, context: &Context) -> Result<Self, GrantError> {
        let resolved = workspace::resolve(path).map_err(GrantError::Unresolved)?;
        let status = resolved.real.metadata().map_err(|_| GrantError::Absent)?;
        let grant = Self { real: resolved.real, links: resolved.links, access: wanted };
        if let Some(obstacle) = obstacle(&grant, context) {
            return Err(GrantError::Forbidden(obstacle));
        }
        if is_control_socket(&status) {
            return Err(GrantError::ControlSocket);
        }
        if status.file_type().is_socket() && wanted == Access::Read {
            return Err(GrantError::ReadOnlySocket);
        }
        let needs = if wanted == Access::Write { AccessFlags::W_OK } else { AccessFlags::R_OK };
        access(&grant.real, needs).map_err(GrantError::NotPermitted)?;
        Ok(grant)
    }
}

/// Why Stockade would not propose this grant, if it would not.
pub fn objection(real: &Path, access: Access, context: &Context, loaded: &Loaded) -> Option<Obstacle> {
    let is_secret =
        |path: &Path| loaded.profile.files.secret.matches(path.strip_prefix("/").unwrap_or(path), path.is_dir());
    let is_login = |name: &&str| real.starts_with(context.home.join(name));
    obstacle(&Grant { real: real.to_owned(), links: Vec::new(), access }, context)
        .or_else(|| (real.ancestors().any(is_secret) || LOGINS.iter().any(is_login)).then_some(Obstacle::MayHoldKeys))
}

/// Starting in `~/.ssh` or `~/.config` is a slip, where a grant of it would be a choice.
fn holds_keys(root: &Path, context: &Context, loaded: &Loaded) -> Option<Obstacle> {
    let within_home = root.strip_prefix(&context.home).ok()?;
    let top = Path::new(within_home.iter().next()?);
    (loaded.profile.files.secret.matches(top, true) || within_home == Path::new(".config"))
        .then_some(Obstacle::HoldsKeys)
}

fn obstacle(grant: &Grant, context: &Context) -> Option<Obstacle> {
    let path = grant.real.as_path();
    let state = &context.state;
    let writes = grant.access == Access::Write;
    let is_among = |list: &[&str]| list.iter().any(|listed| path == Path::new(listed));
    Some(match () {
        () if path.parent().is_none() => Obstacle::WholeMachine,
        () if context.home.starts_with(path) => Obstacle::WholeHome,
        () if path.starts_with(&state.root) => Obstacle::WithinState(state.root.clone()),
        () if writes && state.links.iter().chain([&state.root]).any(|held| held.starts_with(path)) => {
            Obstacle::HoldsState(state.root.clone())
        }
        () if is_among(OWN_FOLDERS) || OWN_TREES.iter().any(|tree| path.starts_with(tree)) => Obstacle::SessionsOwn,
        () if writes && (is_among(NEVER_WRITABLE) || path.starts_with("/etc") || path.starts_with("/sys")) => {
            Obstacle::SystemFolder
        }
        () => return None,
    })
}
