//! Cloud Storage: what its JSON API says outside a method's path, and its XML API, which follows S3's.

use std::io::Read;

use serde_json::Value;

use super::{MEDIA_ROOTS, root};
use crate::Operation;
use crate::network::request_path::PathReading;
use crate::protocols::class::Class;
use crate::protocols::{RequiredInput, Subject, contains_word, locks, malformed};

const PRIVATE: &str = "private projectPrivate project-private bucketOwnerRead bucket-owner-read bucketOwnerFullControl
    bucket-owner-full-control";
const XML_CONTROLS: &str =
    "acl defaultObjectAcl cors encryptionConfig logging object-lock retention versioning websiteConfig";
/// Of an upload in parts, for its metadata.
const MAX_START: u64 = 64 << 10;

pub fn has_bucket_in_host(subject: &Subject<'_>) -> bool {
    subject.call.host.as_str().contains(".storage.googleapis.")
}

pub fn is_xml(subject: &Subject<'_>) -> bool {
    let root = root(subject);
    has_bucket_in_host(subject) || !(root == "storage" || contains_word(MEDIA_ROOTS, &root))
}

pub fn of_json(subject: &Subject<'_>, name: &str, class: Class, is_media: bool) -> Result<Operation, RequiredInput> {
    let operation = |class: Class| class.operation("google", name, subject.url());
    let path = subject.http.path.names(PathReading::Strict);
    let lock = |bucket: &str, object: &str| format!("{} {bucket}/{object}", subject.call.host);
    match &path[..] {
        // The rest of an upload that has begun.
        [.., b, _, o] if is_media && b == "b" && o == "o" && !subject.query_value("upload_id")?.is_empty() => {
            return Ok(operation(Class::Write));
        }
        [_, _, _, bucket, _, object] if class == Class::Delete && locks::is_held(subject, &lock(bucket, object)) => {
            return Ok(locks::releasing(operation(Class::Write), &lock(bucket, object)));
        }
        _ if !class.needs_parameters() => return Ok(operation(class)),
        _ => {}
    }
    let protocol = subject.header("x-goog-upload-protocol")?.to_lowercase();
    let forms = [subject.query_value("uploadType")?, subject.query_value("upload_protocol")?, protocol];
    let is_multipart = subject.header("content-type")?.to_lowercase().starts_with("multipart/");
    let all_are = |words| forms.iter().all(|form| form.is_empty() || contains_word(words, form));
    let parameters = match () {
        () if !is_media || (all_are("resumable") && forms.iter().any(|form| !form.is_empty())) => {
            subject.parameters()?
        }
        () if all_are("multipart") && is_multipart => metadata_part(subject)?,
        // The body is the object.
        () if all_are("media raw") => Value::Object(Default::default()),
        () => return Err(malformed("it must name one type of upload")),
    };
    let is_shared =
        subject.query().any(|(key, acl)| key.to_lowercase().ends_with("acl") && !contains_word(PRIVATE, &acl));
    let class = class.max(Class::Mixed.given(&parameters)).given(&parameters);
    let class = if is_shared { class.max(Class::Control) } else { class };
    let object = subject.query().find(|(key, _)| key == "name").map(|(_, name)| name).unwrap_or_default();
    Ok(match &path[..] {
        [_, _, _, _, bucket, _]
            if class == Class::Write
                && locks::is_lock_file(&object)
                && locks::is_lock_file(&subject.query_value("name")?)
                && subject.query_value("ifGenerationMatch")? == "0" =>
        {
            locks::taking(operation(class), &lock(bucket, &object))
        }
        _ => class.with_arguments(operation(class), parameters),
    })
}

/// The first part of an upload, which can say who may read the object.
fn metadata_part(subject: &Subject<'_>) -> Result<Value, RequiredInput> {
    let start = subject.body.or(subject.body_start).ok_or(RequiredInput::BodyStart)?;
    let mut plain = Vec::new();
    // A start that is cut short still gives what it holds.
    drop(match subject.header("content-encoding")? {
        "gzip" => flate2::read::MultiGzDecoder::new(start).take(MAX_START).read_to_end(&mut plain),
        _ => start.take(MAX_START).read_to_end(&mut plain),
    });
    let boundary =
        subject.header("content-type")?.split_once("boundary=").map(|(_, rest)| rest.trim_matches(['"', '\'']));
    let text = String::from_utf8_lossy(&plain).replace("\r\n", "\n");
    let part = boundary.and_then(|boundary| {
        let (part, _) =
            text.trim_start().strip_prefix(&format!("--{boundary}"))?.split_once(&format!("\n--{boundary}"))?;
        part.split_once("\n\n")
    });
    // Encoded, it would not be JSON as it stands. Only this encoding could be both.
    let (_, json) = part
        .filter(|(head, _)| !head.to_lowercase().contains("quoted-printable"))
        .ok_or_else(|| malformed("its upload must start with a part of plain JSON, within 64 KiB"))?;
    crate::strict_json::parse(json.as_bytes()).map_err(malformed)
}

pub fn of_xml(subject: &Subject<'_>) -> Result<Operation, RequiredInput> {
    let method = subject.http.method.as_str();
    let has = |words| subject.query().any(|(key, _)| contains_word(words, &key));
    let headers =
        subject.headers.iter().map(|(name, value)| (name.as_str().into(), String::from_utf8_lossy(value.as_bytes())));
    let is_shared = headers.chain(subject.query()).any(|(name, value)| {
        let name = name.to_lowercase();
        (name.ends_with("-acl") && !contains_word(PRIVATE, &value)) || name.starts_with("x-amz-grant-")
    });
    let is_upload = |name: &str| subject.query().any(|(key, id)| key == name && !id.is_empty());
    let segments = subject.http.path.normalized().split('/').filter(|name| !name.is_empty()).count();
    let is_object = segments > usize::from(!has_bucket_in_host(subject));
    let class = match method {
        _ if subject.is_read() => Class::Read,
        _ if has("lifecycle delete") => Class::Delete,
        "DELETE" if is_object && is_upload("uploadId") => Class::Write,
        "DELETE" => Class::Delete,
        _ if is_shared || has(XML_CONTROLS) => Class::Control,
        "PUT" if !has("billing storageClass") => Class::Write,
        "POST" if has("uploads") || is_upload("uploadId") || subject.header("x-goog-resumable")? == "start" => {
            Class::Write
        }
        _ => Class::Unknown,
    };
    Ok(class.operation("google", &format!("storage {method}"), subject.url()))
}
