//! Azure. It publishes no one model, and its paths are regular, so a call goes by its resource's path and its action.

mod management;
mod storage;

use super::class::Class;
use super::service::{Service, derive_with, is_known_by_name};
use super::{Derived, HttpProtocol, Subject, contains_word};
use crate::Operation;

pub(super) const PROTOCOL: HttpProtocol = HttpProtocol { derive, is_exclusive: is_known_by_name, is_fallback: false };

fn derive(subject: &Subject<'_>) -> Derived {
    let derive = match Service::of(subject.call, subject.headers) {
        Some(Service::AzureManagement) => management::derive,
        Some(Service::AzureStorage) => storage::derive,
        Some(Service::AzureKeyVault) => |subject: &Subject<'_>| Ok(vec![in_key_vault(subject)]),
        _ => return Ok(None),
    };
    derive_with(subject, "azure", || derive(subject).map(Some))
}

fn in_key_vault(subject: &Subject<'_>) -> Operation {
    let path = subject.http.path.normalized();
    let path = Vec::from_iter(path.split('/').filter(|name| !name.is_empty()));
    let (method, is_read) = (subject.http.method.as_str(), subject.is_read());
    let acts = |words| path.len() > 2 && path.last().is_some_and(|last| contains_word(words, last));
    let class = match path[..] {
        // A list has no values.
        ["secrets"] | ["secrets", _, "versions"] if is_read => Class::Read,
        ["secrets" | "storage", ..] if is_read => Class::Secret,
        _ if is_read => Class::Read,
        _ if acts("backup decrypt unwrapkey release") => Class::Secret,
        ["keys", ..] if method == "POST" && acts("encrypt wrapkey verify") => Class::Read,
        ["keys", ..] if method == "POST" && acts("sign") => Class::Execute,
        ["secrets" | "deletedsecrets" | "storage", ..] => Class::SetSecret,
        _ if path.contains(&"microsoft.authorization") => Class::Control,
        _ => Class::of_method(method, is_read),
    };
    class.operation("azure", &format!("{method} {}", path.first().unwrap_or(&"")), subject.url())
}
