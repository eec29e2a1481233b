//! What the walls do with a path, read from the very description that `runtime` builds them from.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use runtime::{Access, Content, Intent, Isolation, Mount, Overmount, Owner, Treatment, Walls, is_within};

use super::nearest;

const MAX_LINKS: usize = 40;

pub struct PathResolver {
    mounts: Vec<Mount>,
    /// Sorted.
    overmounts: Vec<Overmount>,
    /// What the session made in its temporary folders, at a path that the host has too.
    made: HashSet<PathBuf>,
    /// In an image, what no mount shows says nothing of the host.
    pub isolation: Isolation,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PathStatus {
    Granted,
    /// It is the session's own file, and not the host's.
    Private,
    Secret,
    Sealed,
    /// Each with the host's file or folder to grant, if there is one.
    ReadOnly(Option<PathBuf>),
    Unlisted(Option<PathBuf>),
}

impl PathStatus {
    pub fn is_refusal(&self) -> bool {
        !matches!(self, Self::Granted | Self::Private)
    }

    /// Its name, and its reason.
    pub fn rule(&self, intent: Intent) -> (&'static str, &'static str) {
        match self {
            Self::Granted => ("granted-path", "The session has this path, as far as the file's permissions allow."),
            Self::Private => ("private-path", "The session has its own file here, and the host's is not touched."),
            Self::Secret if intent == Intent::Write => {
                ("write-secret", "This file holds secrets, so it is hidden from the session.")
            }
            Self::Secret => ("read-secret", "This file holds secrets, so it is hidden from the session."),
            Self::Sealed => (
                "sealed-file",
                "Your editor, shell or git runs this file automatically, outside the sandbox, so it is read-only.",
            ),
            Self::ReadOnly(_) => ("read-only-path", "The session may only read here."),
            Self::Unlisted(_) => ("unlisted-path", "The profile does not grant this path, so it is out of reach."),
        }
    }
}

impl PathResolver {
    pub fn of(walls: &Walls) -> Self {
        Self {
            mounts: walls.mounts.clone(),
            overmounts: walls.overmounts.clone(),
            made: HashSet::new(),
            isolation: walls.isolation,
        }
    }

    /// The session's grants have changed.
    pub fn update(&mut self, walls: Walls) {
        (self.mounts, self.overmounts) = (walls.mounts, walls.overmounts);
    }

    /// With no look at the disk, so a link that leads elsewhere is missed.
    pub fn is_plainly_granted(&self, path: &Path, intent: Intent) -> bool {
        let is_granted = match (nearest(&self.mounts, path).map(|mount| &mount.content), intent) {
            (Some(Content::Host { access: Access::Write, owner: Owner::User | Owner::System, .. }), Intent::Write) => {
                true
            }
            (Some(Content::Host { owner: Owner::System, .. }), intent) => {
                !matches!(intent, Intent::Write | Intent::Connect)
            }
            (content, _) => matches!(content, Some(Content::Processes | Content::Terminals)),
        };
        is_granted && self.overmount(path).is_none() && !path.components().any(|part| part == Component::ParentDir)
    }

    pub fn granted(&self) -> impl Iterator<Item = &Path> {
        let is_a_grant = |mount: &&Mount| matches!(mount.content, Content::Host { owner: Owner::User, .. });
        self.mounts.iter().filter(is_a_grant).map(|mount| mount.at.as_path())
    }

    pub fn note_made(&mut self, path: &Path) {
        let content = nearest(&self.mounts, path).map(|mount| &mount.content);
        let is_shared = matches!(content, Some(Content::SharedTemporary { .. }));
        // In a shared folder the session's files are on the host, and it can make only what is not there yet.
        if self.host_file(path).is_none() && path.symlink_metadata().is_ok() != is_shared && !self.exists(path) {
            self.made.insert(path.to_owned());
        }
    }

    /// With the path as it is inside, once its links are followed.
    pub fn find(&self, path: &Path, intent: Intent) -> (PathBuf, PathStatus) {
        let (mut real, mut links_left) = (PathBuf::from("/"), MAX_LINKS);
        self.follow(&mut real, runtime::host_path(path), &mut links_left);
        let status = self.judge(&real, intent);
        (real, status)
    }

