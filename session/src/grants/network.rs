//! The network's part of a change: hosts, credentials, authorities and bounds. [`NetworkChange::prepare`] does all that
//! can fail, and `apply` hands the result to the broker.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use broker::{Credentials, GateHandle, NetworkGrants, Proxies};
use ledger::GrantDirection;
use profiles::{HostAccess, Loaded};
use runtime::RootFiles;

use super::change::Change;
use super::own_files::OwnFiles;
use super::settings::changed_credentials;
use super::wall_facts::WallFacts;
use crate::brokering::RunningBroker;
use crate::context::{Context, Remotes};
use crate::keyring::keyring_with;
use crate::plan::{Backend, Environment, JAVA_OPTIONS, Plan, added_variables, passed_variables};
use crate::review::host::{LocalReviewHost, scopes};
use crate::review::origin::Source;

/// What of a session's network, and of its commands' variables, follows its grants.
pub struct LiveNetwork {
    pub gate: GateHandle,
    pub review_host: Arc<LocalReviewHost>,
    remotes: Remotes,
    /// All that a new command gets.
    environment: Environment,
    /// Those of them that grants have added.
    pub added: Environment,
    own_files: OwnFiles,
    walls: WallFacts,
}

pub struct NetworkChange {
    grants: NetworkGrants,
    remotes: Remotes,
    absent: Vec<String>,
    variables: Environment,
    /// Each of the session's own files, with what it gains.
    additions: Vec<(String, String)>,
    notes: Vec<String>,
}

impl NetworkChange {
    /// `granted` are the paths that the session has been shown since its start.
    pub fn prepare(live: &LiveNetwork, context: &Context, change: &Change<'_>, granted: &[PathBuf]) -> Result<Self> {
        let Change { before, after, .. } = change;
        let has_profiles = !change.request.profiles.is_empty();
        let mut notes = live.walls.check_hosts(&before.profile.hosts, &after.profile.hosts)?;
        if has_profiles {
            live.walls.check_keys(context, before, after, granted)?;
        }
        let trust = live.gate.trust().extended(after)?;
        let proxies = Proxies::for_profile(&after.profile)?;
        let remotes = context.remotes_after(&live.remotes, after);

        let mut absent = Vec::clone(&live.review_host.absent_credentials());
        let changed = if has_profiles { changed_credentials(before, after) } else { BTreeSet::new() };
        // One that was revoked with its last host comes back with any host of it.
        let is_missing = |name: &str| {
            after.profile.hosts.uses_credential(name)
                && !live.gate.has_credential(name)
                && !absent.iter().any(|known| known == name)
        };
        let wanted: Vec<_> =
            after.profile.credentials.keys().filter(|name| changed.contains(*name) || is_missing(name)).collect();
        let credentials = match wanted.is_empty() {
            true => Credentials::default(),
            false => {
                let keyring = keyring_with(context, after, live.review_host.team())?;
                Credentials::load_some(after, &keyring, |name| wanted.iter().any(|known| *known == name))?
            }
        };
        absent.retain(|name| !wanted.contains(&name));
        absent.extend(credentials.absent.iter().cloned());
        notes.extend(credentials.absent.iter().map(|name| on_absent_credential(after, name)));

        let mut placeholders = credentials.placeholders();
        placeholders.add_clusters(&after.profile.hosts, &before.profile.hosts);
        let passed = if has_profiles { live.newly_passed(before, after, &credentials)? } else { Environment::new() };
        let variables = added_variables(&live.environment, (&before.profile, &after.profile), passed, &placeholders);
        notes.extend(on_variables(&variables));

        let hosts = after.profile.hosts_without(&absent);
        let additions = live.own_files.additions(change, &trust, placeholders.files);
        let telemetry = after.profile.network.telemetry.clone();
        let grants = NetworkGrants {
            hosts,
            trust,
            proxies,
            credentials,
            bounds: remotes.bounds(after),
            scopes: scopes(after),
            telemetry,
        };
        Ok(Self { grants, remotes, absent, variables, additions, notes })
    }

    /// Returns notes for the user. `source` is what later approvals are checked against.
    pub fn apply(self, live: &mut LiveNetwork, change: &Change<'_>, source: Source) -> Vec<String> {
        let Self { grants, remotes, absent, variables, additions, mut notes } = self;
        if change.direction == GrantDirection::Revoke {
            // To ask about it at the next request would be to ask what the user has just answered.
            change
                .hosts()
                .filter(|flag| flag.access != HostAccess::Write)
                .for_each(|flag| live.gate.decline(flag.pattern));
        }
        // A request that waited for this grant needs these at once.
        notes.extend(live.own_files.add(additions));
        live.review_host.regrant(source, absent);
        notes.extend(live.gate.regrant(grants));
        live.remotes = remotes;
        live.environment.extend(variables.clone());
        live.added.extend(variables);
        notes
    }
}

impl LiveNetwork {
    pub fn new(broker: &RunningBroker, plan: &Plan, backend: &dyn Backend, root: RootFiles, remotes: Remotes) -> Self {
        Self {
            gate: broker.gate(),
            review_host: Arc::clone(&broker.review_host),
            remotes,
            environment: plan.command.environment.iter().cloned().collect(),
            added: Environment::new(),
            own_files: OwnFiles::of(backend, root, broker.ssh_host_key.clone()),
            walls: WallFacts::of(plan, backend.has_host_programs()),
        }
    }

    /// Fails if the session has a variable that holds a key of the new profile.
    fn newly_passed(&self, before: &Loaded, after: &Loaded, credentials: &Credentials) -> Result<Environment> {
        let earlier = self.gate.stored_keys();
        let stored_keys: Vec<_> = earlier.stored_keys().chain(credentials.stored_keys()).collect();
        let passed = passed_variables(&after.profile, &stored_keys, self.walls.has_host_programs);
        let was_passed =
            passed_variables(&before.profile, &Vec::from_iter(earlier.stored_keys()), self.walls.has_host_programs);
        if let Some((name, _)) = was_passed
            .iter()
            .find(|(name, value)| !passed.contains_key(*name) && self.environment.get(*name) == Some(value))
        {
            bail!(
                "the session already has the variable {}, which holds a key\nGive `stockade run` the profile with -p, which keeps it out.",
                name.display()
            );
        }
        Ok(passed.into_iter().filter(|(name, _)| !was_passed.contains_key(name)).collect())
    }
}

fn on_absent_credential(loaded: &Loaded, name: &str) -> String {
    let source = loaded.profile.credentials.get(name).and_then(|credential| credential.stored_key());
    let source = source.map_or_else(|| "its key".to_owned(), ToString::to_string);
    format!("the optional credential `{name}` is left out: {source} is missing or empty\n{KEYS_OF_THE_SESSION}")
}

const KEYS_OF_THE_SESSION: &str =
    "A key is read from the variables that `stockade run` was started with, or from a file or a command.";

/// Java's comes with the first host of any session, and few need it.
fn on_variables(variables: &Environment) -> Option<String> {
    let names: Vec<_> =
        variables.keys().map(|name| name.to_string_lossy()).filter(|name| name != JAVA_OPTIONS).collect();
    (!names.is_empty()).then(|| {
        format!("processes that are already running lack these variables: {}\nCommands that `stockade exec` starts from now on have them.", names.join(", "))
    })
}
