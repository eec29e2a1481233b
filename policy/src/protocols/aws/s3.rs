//! S3: the method, the keys of the query and a few headers make the operation.

use http::Method;
use percent_encoding::percent_decode_str;
use profiles::Environment;

use serde_json::{Value, json};

use super::{SigningScope, is_of_aws};
use crate::network::request_path::{ESCAPED, PathReading};
use crate::protocols::class::Class::{self, Control, Delete, Read, Secret, Unknown, Write};
use crate::protocols::tables::Row;
use crate::protocols::{Lookup, RequiredInput, Subject, contains_word, locks, malformed};
use crate::{Operation, PostAction};

const MAX_KEYS: usize = 1000;
const CONTROLS: &str = "acl policy cors publicAccessBlock ownershipControls encryption website logging replication
    versioning notification object-lock retention legal-hold";
/// They narrow an operation, and choose none.
const MODIFIERS: &str = "id x-id partNumber versionId select-type AWSAccessKeyId Signature Expires content-type";

/// S3 Control signs with S3's name, and has paths of its own.
pub fn is_control(subject: &Subject<'_>) -> bool {
    subject.call.host.as_str().split('.').any(|label| label.starts_with("s3-control"))
        || (bucket_in_host(subject).is_none() && subject.http.path.normalized().starts_with("/v20180820/"))
}

pub fn derive(subject: &Subject<'_>, scope: &SigningScope) -> Result<Vec<Operation>, RequiredInput> {
    let method = subject.http.method.as_str();
    let name = name_of(subject);
    let is_object = name.split_once('/').is_some_and(|(_, key)| !key.is_empty());
    let operation = |operation_name: &str, class| about(scope, operation_name, class, &name);
    let keys: Vec<_> = subject.query().map(|(key, _)| key.into_owned()).collect();
    let has = |wanted: &str| keys.iter().any(|key| key.eq_ignore_ascii_case(wanted));
    if has("session") || subject.http.path.normalized().starts_with("/minio/admin/") {
        return Ok(vec![operation("CreateSession", Secret)]);
    }
    let selectors: Vec<_> = keys
        .iter()
        .map(String::as_str)
        .filter(|key| !contains_word(MODIFIERS, key) && !key.to_lowercase().starts_with("x-amz-"))
        .collect();
    if subject.is_read() {
        let operation_name = match (method, selectors.iter().find(|key| contains_word(CONTROLS, key)), is_object) {
            ("HEAD", _, true) => "HeadObject".into(),
            (_, Some(part), _) => of_part("Get", is_object, part),
            (.., true) => "GetObject".into(),
            _ => "List".into(),
        };
        return Ok(vec![operation(&operation_name, Read)]);
    }
    if selectors.len() > 1 || subject.http.query.as_ref().is_some_and(|query| query.contains(';')) {
        return Err(malformed("its query names two operations"));
    }
    let source = setting(subject, "x-amz-copy-source")?;
    let lock = || format!("{} {name}", subject.call.origin());
    let start = if method == "DELETE" { "Delete" } else { "Put" };
    let mut operations = match (method, selectors.first().copied()) {
        ("PUT" | "DELETE", Some(part)) if contains_word(CONTROLS, part) => {
            let name = of_part(start, is_object, part);
            let setting = if method == "PUT" { texts_of(subject.body()?) } else { json!([]) };
            vec![Control.with_arguments(operation(&name, Control), setting)]
        }
        ("PUT", Some("lifecycle")) => vec![operation("PutBucketLifecycle", Delete)],
        ("PUT" | "DELETE", Some(part @ ("tagging" | "lifecycle"))) => {
            vec![operation(&of_part(start, is_object, part), Write)]
        }
        ("PUT", None) if !is_object => vec![operation("CreateBucket", Write)],
        ("PUT", None) if locks::is_lock_file(&name) && subject.header("if-none-match")? == "*" => {
            vec![locks::taking(operation("PutObject", Write), &lock())]
        }
        ("DELETE", None) if !has("versionId") && locks::is_held(subject, &lock()) => {
            vec![locks::releasing(operation("DeleteObject", Write), &lock())]
        }
        ("PUT", None) => {
            vec![making(subject, operation(if source.is_empty() { "PutObject" } else { "CopyObject" }, Write))?]
        }
        ("PUT", Some("uploadId")) if has("partNumber") => vec![operation("UploadPart", Write)],
        ("POST", Some("uploads")) => vec![operation("CreateMultipartUpload", Write)],
        ("POST", Some("uploadId")) => vec![making(subject, operation("CompleteMultipartUpload", Write))?],
        ("DELETE", Some("uploadId"))
            if is_object && subject.query().all(|(key, id)| key != "uploadId" || !id.is_empty()) =>
        {
            vec![operation("AbortMultipartUpload", Write)]
        }
        ("POST", Some("select")) => vec![operation("SelectObjectContent", Read)],
        ("POST", Some("restore")) => vec![operation("RestoreObject", Write)],
        ("POST", Some("delete")) => listed_deletions(subject, scope, name.split('/').next().unwrap_or_default())?,
        ("DELETE", None)
            if is_object
                && !has("versionId")
                && !subject.headers.keys().any(|name| name.as_str().starts_with("x-minio-")) =>
        {
            vec![deleting(subject, operation("DeleteObject", Delete), own_path(subject))?]
        }
        ("PUT" | "DELETE", Some(part)) if let Some(row) = of_bucket(scope, method, part).filter(|_| !is_object) => {
            // Another server than AWS's may ignore a key that it does not know, and delete the bucket.
            let is_sure = method == "PUT" || is_of_aws(subject);
            vec![operation(row.name, if is_sure { row.class } else { Delete })]
        }
        // A server may ignore a key that it does not know.
        ("DELETE", _) | ("PUT", Some("renameObject")) => {
            vec![operation(if is_object { "DeleteObject" } else { "DeleteBucket" }, Delete)]
        }
        (_, part) => vec![operation(&format!("{method} ?{}", part.unwrap_or_default()), Unknown)],
    };
    if !source.is_empty() {
        let source = percent_decode_str(source.split('?').next().unwrap_or_default()).decode_utf8_lossy();
        operations.push(about(scope, "GetObject", Read, source.trim_start_matches('/')));
    }
    let mut names = subject.headers.keys().map(|name| name.as_str()).chain(keys.iter().map(String::as_str));
    let acl = setting(subject, "x-amz-acl")?;
    if names.any(|name| name.to_lowercase().starts_with("x-amz-grant-"))
        || !(acl.is_empty() || acl == "private" || acl.starts_with("bucket-owner-"))
    {
        operations.push(operation(&of_part("Put", is_object, "acl"), Control));
    }
    Ok(operations)
}

