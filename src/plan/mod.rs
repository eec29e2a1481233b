//! Turns a profile into the plain description that `runtime` builds, or says why it cannot be honoured.

mod environment;
mod generated;
mod grants;
mod guide;
mod keys;
mod mount_points;
mod protection;
mod provided;
pub mod reach;
pub mod rules;
mod system;
mod toolchains;

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use broker::Placeholders;
use profiles::Loaded;
use runtime::{Access, Command, Content, Limits, Mount, Owner, User, Walls, is_within};
use workspace::Survey;

pub use self::generated::trusted_authorities;
pub use self::grants::{Grants, objection};
use crate::context::Context;

pub struct Plan {
    pub walls: Walls,
    pub command: Command,
    /// Sealed paths with nothing at them yet, to be swept at the end.
    pub absent_seals: Vec<PathBuf>,
    /// The masked files that a reviewer may show.
    pub askable_secrets: Vec<PathBuf>,
    _mount_points: std::fs::File,
}

pub struct Ingredients<'a> {
    pub context: &'a Context,
    pub loaded: &'a Loaded,
    pub grants: &'a Grants,
    pub session: &'a str,
    pub placeholders: Placeholders,
    /// No variable that holds one enters.
    pub stored_keys: Vec<&'a str>,
    /// In PEM.
    pub authorities: String,
}

impl Ingredients<'_> {
    pub fn plan(&self, program: OsString, arguments: Vec<OsString>) -> Result<Plan> {
        let Self { context, loaded, grants, .. } = self;
        let (root, state) = (&context.workspace.root, &context.state);
        let owner = root.metadata()?;
        let user = User::for_workspace(owner.uid(), owner.gid());
        let private_home = state.private_home(root, &loaded.origins);
        state.create(&private_home)?;
        if user.replaces_root {
            // The folders above it keep other users out.
            std::os::unix::fs::chown(&private_home, Some(user.uid), Some(user.gid))?;
        }
        let mut survey =
            Survey::of(&context.workspace, &loaded.profile.files, &context.home, &state.of_workspace(root))?;
        for grant in grants.0.iter().filter(|grant| grant.access == Access::Write && grant.real != *root) {
            survey.seal_repository_at(&grant.real, &context.home);
        }
        let environment = environment::build(self);

        let mut view = View(system::mounts(loaded.profile.limits.temporary().0));
        let home = Content::Host { source: private_home.clone(), access: Access::Write, owner: Owner::Session };
        view.0.push(Mount { at: context.home.clone(), content: home });
        for grant in &grants.0 {
            view.0.push(host_mount(&grant.real, grant.access, Owner::User));
        }
        let toolchains = toolchains::find(self, &environment, &view);
        for toolchain in &toolchains {
            view.show_toolchain(&toolchain.real, &context.home);
        }
        let links =
            grants.0.iter().flat_map(|grant| &grant.links).chain(toolchains.iter().flat_map(|found| &found.links));
        let home_links = workspace::resolve(&context.named_home).map(|resolved| resolved.links).unwrap_or_default();
        links.chain(&home_links).for_each(|link| view.repeat_link(link));

        let (covers, absent_seals) = protection::covers(self, &survey, &mut view)?;
        view.0.extend(generated::files(self, user, &survey)?);
        provided::add(self, &mut view)?;
        context.workspace.other_work_trees().iter().for_each(|entry| view.feign(entry));
        let in_home = view.0.iter().filter_map(|mount| mount.at.strip_prefix(&context.home).ok());
        let _mount_points = mount_points::claim(&private_home, in_home.filter(|path| path.file_name().is_some()))
            .with_context(|| format!("cannot keep a list of mount points beside {}", private_home.display()))?;
        let askable_secrets = protection::askable_secrets(self, survey.secret);
        let limits = &loaded.profile.limits;
        let walls = Walls {
            user,
            mounts: view.0,
            covers,
            host_ports: loaded.profile.hosts.loopback_ports(),
            landlock_abi: runtime::confine::landlock_abi()?,
            limits: Limits {
                time: limits.time.map(|time| time.0),
                memory: limits.memory.map(|size| size.0),
                processes: limits.processes,
            },
            watches_reads: !askable_secrets.is_empty(),
            stage: None,
        };
        let command = Command {
            program,
            arguments,
            environment: environment.into_iter().collect(),
            directory: context.directory.clone(),
        };
        Ok(Plan { walls, command, absent_seals, askable_secrets, _mount_points })
    }
}

/// The mounts so far.
struct View(Vec<Mount>);

impl View {
    /// The access with which the host's own file at `path` is shown, if it is.
    fn access(&self, path: &Path) -> Option<Access> {
        match nearest(&self.0, path)?.content {
            Content::Host { access, owner: Owner::System | Owner::User, .. } => Some(access),
            _ => None,
        }
    }

    fn show_toolchain(&mut self, path: &Path, home: &Path) {
        if self.access(path).is_none() {
            self.0.push(host_mount(
                path,
                Access::Read,
                if path.starts_with(home) { Owner::User } else { Owner::System },
            ));
        }
    }

    /// Git prunes a linked worktree whose `.git` is missing, and with it any rebase that is under way there.
    fn feign(&mut self, entry: &Path) {
        let is_own = |mount: &Mount| {
            matches!(mount.content, Content::Host { owner: Owner::Session, .. } | Content::Temporary { .. })
        };
        if nearest(&self.0, entry).is_none_or(is_own) && !self.0.iter().any(|mount| is_within(&mount.at, entry)) {
            self.0.push(Mount { at: entry.to_owned(), content: Content::Link("not-granted".into()) });
        }
    }

    /// So that a path works inside as it was spelled outside.
    fn repeat_link(&mut self, link: &Path) {
        if self.access(link).is_none()
            && !self.0.iter().any(|mount| is_within(&mount.at, link))
            && let Ok(target) = link.read_link()
        {
            self.0.push(Mount { at: link.to_owned(), content: Content::Link(target) });
        }
    }
}

/// The mount that shows `path`.
fn nearest<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    mounts.iter().filter(|mount| is_within(path, &mount.at)).max_by_key(|mount| mount.at.as_os_str().len())
}

fn host_mount(path: &Path, access: Access, owner: Owner) -> Mount {
    Mount { at: path.to_owned(), content: Content::Host { source: path.to_owned(), access, owner } }
}
