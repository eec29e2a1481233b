//! A ceiling in force. It is held with its baseline, which is the profile as merged up to its table. `widening` lists all
//! that a session's profile allows beyond the baseline, and this says which of those the ceiling permits.

use std::path::{Path, PathBuf};

use crate::ceiling_settings::{CeilingSettings, CredentialKindName, SessionMode};
use crate::document::MergedToml;
use crate::widening::{self, HostChange, HostWidening, Version, Widening, WideningKind, real};
use crate::{Access, Error, Host, HostAccess, HostFlag, HostOptions, HostPattern, Profile, Verb};

/// The ceiling bounds each call that these would ask about, so they are always safe to ask.
const ASKS_WITHIN_HOSTS: [&str; 3] = ["unlisted-host", "read-only-host", "no-route"];

/// A ceiling that is in force.
#[derive(Clone, Debug)]
pub struct Ceiling {
    /// The file or the server that it came from.
    pub source: String,
    pub settings: CeilingSettings,
    /// The table as it was written, with whole paths.
    pub table: toml::Table,
    pub baseline: Profile,
    pub(crate) baseline_table: toml::Table,
}

impl Ceiling {
    pub fn is_from_server(&self) -> bool {
        self.source == crate::company::SERVERS_MANAGED
    }

    /// The last line of each refusal.
    pub fn whom_to_ask(&self) -> String {
        match &self.settings.contact {
            Some(contact) => format!("No profile or flag lifts that. For more, ask {}.", contact.trim_end_matches('.')),
            None => format!("No profile or flag lifts that. For more, ask whoever keeps {}.", self.source),
        }
    }

    /// `what` is like `use the image alpine`.
    pub fn refusal(&self, what: &str) -> String {
        format!("the ceiling in {} does not let a session {what}\n{}", self.source, self.whom_to_ask())
    }

    pub(crate) fn check(&self, profile: &Profile, document: &MergedToml, workspace: &Path) -> Result<(), Error> {
        let old = Version { profile: &self.baseline, table: &self.baseline_table };
        let new = Version { profile, table: &document.table() };
        let widenings = widening::between(&old, &new, workspace);
        match widenings.iter().find(|widening| !self.admits(widening, profile, document, workspace)) {
            Some(widening) => Err(Error::new(document.place(&widening.keys()), self.refusal(&widening.what))),
            None => Ok(()),
        }
    }

    fn admits(&self, widening: &Widening, profile: &Profile, document: &MergedToml, workspace: &Path) -> bool {
        let settings = &self.settings;
        let is_built_in = |text: &str| document.own_place(&widening.keys()[..2], |entry| entry == text).is_none();
        match &widening.kind {
            WideningKind::Path { path, writes } => match path.strip_prefix(workspace) {
                // Within the workspace, only what the baseline has made read-only can become wider.
                Ok(_) => false,
                Err(_) => !path.exists() || self.has_path(path, *writes),
            },
            WideningKind::Host(host) => self.admits_host(host, profile, document),
            WideningKind::Unmasked(pattern) => settings.unmask.contains(pattern),
            WideningKind::Variable(name) => {
                let is_listed = settings.variables.as_ref().is_none_or(|all| all.iter().any(|one| one.includes(name)));
                is_listed || is_built_in(&name.to_string())
            }
            WideningKind::DotenvKey(key) => settings.dotenv.iter().any(|listed| listed.includes(key)),
            WideningKind::Credential(kind) => {
                settings.credentials.as_ref().is_none_or(|kinds| kinds.keys().any(|listed| listed.0 == *kind))
            }
            WideningKind::Image(name) => settings.has_image(name),
            WideningKind::Published(port) => settings.has_port(*port),
            WideningKind::Asks(rule) => ASKS_WITHIN_HOSTS.contains(&rule.as_str()) || settings.ask.contains(rule),
            WideningKind::AllowedCommand(matcher) => settings.commands.contains(matcher),
            WideningKind::Audit => settings.modes().contains(&SessionMode::Audit),
            WideningKind::Limit(limit) => match (limit.of(&settings.limits), limit.of(&profile.limits)) {
                (Some(most), wanted) => wanted.is_some_and(|wanted| wanted <= most),
                (None, _) => true,
            },
            WideningKind::Convenience => true,
            WideningKind::Lifted => false,
        }
    }

