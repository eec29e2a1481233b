//! From a profile to its providers. Stored keys are read now, so that a missing one stops the start.
//! Minting waits for first use.

use std::collections::HashMap;
use std::fmt::Display;

use ipc::PLACEHOLDER;
use profiles::{Credential, Loaded, NeedsLocalIdentity, SecretSource};
use secrecy::{ExposeSecret, SecretString};

use crate::mint::{self, Placeholders, Provider, ProviderInputs, StoredLogin};
use crate::stored_key::{self, KeyError};
use crate::{Identity, Keyring};

#[derive(Default)]
pub struct Credentials {
    pub(super) entries: Vec<Entry>,
    pub(super) identity: Option<Identity>,
    pub(super) stored_keys: Vec<SecretString>,
    /// The optional credentials that have no key.
    pub absent: Vec<String>,
}

pub(super) struct Entry {
    pub name: String,
    pub settings: Credential,
    pub provider: Box<dyn Provider>,
}

impl Credentials {
    pub fn load(loaded: &Loaded, keyring: &Keyring) -> Result<Self, profiles::Error> {
        Self::load_some(loaded, keyring, |_| true)
    }

    pub fn load_some(
        loaded: &Loaded,
        keyring: &Keyring,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Self, profiles::Error> {
        let wanted = || loaded.profile.credentials.iter().filter(|(name, _)| is_wanted(name));
        let needs_identity = wanted().any(|(_, kind)| kind.identity_audience().is_some());
        let identity = if needs_identity { Self::identity(loaded, keyring)? } else { None };
        // Two credentials that share a password manager's entry ask for it once.
        let mut keys: HashMap<SecretSource, Option<SecretString>> = HashMap::new();
        let mut entries = Vec::new();
        let mut absent = Vec::new();
        for (name, settings) in wanted() {
            let read = |source: &SecretSource| match keys.get(source) {
                Some(key) => Ok(key.clone()),
                None => stored_key::read(source, &keyring.launcher)
                    .inspect(|key| drop(keys.insert(source.clone(), key.clone()))),
            };
            match entry(name, settings, loaded, keyring, read).map_err(at_credential(loaded, name))? {
                Some(entry) => entries.push(entry),
                None => absent.push(name.clone()),
            }
        }
        // A fallback that is not needed must not leave its placeholder, which a client might prefer.
        let hosts = loaded.profile.hosts_without(&absent);
        let is_idle = |entry: &mut Entry| hosts.has_fallback(&entry.name) && !hosts.uses_credential(&entry.name);
        absent.extend(entries.extract_if(.., is_idle).map(|entry| entry.name));
        Ok(Self { entries, identity, stored_keys: keys.into_values().flatten().collect(), absent })
    }

    pub fn stored_keys(&self) -> impl Iterator<Item = &str> {
        self.stored_keys.iter().map(ExposeSecret::expose_secret)
    }

    /// As `load`, but with no identity, and with no command run: a profile that is being checked may be a stranger's.
    pub fn check(loaded: &Loaded, keyring: &Keyring) -> Result<(), profiles::Error> {
        loaded.profile.credentials.iter().try_for_each(|(name, settings)| {
            let checked = match settings.stored_key().and_then(SecretSource::command) {
                Some(words) => (keyring.launcher)(&words).map(drop).map_err(KeyError::Launch),
                _ => entry(name, settings, loaded, keyring, stored_key::read_in_place).map(drop),
            };
            checked.map_err(at_credential(loaded, name))
        })
    }

    /// `None` if no credential needs one.
    pub fn identity(loaded: &Loaded, keyring: &Keyring) -> Result<Option<Identity>, profiles::Error> {
        let mut users =
            loaded.profile.credentials.iter().filter(|(_, kind)| kind.identity_audience().is_some()).peekable();
        let Some((first, _)) = users.peek() else { return Ok(None) };
        let identity = Identity::choose(loaded, keyring).map_err(at_credential(loaded, first))?;
        match users.find(|(_, kind)| kind.adds_claims() && !identity.is_local()) {
            Some((name, _)) => Err(at_credential(loaded, name)(NeedsLocalIdentity)),
            None => Ok(Some(identity)),
        }
    }

    /// The optional credentials that a session would start without, as far as can be told with no command run.
    pub fn absent(loaded: &Loaded) -> impl Iterator<Item = &String> {
        let is_absent = |settings: &Credential| match settings.stored_key() {
            None => is_logged_out(settings),
            Some(source) if source.command().is_some() => false,
            Some(source) => is_optional(settings) && matches!(stored_key::read_in_place(source), Ok(None)),
        };
        loaded.profile.credentials.iter().filter(move |(_, settings)| is_absent(settings)).map(|(name, _)| name)
    }

    pub fn placeholders(&self) -> Placeholders {
        let mut all = Placeholders::default();
        for entry in &self.entries {
            let stand_in = entry.stand_in();
            let Placeholders { variables, files, .. } = entry.provider.placeholders(&stand_in);
            let named = entry.settings.placeholder().iter().map(|name| (name.as_str().to_owned(), stand_in.clone()));
            all.variables.extend(variables.into_iter().chain(named));
            all.files.extend(files);
            all.stand_ins.push((entry.name.clone(), stand_in));
        }
        all
    }
}

impl Entry {
    pub fn stand_in(&self) -> String {
        format!("{PLACEHOLDER}-for-{}", self.name)
    }
}

fn entry(
    name: &str,
    settings: &Credential,
    loaded: &Loaded,
    keyring: &Keyring,
    read: impl FnOnce(&SecretSource) -> Result<Option<SecretString>, KeyError>,
) -> Result<Option<Entry>, KeyError> {
    if is_logged_out(settings) {
        return Ok(None);
    }
    if let Credential::Kubernetes(cluster) = settings
        && let Some(file) = cluster.files().into_iter().find(|file| (keyring.is_exposed)(file))
    {
        return Err(KeyError::ExposedKubeconfig(file));
    }
    let is_read_later = matches!(settings, Credential::Static(key) if key.refresh().is_some());
    let key = match settings.stored_key().filter(|_| !is_read_later).map(|source| (source, read(source))) {
        None => "".into(),
        Some((_, Ok(None))) if is_optional(settings) => return Ok(None),
        Some((source, key)) => key?.ok_or_else(|| {
            let source = source.clone();
            if matches!(settings, Credential::Static(_)) {
                KeyError::MissingStatic(source)
            } else {
                KeyError::Missing(source)
            }
        })?,
    };
    let inputs = ProviderInputs { name, hosts: &loaded.profile.hosts, key, launcher: &keyring.launcher };
    Ok(Some(Entry { name: name.to_owned(), settings: settings.clone(), provider: mint::provider(settings, inputs)? }))
}

fn is_logged_out(settings: &Credential) -> bool {
    matches!(settings, Credential::Login(login) if StoredLogin::read(login).is_none())
}

fn is_optional(settings: &Credential) -> bool {
    matches!(settings, Credential::Static(key) if key.optional)
}

fn at_credential<E: Display>(loaded: &Loaded, name: &str) -> impl FnOnce(E) -> profiles::Error {
    move |problem| {
        profiles::Error::new(loaded.place(&["credentials", name]), format!("the credential `{name}`: {problem}"))
    }
}
