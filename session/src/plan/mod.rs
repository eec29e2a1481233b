//! Turns a profile into the plain description that `runtime` builds, or says why it cannot be honoured.

mod environment;
mod generated;
mod grants;
mod guide;
mod in_image;
mod keys;
mod mount_points;
mod on_the_host;
mod protection;
mod provided;
pub mod reach;
pub mod rules;
mod runners;
mod system;
mod toolchains;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow};
use broker::Placeholders;
use profiles::{HostPattern, Loaded};
use runtime::{Access, Command, Content, Limits, Mount, Owner, User, Walls, Watching, is_within};
use workspace::WorkspaceScan;

pub use self::generated::{KNOWN_HOSTS, trusted_authorities};
pub use self::grants::{Grants, objection};
pub use self::protection::{Original, Protection};
use crate::context::Context;
use crate::mode::{Mode, Site};

pub struct Plan {
    pub walls: Walls,
    pub command: Command,
    pub protection: Protection,
    /// What a built-in profile would provide, and this mode cannot.
    pub unprovided: Vec<PathBuf>,
    /// The masked files that a reviewer may show.
    pub askable_secrets: Vec<PathBuf>,
    _mount_points: Option<std::fs::File>,
}

pub struct Ingredients<'a> {
    pub context: &'a Context,
    pub loaded: &'a Loaded,
    pub grants: &'a Grants,
    pub mode: &'a Mode,
    pub site: &'a Site,
    pub session: &'a str,
    pub placeholders: Placeholders,
    /// No variable that holds one enters.
    pub stored_keys: Vec<&'a str>,
    /// In PEM.
    pub authorities: String,
}

type Environment = BTreeMap<OsString, OsString>;