/// The model's operation on one part of a bucket's configuration.
fn of_bucket(scope: &SigningScope, method: &str, part: &str) -> Option<&'static Row> {
    let route = format!("/*?{part}");
    scope.table()?.rows().iter().filter(|row| row.method == method && row.template == route).max_by_key(|row| row.class)
}

/// A policy whole, or else each text of the XML.
fn texts_of(body: &[u8]) -> Value {
    let body = String::from_utf8_lossy(body);
    let texts = body.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text).trim());
    texts.filter(|text| !text.is_empty()).collect()
}

fn about(scope: &SigningScope, operation_name: &str, class: Class, name: &str) -> Operation {
    scope.operation(operation_name, class, &format!("arn:aws:s3:::{name}"))
}

/// Such as `PutBucketPolicy`.
fn of_part(start: &str, is_object: bool, part: &str) -> String {
    let (first, rest) = part.split_at(1);
    format!("{start}{}{}{rest}", if is_object { "Object" } else { "Bucket" }, first.to_uppercase())
}

/// A presigned URL has its headers in its query.
fn setting(subject: &Subject<'_>, name: &str) -> Result<String, RequiredInput> {
    let in_query =
        subject.query().filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.into_owned());
    let mut values: Vec<_> =
        in_query.chain([subject.header(name)?.to_owned()]).filter(|value| !value.is_empty()).collect();
    values.dedup();
    if values.len() > 1 { Err(malformed(format!("it gives {name} twice"))) } else { Ok(values.concat()) }
}

fn bucket_in_host<'s>(subject: &Subject<'s>) -> Option<&'s str> {
    let host = subject.call.host.as_str();
    Some(&host[..host.rfind(".s3.").max(host.rfind(".s3-"))?])
}

/// The bucket, and then the key.
fn name_of(subject: &Subject<'_>) -> String {
    let path = own_path(subject);
    let path = percent_decode_str(&path[1..]).decode_utf8_lossy();
    let name = bucket_in_host(subject).map_or_else(|| path.to_string(), |bucket| format!("{bucket}/{path}"));
    name.strip_suffix('/').filter(|bucket| !bucket.contains('/')).unwrap_or(&name).to_owned()
}