    pub fn exists(&self, real: &Path) -> bool {
        self.host_file(real).is_some_and(|file| file.symlink_metadata().is_ok())
            || real
                .ancestors()
                .any(|above| self.made.contains(above) && (above == real || self.isolation == Isolation::Landlock))
            || self.mounts.iter().any(|mount| mount.at.starts_with(real))
    }

    fn judge(&self, real: &Path, intent: Intent) -> PathStatus {
        let writes = intent == Intent::Write;
        match self.overmount(real) {
            Some(Treatment::Mask) if intent != Intent::Look => return PathStatus::Secret,
            Some(Treatment::Seal) if writes => return PathStatus::Sealed,
            Some(Treatment::Copy(_) | Treatment::CopyOfFolder) => return PathStatus::Private,
            _ => {}
        }
        // A new file needs its folder, and anything else needs itself.
        let needed = || real.ancestors().take(if writes { usize::MAX } else { 1 }).find(|path| path.exists());
        match nearest(&self.mounts, real).map(|mount| &mount.content) {
            Some(Content::Host { access: Access::Read, .. }) if writes => {
                PathStatus::ReadOnly(needed().map(Into::into))
            }
            // Where the session cannot write, a socket can only be the host's.
            Some(Content::Host { access: Access::Read, .. }) if intent == Intent::Connect => {
                PathStatus::Unlisted(needed().map(Into::into))
            }
            Some(Content::Host { owner: Owner::User | Owner::System, .. }) => PathStatus::Granted,
            Some(Content::File(_)) if writes => PathStatus::ReadOnly(None),
            None if self.isolation == Isolation::Container => {
                if writes {
                    PathStatus::ReadOnly(None)
                } else {
                    PathStatus::Private
                }
            }
            Some(Content::File(_) | Content::Link(_) | Content::Image(_) | Content::Processes | Content::Terminals) => {
                PathStatus::Private
            }
            Some(Content::SharedTemporary { .. }) if self.exists(real) => PathStatus::Private,
            Some(content @ (Content::Host { .. } | Content::Temporary { .. } | Content::SharedTemporary { .. })) => {
                let is_taken = matches!(content, Content::SharedTemporary { .. }) && real.exists();
                let is_made_here = writes && !is_taken && real.parent().is_some_and(|folder| self.exists(folder));
                match needed().filter(|path| !is_made_here && !self.exists(path)) {
                    Some(path) => PathStatus::Unlisted(Some(path.into())),
                    None => PathStatus::Private,
                }
            }
            None if !writes && self.exists(real) => PathStatus::Private,
            None => PathStatus::Unlisted(needed().map(Into::into)),
        }
    }

    fn follow(&self, real: &mut PathBuf, path: &Path, links_left: &mut usize) {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(real.pop()),
                _ => real.push(part),
            }
            if let Some(target) = self.link_target(real).filter(|_| *links_left > 0) {
                *links_left -= 1;
                real.pop();
                self.follow(real, &target, links_left);
            }
        }
    }

    fn link_target(&self, path: &Path) -> Option<PathBuf> {
        match nearest(&self.mounts, path) {
            Some(Mount { at, content: Content::Link(target) }) if at == path => Some(target.clone()),
            Some(Mount { at, .. }) if at == path => None,
            // With no mounts, the kernel follows the host's own links, granted or not.
            None if self.isolation == Isolation::Landlock => path.read_link().ok(),
            _ => self.host_file(path)?.read_link().ok(),
        }
    }

    /// Where the host keeps what the session sees at `path`.
    fn host_file(&self, path: &Path) -> Option<PathBuf> {
        let Mount { at, content: Content::Host { source, .. } } = nearest(&self.mounts, path)? else { return None };
        Some(source.iter().chain(path.strip_prefix(at).ok()?).collect())
    }

    fn overmount(&self, path: &Path) -> Option<&Treatment> {
        treatment_of(&self.overmounts, path)
    }
}

/// `overmounts` are sorted, so the innermost counts.
pub fn treatment_of<'c>(overmounts: &'c [Overmount], path: &Path) -> Option<&'c Treatment> {
    overmounts.iter().rfind(|overmount| is_within(path, &overmount.at)).map(|overmount| &overmount.treatment)
}
