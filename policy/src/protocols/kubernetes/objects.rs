//! Asks the API server what an object is now, and what a write would make of it.
//!
//! A write may be JSON, YAML, protobuf or one of four kinds of patch. The server's own dry run reads them all.

use std::collections::HashSet;

use http::Method;
use serde_json::Value;

use super::request_info::RequestInfo;
use crate::protocols::{Lookup, LookupReply, RequiredInput, Subject};

/// Those that a container has anyway, by the baseline standard of pod security.
const USUAL_CAPABILITIES: &str =
    "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";
/// Of a path in a patch. No workload has a list that lies deeper.
const MAX_DEPTH: usize = 32;
/// In characters.
const MAX_DIFF: usize = 60_000;

/// Null if it is absent, or cannot be read.
pub fn current(subject: &Subject<'_>, info: &RequestInfo) -> Result<Value, RequiredInput> {
    Ok(subject.ask(Lookup::get(info.object_path()))?.json())
}

/// Null if the server gave no answer.
pub fn written(subject: &Subject<'_>, info: &RequestInfo) -> Result<Value, RequiredInput> {
    let is_whole = matches!(info.verb, "create" | "update") && subject.header("content-type")? == "application/json";
    let body = subject.body()?;
    if is_whole && let Ok(object) = crate::strict_json::parse(body) {
        return Ok(object);
    }
    match dry_run(subject)? {
        // The request itself would get the same, unless the cluster changed meanwhile. So it is not sent.
        LookupReply { status: status @ 400.., body, .. } => {
            Err(RequiredInput::Rejection { status: *status, body: body.clone() })
        }
        reply => Ok(object_in(reply)),
    }
}

/// Whether its result depends on what the object holds when it is sent, and so may not be that of its dry run.
pub fn copies_fields(subject: &Subject<'_>) -> Result<bool, RequiredInput> {
    if !subject.header("content-type")?.to_lowercase().contains("json-patch") {
        return Ok(false);
    }
    let is_plain = |step: &Value| ["add", "replace", "remove", "test"].iter().any(|op| step["op"] == *op);
    let patch = subject.json()?;
    let Some(steps) = patch.as_array().filter(|steps| steps.iter().all(is_plain)) else { return Ok(true) };
    // Where an appended item lands depends on the list, so a later step may miss it.
    let mut appended = HashSet::new();
    Ok(steps.iter().map(|step| step["path"].as_str().unwrap_or_default()).any(|path| {
        let list = path.strip_suffix("/-");
        let is_within =
            list.unwrap_or(path).match_indices('/').take(MAX_DEPTH).any(|(end, _)| appended.contains(&path[..end]));
        appended.extend(list);
        is_within
    }))
}

/// Whether the StatefulSet, or one of the collection, has its claims deleted along with its pods.
pub fn drops_claims(subject: &Subject<'_>, info: &RequestInfo) -> Result<bool, RequiredInput> {
    let reply = subject.ask(Lookup::get(info.object_path()))?;
    let found = reply.json();
    let mut sets = found["items"].as_array().into_iter().flatten().chain([&found]);
    Ok(![200, 404].contains(&reply.status) || sets.any(has_short_lived_claims))
}

pub fn has_short_lived_claims(set: &Value) -> bool {
    let policy = set["spec"]["persistentVolumeClaimRetentionPolicy"].as_object();
    policy.is_some_and(|policy| policy.values().any(|fate| fate == "Delete"))
}

/// The client then gets the server's own word that there is no such object.
pub fn reject_if_absent(subject: &Subject<'_>, info: &RequestInfo) -> Result<(), RequiredInput> {
    match subject.ask(Lookup::get(info.object_path()))? {
        LookupReply { status: 404, body, .. } => Err(RequiredInput::Rejection { status: 404, body: body.clone() }),
        _ => Ok(()),
    }
}