/// Elsewhere it changes no verdict, and is not worth a read.
fn ownership_counts(subject: &Subject<'_>) -> bool {
    let environment = subject.call.grant.map(|(_, host)| host.environment);
    matches!(environment, Some(Environment::Local | Environment::Staging)) && subject.call.credential().is_some()
}

fn own_path(subject: &Subject<'_>) -> String {
    subject.http.path.canonical(PathReading::Strict)
}

fn head(target: String) -> Lookup {
    // S3 signs a path with these escaped too.
    let target = [("=", "%3D"), (":", "%3A"), ("@", "%40"), (",", "%2C")]
        .iter()
        .fold(target, |path, (sign, code)| path.replace(sign, code));
    Lookup { method: Method::HEAD, headers: Vec::new(), ..Lookup::get(target) }
}

fn making(subject: &Subject<'_>, operation: Operation) -> Result<Operation, RequiredInput> {
    let path = own_path(subject);
    let is_new = subject.header("if-none-match")? == "*"
        || (ownership_counts(subject)
            && subject.header("if-match")?.is_empty()
            && subject.ask(head(path))?.status == 404);
    let post_action = match subject.memory.made(&operation.action.resource) {
        _ if is_new => Some(PostAction::Makes),
        Some(version) if ownership_counts(subject) && subject.header("if-match")?.is_empty() => {
            let now = subject.ask(head(own_path(subject)))?;
            (now.etag.as_ref() == Some(&version)).then_some(PostAction::Remakes(version))
        }
        _ => None,
    };
    Ok(Operation { post_action, ..operation })
}

/// It is the session's own while it is still as the session left it.
fn deleting(subject: &Subject<'_>, operation: Operation, target: String) -> Result<Operation, RequiredInput> {
    let Some(version) = subject.memory.made(&operation.action.resource).filter(|_| ownership_counts(subject)) else {
        return Ok(operation);
    };
    let now = subject.ask(head(target))?;
    Ok(operation.owned(now.status == 404 || now.etag.as_ref() == Some(&version)))
}

fn listed_deletions(
    subject: &Subject<'_>,
    scope: &SigningScope,
    bucket: &str,
) -> Result<Vec<Operation>, RequiredInput> {
    let unreadable = |cause: &dyn std::fmt::Display| malformed(format!("its list of keys cannot be read: {cause}"));
    let text = str::from_utf8(subject.body()?).map_err(|cause| unreadable(&cause))?;
    let options = roxmltree::ParsingOptions { nodes_limit: 20 * MAX_KEYS as u32, ..Default::default() };
    // The parser recurses, and no real list is nested so deep.
    let depth = text.match_indices('<').scan(0i32, |depth, (at, _)| {
        *depth += if text[at..].starts_with("</") { -1 } else { 1 };
        Some(*depth)
    });
    if depth.max() > Some(32) || text.contains("<!") {
        return Err(unreadable(&"it is nested too deep, or has a comment or a declaration"));
    }
    let list = roxmltree::Document::parse_with_options(text, options).map_err(|cause| unreadable(&cause))?;
    let mut operations = Vec::new();
    for object in list.root_element().children().filter(|node| node.is_element() && node.tag_name().name() != "Quiet") {
        let parts: Vec<_> = object.children().filter(roxmltree::Node::is_element).collect();
        let key = match parts.iter().filter(|part| part.tag_name().name() == "Key").collect::<Vec<_>>()[..] {
            [key] if key.children().count() == 1 && operations.len() < MAX_KEYS => key.text().unwrap_or_default(),
            _ => return Err(unreadable(&format!("each of up to {MAX_KEYS} objects has one plain Key"))),
        };
        let operation = about(scope, "DeleteObject", Delete, &format!("{bucket}/{key}"));
        let path = bucket_in_host(subject).map_or_else(|| format!("/{bucket}/{key}"), |_| format!("/{key}"));
        let encoded = path.split('/').map(|part| percent_encoding::utf8_percent_encode(part, ESCAPED).to_string());
        operations.push(if parts.len() == 1 {
            deleting(subject, operation, encoded.collect::<Vec<_>>().join("/"))?
        } else {
            operation
        });
    }
    if operations.is_empty() { Err(unreadable(&"it names none")) } else { Ok(operations) }
}
