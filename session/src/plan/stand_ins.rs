//! Fits the stand-in of each dotenv file to the profile: its passed keys, and the keys that its credentials broker.

use std::path::{Path, PathBuf};

use profiles::{DotenvEntry, LoginUrl, SecretSource};
use workspace::{WorkspaceScan, dotenv};

use super::PlanInputs;
use crate::output::say;

pub(super) fn fit(PlanInputs { loaded, placeholders, .. }: &PlanInputs<'_>, scan: &mut WorkspaceScan) {
    let profile = &loaded.profile;
    // A reviewer can show the real file only if a read of it is refused.
    if profile.review.ask.iter().any(|rule| rule == "read-secret") {
        scan.stand_ins
            .retain(|(path, _)| !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env")));
    }
    let brokered = |path: &Path, key: &str| {
        let is_its_source = |name: &String| {
            let source = profile.credentials.get(name).and_then(|credential| credential.stored_key());
            matches!(source, Some(SecretSource::Dotenv(own)) if own.name.as_str() == key && own.files().any(|file| file == path))
        };
        placeholders.stand_ins.iter().find(|(name, _)| is_its_source(name)).map(|(_, stand_in)| stand_in)
    };
    let is_brokered = |key: &str| {
        profile.secret_sources().any(|source| matches!(source, SecretSource::Dotenv(own) if own.name.as_str() == key))
    };
    for source in profile.secret_sources() {
        let SecretSource::Dotenv(key) = source else { continue };
        let has_it = |path: &PathBuf| {
            DotenvEntry::all_in(path).is_ok_and(|entries| entries.iter().any(|entry| entry.key == key.name.as_str()))
        };
        if let Some(path) = key.files().filter(|path| !scan.secret.contains(path)).find(has_it) {
            say(&format!(
                "note: the session can read {} in {}, since that file is not masked\nIf git tracks it, move the key to .env.local.",
                key.name.as_str(),
                path.display()
            ));
        }
    }
    for (path, content) in scan.stand_ins.iter_mut().filter(|(path, _)| dotenv::is_dotenv(path)) {
        let Ok(bytes) = workspace::read(path, 1 << 20) else { continue };
        let entries = DotenvEntry::parse(&bytes);
        let own_value = |entry: &DotenvEntry| match brokered(path, &entry.key) {
            Some(stand_in) => {
                let real = entry.expanded(&entries)?;
                Some(LoginUrl::parse(&real).map_or_else(|| stand_in.clone(), |url| url.with_password(stand_in)))
            }
            None if is_brokered(&entry.key) => None,
            None => entry.value.clone().filter(|_| dotenv::is_passed(entry, &profile.dotenv)),
        };
        *content = dotenv::stand_in(&entries, own_value).into();
    }
}
