//! What a request is to the API server: the very verb and resource that its authorizer and its audit log get.

use crate::network::request_path::ESCAPED;
use crate::protocols::{RequiredInput, Subject, malformed};

const MAX_PARAMETERS: usize = 1000;

#[derive(Default)]
pub struct RequestInfo {
    pub verb: &'static str,
    /// Empty for the core group.
    pub group: String,
    version: String,
    pub namespace: String,
    pub resource: String,
    pub name: String,
    pub subresource: String,
}

impl RequestInfo {
    /// `None` for a path that is no resource's, such as `/version`.
    pub fn of(subject: &Subject<'_>) -> Result<Option<Self>, RequiredInput> {
        check_query(subject.http.query.as_deref().unwrap_or_default())?;
        // The server splits the path once it has decoded it.
        let path = percent_encoding::percent_decode_str(subject.http.path.raw()).decode_utf8_lossy();
        let all = Vec::from_iter(path.trim_matches('/').split('/'));
        let (group, version, mut parts) = match &all[..] {
            ["api", version, parts @ ..] if !parts.is_empty() => ("", *version, parts),
            ["apis", group, version, parts @ ..] if !parts.is_empty() => (*group, *version, parts),
            _ if all.len() > 1 && all.contains(&"") => return Err(malformed("its path has an empty segment")),
            _ => return Ok(None),
        };
        let mut info = Self { group: group.into(), version: version.into(), ..Self::default() };
        (info.verb, parts) = match (parts, subject.http.method.as_str()) {
            (["watch" | "proxy"], _) => return Err(malformed("its path names no resource")),
            (["watch", rest @ ..], _) => ("watch", rest),
            (["proxy", rest @ ..], _) => ("proxy", rest),
            (_, "GET" | "HEAD") => ("get", parts),
            (_, "POST") => ("create", parts),
            (_, "PUT") => ("update", parts),
            (_, "PATCH") => ("patch", parts),
            (_, "DELETE") => ("delete", parts),
            _ => ("", parts),
        };
        if let ["namespaces", namespace, rest @ ..] = parts {
            info.namespace = (*namespace).into();
            if rest.first().is_some_and(|next| !["status", "finalize"].contains(next)) {
                parts = rest;
            }
        }
        // What follows a subresource is a path that the server passes on.
        if all[..all.len() - parts.len().saturating_sub(3)].contains(&"") {
            return Err(malformed("its path has an empty segment"));
        }
        let part = |at: usize| parts.get(at).copied().unwrap_or_default().to_owned();
        (info.resource, info.name) = (part(0), part(1));
        if info.verb != "proxy" {
            info.subresource = part(2);
        }
        match info.verb {
            "get" if info.name.is_empty() => {
                let first = |name| subject.query().find(|(key, _)| key == name).map(|(_, value)| value);
                let watches = first("watch").is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"));
                info.verb = if watches { "watch" } else { "list" };
            }
            "delete" if info.name.is_empty() => info.verb = "deletecollection",
            _ => {}
        }
        Ok(Some(info))
    }

    pub fn is(&self, group: &str, resources: &str) -> bool {
        self.group == group && crate::protocols::contains_word(resources, &self.resource)
    }

    /// Such as `deployments.apps`.
    pub fn qualified_resource(&self) -> String {
        [self.resource.as_str(), &self.group].join(".").trim_end_matches('.').into()
    }

    /// That of the object itself, whichever of its subresources the request is for.
    pub fn object_path(&self) -> String {
        let root = if self.group.is_empty() { ["api", ""] } else { ["apis", &self.group] };
        let is_namespaced = !self.namespace.is_empty() && !self.is("", "namespaces");
        let scope = if is_namespaced { ["namespaces", &self.namespace] } else { [""; 2] };
        let parts = [&root[..], &[&self.version], &scope, &[&self.resource, &self.name]].concat();
        let named = parts.into_iter().filter(|part| !part.is_empty());
        named.map(|part| format!("/{}", percent_encoding::utf8_percent_encode(part, ESCAPED))).collect()
    }

    pub fn deletes(&self) -> bool {
        self.verb.starts_with("delete")
    }
}

/// The server silently drops a pair that has one of these faults, and would then do more than the query says.
fn check_query(query: &str) -> Result<(), RequiredInput> {
    // Past ten times this many, it drops them all.
    if query.split('&').count() > MAX_PARAMETERS {
        return Err(malformed("its query is past the limit of 1,000 parameters"));
    }
    let is_escape = |rest: &str| rest.as_bytes().get(..2).is_some_and(|pair| pair.iter().all(u8::is_ascii_hexdigit));
    match !query.contains(';') && query.split('%').skip(1).all(is_escape) {
        true => Ok(()),
        false => Err(malformed("its query has a ; or a % that is not escaped")),
    }
}