impl Ingredients<'_> {
    /// It is drawn for a root of Stockade's own, and then adapted to any other site.
    pub fn plan(&self, program: OsString, arguments: Vec<OsString>) -> Result<Plan> {
        let Self { context, loaded, grants, site, mode, .. } = self;
        let (root, state, user) = (&context.workspace.root, &context.state, self.user()?);
        let private_home = self.private_home(user)?;
        let mut survey =
            WorkspaceScan::of(&context.workspace, &loaded.profile.files, &context.home, &state.of_workspace(root))?;
        for grant in grants.0.iter().filter(|grant| grant.real != *root) {
            survey.seal_repository_at(&grant.real, &context.home)?;
        }
        let mut environment = environment::build(self);
        let mut view = self.view(private_home.as_deref(), &environment);
        let protection = protection::choose(self, &survey, &mut view)?;
        view.0.extend(generated::files(self, user, &survey)?);
        provided::add(self, &mut view)?;
        context.workspace.other_work_trees().iter().for_each(|entry| view.feign(entry));

        let (mut home, mut unprovided) = (&context.home, Vec::new());
        match (site, &private_home) {
            (Site::Host(folder), Some(private)) => {
                home = private;
                unprovided = on_the_host::adapt(self, folder, private, &mut view, &mut environment)?;
            }
            (Site::Container(container), _) => in_image::adapt(self, container, &mut view, &mut environment),
            _ => {}
        }
        let in_home = view
            .0
            .iter()
            .filter_map(|mount| mount.at.strip_prefix(home).ok())
            .filter(|path| path.file_name().is_some());
        let claim = |private: &PathBuf| {
            mount_points::claim(private, in_home)
                .with_context(|| format!("cannot keep a list of mount points beside {}", private.display()))
        };
        let _mount_points = private_home.as_ref().map(claim).transpose()?;
        let (askable_secrets, limits) = (protection::askable_secrets(self, &survey), &loaded.profile.limits);
        let walls = Walls {
            isolation: mode.isolation,
            user,
            mounts: view.0,
            covers: if mode.shares_the_host() { Vec::new() } else { protection.covers.clone() },
            host_ports: loaded.profile.hosts.loopback_ports(),
            landlock_abi: runtime::confine::landlock_abi()?,
            limits: Limits {
                time: limits.time.map(|time| time.0),
                memory: limits.memory.map(|size| size.0),
                processes: limits.processes,
                grace: limits.grace().0,
            },
            watch: self.watching(!askable_secrets.is_empty()),
            lends_sockets: match site {
                Site::Namespaces => false,
                Site::Host(_) => !runtime::can_copy_descriptors(),
                Site::Container(container) => container.is_a_daemons(),
            },
            overrides_permissions: mode.shares_the_host() && user.replaces_root && root.metadata()?.uid() != 0,
            stage: None,
            pledges: Vec::new(),
        };
        let (environment, directory) = (environment.into_iter().collect(), context.directory.clone());
        let command = Command { program, arguments, environment, directory };
        Ok(Plan { walls, command, protection, unprovided, askable_secrets, _mount_points })
    }

    fn user(&self) -> Result<User> {
        let owner = self.context.workspace.root.metadata()?;
        Ok(match self.site {
            Site::Namespaces => User::for_workspace(owner.uid(), owner.gid()),
            // With no capability to trace, a supervisor can read the calls of its own user only.
            Site::Host(_) => User::with_no_stand_in(0, 0),
            Site::Container(container) => container.identity.on_host,
        })
    }

    /// An image has a home of its own.
    fn private_home(&self, user: User) -> Result<Option<PathBuf>> {
        let Context { state, workspace, .. } = self.context;
        let usual = state.private_home(&workspace.root, &self.loaded.origins);
        let home = match self.site {
            Site::Container(_) => return state.create(&state.of_workspace(&workspace.root)).map(|()| None),
            Site::Namespaces => usual,
            // What is planted in a weaker mode must not run in a stronger one.
            Site::Host(_) => usual.with_added_extension("landlock"),
        };
        state.create(&home)?;
        if user.replaces_root && user.uid != 0 {
            // The folders above it keep other users out.
            std::os::unix::fs::chown(&home, Some(user.uid), Some(user.gid)).map_err(|cause| {
                let advice = "Run Stockade as an ordinary user who owns the workspace. In a container that has only root, \
                              choose the weaker --isolation landlock.";
                anyhow!("cannot give {} to the user {}: {cause}\n{advice}", home.display(), user.uid)
            })?;
        }
        Ok(Some(home))
    }

    fn view(&self, private_home: Option<&Path>, environment: &Environment) -> View {
        let Self { context, loaded, grants, .. } = self;
        let mut view = View(system::own_folders(loaded.profile.limits.temporary().0));
        let granted = grants.0.iter().map(|grant| host_mount(&grant.real, grant.access, Owner::User));
        let Some(private_home) = private_home else {
            view.0.extend(granted);
            return view;
        };
        view.0.extend(system::of_the_host());
        let home = Content::Host { source: private_home.to_owned(), access: Access::Write, owner: Owner::Session };
        view.0.extend([Mount { at: context.home.clone(), content: home }].into_iter().chain(granted));
        let toolchains = toolchains::find(self, environment, &view);
        for toolchain in &toolchains {
            view.show_toolchain(&toolchain.real, &context.home);
        }
        let links =
            grants.0.iter().flat_map(|grant| &grant.links).chain(toolchains.iter().flat_map(|found| &found.links));
        let home_links = workspace::resolve(&context.named_home).map(|resolved| resolved.links).unwrap_or_default();
        links.chain(&home_links).for_each(|link| view.repeat_link(link));
        view
    }

    fn watching(&self, needs_reads: bool) -> Watching {
        if self.mode.is_watched {
            return if needs_reads { Watching::Reads } else { Watching::Changes };
        }
        let listed = self.loaded.profile.hosts.iter().flat_map(|(pattern, _)| pattern.ports());
        Watching::Off { ports: BTreeSet::from_iter(listed.chain(HostPattern::WEB_PORTS)).into_iter().collect() }
    }

    /// Where the home is at another path than the host's, these make `~/NAME` lead to the grant of that name.
    fn links_to_grants(&self, home: &Path, view: &View) -> Vec<Mount> {
        let (files, Context { home: real_home, named_home, .. }) = (&self.loaded.profile.files, self.context);
        let named = files.read.iter().chain(&files.write).chain(&files.read_if_present).filter_map(|path| {
            let real = path.canonicalize().ok()?;
            let spelled = path.strip_prefix(named_home).ok().filter(|name| name.iter().all(|part| part != ".."));
            Some((home.join(spelled.or(real.strip_prefix(real_home).ok())?), real))
        });
        let mut links: Vec<Mount> = Vec::new();
        for (at, real) in BTreeSet::from_iter(named) {
            let is_free = view.access(&at).is_none() && !view.0.iter().any(|mount| is_within(&mount.at, &at));
            if is_free && view.access(&real).is_some() && !links.iter().any(|link| at.starts_with(&link.at)) {
                links.push(Mount { at, content: Content::Link(real) });
            }
        }
        links
    }
}

/// The target of a link that only has to be there.
const FEIGNED: &str = "not-granted";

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
            self.0.push(Mount { at: entry.to_owned(), content: Content::Link(FEIGNED.into()) });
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
