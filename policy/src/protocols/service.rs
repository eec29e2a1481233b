//! Tells Google, Azure and registries from other hosts, with no word in the profile.
//!
//! A host's name can show that it is a cloud's. A path or a header shows only what the client takes it for, so a request
//! that is known by those alone never counts as less than its method does.

use http::HeaderMap;
use profiles::{Protocol, ResourceKind, Verb};

use super::class::Class;
use super::{Derived, Subject, contains_word};
use crate::{Action, Call, Operation};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Google,
    AzureManagement,
    AzureStorage,
    AzureKeyVault,
    Registry,
    Kubernetes,
}

/// Each with the labels that its hosts have, and the domains that are surely its own.
const NAMES: &[(Service, &str, &str)] = &[
    (Service::Google, ".googleapis.", "googleapis.com"),
    (Service::AzureManagement, ".management.azure.", "azure.com"),
    (Service::AzureManagement, ".management.usgovcloudapi.", "usgovcloudapi.net"),
    (Service::AzureManagement, ".management.chinacloudapi.", "chinacloudapi.cn"),
    (Service::AzureStorage, ".core.windows.", "windows.net"),
    (Service::AzureStorage, ".core.usgovcloudapi.", "usgovcloudapi.net"),
    (Service::AzureStorage, ".core.chinacloudapi.", "chinacloudapi.cn"),
    (Service::AzureKeyVault, ".vault.azure.", "azure.net azure.cn"),
    (Service::AzureKeyVault, ".vault.usgovcloudapi.", "usgovcloudapi.net"),
    (Service::AzureKeyVault, ".managedhsm.azure.", "azure.net"),
];

#[rustfmt::skip]
const GOOGLE_PATHS: &[&str] = &[
    "/storage/v1/b/", "/upload/storage/v1/b/", "/batch/storage/v1/", "/compute/v1/projects/", "/bigquery/v2/projects/",
];

impl Service {
    pub fn of(call: &Call<'_>, headers: &HeaderMap) -> Option<Self> {
        if call.protocol().is_some() {
            return (call.protocol() == Some(Protocol::Kubernetes)).then_some(Self::Kubernetes);
        }
        Self::by_name(call).map(|(service, _)| service).or_else(|| {
            let http = call.http.as_ref()?;
            let path = http.path.normalized();
            let is_versioned = http.query.as_ref().is_some_and(|query| query.contains("api-version="));
            match () {
                () if GOOGLE_PATHS.iter().any(|start| path.starts_with(start)) => Some(Self::Google),
                () if is_versioned && path.starts_with("/subscriptions/") => Some(Self::AzureManagement),
                () if headers.contains_key("x-ms-version") && !headers.contains_key("x-ms-documentdb-isquery") => {
                    Some(Self::AzureStorage)
                }
                () => RegistryPath::of(&path).map(|_| Self::Registry),
            }
        })
    }

    /// With whether the name is surely that service's, or the profile has vouched for it with a credential.
    pub fn by_name(call: &Call<'_>) -> Option<(Self, bool)> {
        let host = format!(".{}", call.host);
        let (service, _, domains) = NAMES.iter().find(|(_, labels, _)| host.contains(labels))?;
        let domain = host.rmatch_indices('.').nth(1).map_or("", |(at, _)| &host[at + 1..]);
        Some((*service, contains_word(domains, domain) || call.is_brokered()))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum RegistryPath {
    Manifest,
    Blob,
    Upload,
}

impl RegistryPath {
    /// `path` is a normalized one. A repository's own name may hold any of these words, so its end decides.
    pub fn of(path: &str) -> Option<Self> {
        let parts = Vec::from_iter(path.strip_prefix("/v2/")?.split_terminator('/'));
        match parts[..] {
            [_, .., "manifests", _] => Some(Self::Manifest),
            [_, .., "blobs", "uploads"] | [_, .., "blobs", "uploads", _] => Some(Self::Upload),
            [_, .., "blobs", _] => Some(Self::Blob),
            _ => None,
        }
    }
}

pub fn is_known_by_name(subject: &Subject<'_>) -> bool {
    Service::by_name(subject.call).is_some()
}

/// What holds for each of these services, around its own reading of a request.
pub fn derive_with(subject: &Subject<'_>, protocol: &str, derive: impl FnOnce() -> Derived) -> Derived {
    let is_secret = |operation: &Operation| operation.action.kind == ResourceKind::Secret;
    let derived = derive();
    // The profile's own word decides. To lift a secret it must give a `kind`, as for any host.
    if subject.call.has_route_with(|route| route.verb.is_some() || route.kind.is_some()) {
        return match derived {
            Err(super::RequiredInput::Refusal(_)) if subject.call.has_route_with(|route| route.kind.is_some()) => {
                Ok(None)
            }
            derived => Ok(derived?.map(|operations| operations.into_iter().filter(is_secret).collect())),
        };
    }
    let Some(mut operations) = derived? else { return Ok(None) };
    if Service::by_name(subject.call).is_none_or(|(_, is_sure)| !is_sure) {
        distrust_reads(subject, &mut operations);
        operations.iter_mut().for_each(|operation| operation.action.reversible &= subject.is_read());
    }
    if subject.call.may_yield_secret(subject.http) && !operations.iter().any(is_secret) {
        operations.push(Class::Secret.operation(protocol, &subject.http.method, subject.url()));
    }
    Ok(Some(operations))
}

/// For a server that may not be the service that the request is written for: only GET and its like are reads there.
pub fn distrust_reads(subject: &Subject<'_>, operations: &mut [Operation]) {
    if subject.is_read() || operations.iter().any(|operation| operation.action.verb != Verb::Read) {
        return;
    }
    let actions = operations.iter_mut().map(|operation| &mut operation.action);
    for action in actions.filter(|action| action.kind != ResourceKind::Secret) {
        action.verb = Verb::Write;
        action.reversible = false;
        action.tier = Action::usual_tier(action.verb, action.kind);
    }
}