    /// `path` is real, and outside the workspace.
    pub fn has_path(&self, path: &Path, writes: bool) -> bool {
        let holds = |folders: &[PathBuf]| folders.iter().any(|folder| path.starts_with(real(folder)));
        let (files, settings) = (&self.baseline.files, &self.settings);
        if writes {
            // What the baseline shows read-only within a writable folder stays so.
            return !holds(&files.write) && settings.write.as_deref().is_none_or(holds);
        }
        let others = [&files.read, &files.read_if_present, &files.write].into_iter().chain(&settings.write);
        settings.read.as_deref().is_none_or(holds) || others.map(Vec::as_slice).any(holds)
    }

    pub fn has_workspace(&self, root: &Path) -> bool {
        self.settings.workspaces.as_ref().is_none_or(|all| all.iter().any(|folder| root.starts_with(real(folder))))
    }

    fn admits_host(&self, widening: &HostWidening, profile: &Profile, document: &MergedToml) -> bool {
        let HostWidening { entry, scope, old, new, change } = widening;
        let has_own_routes = document.own_place(&["hosts", &entry.to_string(), "routes"], |_| true).is_some();
        let is_within = || self.settings.has_host(&as_flag(scope, new, has_own_routes));
        match change {
            HostChange::Listed | HostChange::Writes => is_within(),
            HostChange::Credential(name) => {
                let kind = profile.credentials.get(name).map(|credential| credential.name());
                !self.baseline.credentials.contains_key(name)
                    && old.as_ref().is_none_or(|old| old.credential.is_none())
                    && kind.is_some_and(|kind| self.may_send(kind, scope))
            }
            HostChange::Certificate => self.may_send(CredentialKindName::CERTIFICATE, scope),
            HostChange::Budget => false,
            HostChange::Route(_) | HostChange::Setting => old.as_ref().is_none_or(is_plain) && is_within(),
        }
    }

    fn may_send(&self, kind: &str, to: &HostPattern) -> bool {
        let includes = |listed: &HostPattern| {
            listed.is_any()
                || (listed.is_loopback() && listed.port.is_none() && to.is_loopback())
                || to.ports().into_iter().all(|port| listed.includes(to, port))
        };
        let lists = |(listed, hosts): (&CredentialKindName, &Vec<_>)| listed.0 == kind && hosts.iter().any(includes);
        self.settings.credentials.as_ref().is_none_or(|kinds| kinds.iter().any(lists))
    }
}

/// It grants its host, and restricts nothing there.
fn is_plain(host: &Host) -> bool {
    *host == Host { access: host.access, inspect: host.inspect, ..Host::default() }
}

/// The least that a ceiling must list for this entry. A user's route that calls a POST a read does not make it one.
fn as_flag(pattern: &HostPattern, host: &Host, has_own_routes: bool) -> HostFlag {
    let relabels = host.routes.iter().flatten().any(|route| {
        route.verb == Some(Verb::Read) && !matches!(route.matcher.method.as_deref(), Some("GET" | "HEAD" | "OPTIONS"))
    });
    let access = match host.access {
        _ if !host.inspect => HostAccess::Tunnel,
        Access::Read if !(relabels && has_own_routes) => HostAccess::Read,
        _ => HostAccess::Write,
    };
    let database = host.protocol.filter(|protocol| protocol.is_database());
    HostFlag {
        pattern: pattern.clone(),
        access,
        options: HostOptions { database, private: host.private || host.address.is_some() },
    }
}