/// Whether the server's dry run leaves the object as it is.
pub fn stays_the_same(subject: &Subject<'_>, info: &RequestInfo) -> Result<bool, RequiredInput> {
    let before = without_managers(current(subject, info)?);
    Ok(!before.is_null() && before == without_managers(object_in(dry_run(subject)?)))
}

fn without_managers(mut object: Value) -> Value {
    object.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("managedFields"));
    object
}

/// All of it but the label with its own name, which Helm adds.
pub fn namespace_settings(namespace: Value) -> Option<Value> {
    let mut namespace = without_managers(namespace);
    let name = namespace.pointer("/metadata/name")?.clone();
    namespace.pointer_mut("/metadata/labels")?.as_object_mut()?.retain(|key, value| key != "name" || *value != name);
    Some(namespace)
}

fn dry_run<'s>(subject: &'s Subject<'_>) -> Result<&'s LookupReply, RequiredInput> {
    let separator = if subject.http.query.is_some() { '&' } else { '?' };
    subject.ask(Lookup {
        method: Method::from_bytes(subject.http.method.as_bytes()).map_err(crate::protocols::malformed)?,
        target: format!("{}{separator}dryRun=All", subject.target()),
        headers: vec![("accept", "application/json".into()), ("content-type", subject.header("content-type")?.into())],
        body: subject.body()?.into(),
    })
}

fn object_in(reply: &LookupReply) -> Value {
    serde_json::from_slice(&reply.body).ok().filter(|_| (200..300).contains(&reply.status)).unwrap_or_default()
}

/// The first setting, at any depth, that gives a pod power over its node.
pub fn privilege(object: &Value) -> Option<&str> {
    let mut pending = Vec::from_iter(object.as_object()?.iter().filter(|(name, _)| *name != "status"));
    while let Some((name, value)) = pending.pop() {
        let is_unusual =
            |added: &Value| !crate::protocols::contains_word(USUAL_CAPABILITIES, added.as_str().unwrap_or("ALL"));
        let is_one = match name.as_str() {
            "privileged" | "hostNetwork" | "hostPID" | "hostIPC" | "hostProcess" => *value == true,
            "hostPath" => !value.is_null(),
            "hostPort" => value.as_u64().is_some_and(|port| port > 0),
            "procMount" => *value == "Unmasked",
            "seccompProfile" | "appArmorProfile" => value["type"] == "Unconfined",
            "capabilities" => value["add"].as_array().is_some_and(|added| added.iter().any(is_unusual)),
            _ => name.starts_with("container.apparmor.security.") && *value == "unconfined",
        };
        if is_one {
            return Some(name);
        }
        let inner = value.as_array().into_iter().flatten().chain([value]).filter_map(Value::as_object);
        pending.extend(inner.flatten());
    }
    None
}

/// For a reviewer: what the server says would change. With the version that this rests on.
pub fn evidence(subject: &Subject<'_>, info: &RequestInfo) -> Result<(String, String), RequiredInput> {
    let before = if info.name.is_empty() { Value::Null } else { current(subject, info)? };
    let version = before["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
    let after = match info.deletes() {
        true => Value::Null,
        false => match dry_run(subject)? {
            reply @ LookupReply { status: 200..300, .. } => object_in(reply),
            LookupReply { status, body, .. } => {
                let reason = serde_json::from_slice::<Value>(body).unwrap_or_default();
                let reason = reason["message"].as_str().unwrap_or_default();
                return Ok((format!("The server refused a dry run, with status {status}: {reason}"), version));
            }
        },
    };
    let shown =
        |object: Value| if object.is_null() { String::new() } else { format!("{:#}\n", without_managers(object)) };
    let [before, after] = [before, after].map(shown);
    let diff = similar::TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&before, &after);
    let title = if info.deletes() { "It deletes" } else { "The server's dry run" };
    let basis = if version.is_empty() { String::new() } else { format!(", at resourceVersion {version}") };
    Ok((format!("{title}{basis}:\n{:.MAX_DIFF$}", diff.unified_diff().to_string()), version))
}
