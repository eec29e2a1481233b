//! Google Cloud. The class of a method is in the table that is generated from Google's discovery documents.

mod grpc;
mod storage;

use serde_json::Value;

use super::class::Class;
use super::service::{Service, derive_with, is_known_by_name};
use super::tables::{self, Section};
use super::{Derived, HttpProtocol, RequiredInput, Subject, batch, contains_word, malformed};
use crate::Operation;
use crate::network::request_path::PathReading;

/// The same methods are also served beneath these, for their media.
const MEDIA_ROOTS: &str = "upload download resumable";
/// Any other parameter that starts with `$` could replace the request's method, headers or body.
const HARMLESS_SYSTEM_PARAMETERS: &str = "$alt $fields $prettyPrint $userProject $.xgafv";

pub(super) const PROTOCOL: HttpProtocol = HttpProtocol { derive, is_exclusive: is_known_by_name, is_fallback: false };

/// One API of Google's.
struct Api {
    name: String,
    table: &'static Section,
}

fn derive(subject: &Subject<'_>) -> Derived {
    if Service::of(subject.call, subject.headers) != Some(Service::Google) {
        return Ok(None);
    }
    // Google's other APIs, such as Gemini's, are plain HTTP.
    let is_batch = root(subject) == "batch" && !subject.is_read() && !storage::has_bucket_in_host(subject);
    let is_cloud = Api::of(subject).is_some() || (is_batch && subject.call.host.as_str().starts_with("www."));
    if !is_cloud {
        return Ok(None);
    }
    derive_with(subject, "google", || match is_batch {
        true => batch::derive_each(subject, &batch::requests(subject)?, operations).map(Some),
        false => operations(subject).map(Some),
    })
}

fn root(subject: &Subject<'_>) -> String {
    subject.http.path.normalized().split('/').nth(1).unwrap_or_default().to_owned()
}

impl Api {
    /// A host's name may have a region or a bucket beside that of its API. Some APIs also share one host.
    fn of(subject: &Subject<'_>) -> Option<Self> {
        let named = |name: &str| Some(Self { name: name.into(), table: tables::section(tables::GOOGLE, name)? });
        let own = subject.call.host.as_str().rsplit_once(".googleapis.").map(|(own, _)| own);
        let Some(own) = own.filter(|own| !contains_word("www www.mtls content", own)) else {
            let path = subject.http.path.normalized();
            let is_root = |name: &&str| name.is_empty() || *name == "batch" || contains_word(MEDIA_ROOTS, name);
            return path
                .split('/')
                .find(|name| !is_root(name))
                .and_then(|name| named(if name == "sql" { "sqladmin" } else { name }));
        };
        let first = own.split('.').next().unwrap_or_default();
        match storage::has_bucket_in_host(subject) {
            true => named("storage"),
            false => named(first).or_else(|| first.split('-').find_map(named)),
        }
    }
}

fn operations(subject: &Subject<'_>) -> Result<Vec<Operation>, RequiredInput> {
    let is_override = |name: &str| name.starts_with('$') && !contains_word(HARMLESS_SYSTEM_PARAMETERS, name);
    if subject.query().any(|(name, _)| is_override(&name)) {
        return Err(malformed("its query has a parameter that can override its method"));
    }
    let method = subject.http.method.as_str();
    let unlisted = Class::of_method(method, subject.is_read());
    let Some(api) = Api::of(subject) else { return Ok(vec![unlisted.operation("google", method, subject.url())]) };
    if let Some(operation) = grpc::derive(subject, &api)? {
        return Ok(vec![operation]);
    }
    if api.name == "storage" && storage::is_xml(subject) {
        return storage::of_xml(subject).map(|operation| vec![operation]);
    }
    let segments = subject.http.path.names(PathReading::Strict);
    let skipped = segments.iter().take_while(|name| contains_word(MEDIA_ROOTS, name)).count();
    let row = api.table.route(subject, skipped);
    // A method that is newer than the table has a verb of its own, which a pattern for its resource would take in.
    let has_other_verb = |template: &str| {
        segments.last().is_some_and(|last| last.contains(':')) && !template.contains(':') && method == "POST"
    };
    let (name, class) = match row.filter(|row| row.class > Class::Mixed || !has_other_verb(row.template)) {
        Some(row) => (format!("{}.{}", api.name, row.name), row.class),
        None => (format!("{} {method}", api.name), unlisted),
    };
    if api.name == "storage" {
        return storage::of_json(subject, &name, class, skipped > 0).map(|operation| vec![operation]);
    }
    let parameters = match class {
        Class::Mixed | Class::Query | Class::Script if skipped == 0 => subject.parameters_if_readable()?,
        _ if class.needs_parameters() && subject.is_small_json() => subject.parameters_if_readable()?,
        _ => Value::Null,
    };
    let class = class.given(&parameters);
    Ok(vec![class.with_arguments(class.operation("google", &name, subject.url()), parameters)])
}
