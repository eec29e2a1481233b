//! Azure Storage: blobs, Data Lake, files, queues and tables. The method, `comp` and a few headers make the operation.

use crate::Operation;
use crate::protocols::class::Class;
use crate::protocols::{RequiredInput, Subject, batch, contains_word, locks, malformed};

/// Values of `comp`, or of Data Lake's `action`.
const WRITES: &str = "block blocklist appendblock page range metadata properties tags tier snapshot copy seal undelete
    append flush setProperties";
const CONTROLS: &str = "acl legalhold filepermission setAccessControl setAccessControlRecursive";
const CONTROL_HEADERS: [&str; 8] = [
    "x-ms-blob-public-access",
    "x-ms-acl",
    "x-ms-permissions",
    "x-ms-owner",
    "x-ms-group",
    "x-ms-legal-hold",
    "x-ms-immutability-policy-until-date",
    "x-ms-immutability-policy-mode",
];

pub fn derive(subject: &Subject<'_>) -> Result<Vec<Operation>, RequiredInput> {
    let is_batch = subject.query_value("comp")? == "batch" || subject.http.path.normalized().ends_with("/$batch/");
    match is_batch && subject.http.method == "POST" {
        true => batch::derive_each(subject, &batch::requests(subject)?, one),
        false => one(subject),
    }
}

fn one(subject: &Subject<'_>) -> Result<Vec<Operation>, RequiredInput> {
    let method = subject.http.method.as_str();
    let (comp, action) = (subject.query_value("comp")?, subject.query_value("action")?);
    if !comp.is_empty() && !action.is_empty() {
        return Err(malformed("its query names two operations"));
    }
    // Only Data Lake has `action`, and only in a PATCH. Elsewhere the server ignores it.
    let part = if method == "PATCH" { comp + &action } else { comp };
    let has_header = |name: &str| subject.headers.contains_key(name);
    let says = |name, words| Ok::<_, RequiredInput>(contains_word(words, subject.header(name)?.trim()));
    let is_queue = subject.call.host.as_str().contains(".queue.");
    let is_message = is_queue
        && subject.http.path.normalized().split('/').skip(2).take(2).filter(|name| !name.is_empty()).count() == 2;
    // A rename removes its source, and an expiry removes the blob later.
    let removes = ["x-ms-rename-source", "x-ms-file-rename-source", "x-ms-expiry-option"].into_iter().any(has_header)
        || says("x-ms-page-write", "clear")?
        || says("x-ms-write", "clear")?;
    let class = match part.as_str() {
        "userdelegationkey" => Class::Secret,
        _ if subject.is_read() => Class::Read,
        "query" if method == "POST" && subject.call.host.as_str().contains(".blob.") => Class::Read,
        "immutabilitypolicies" => Class::Control,
        // A queue's reader takes each message that it has dealt with.
        "" if method == "DELETE" && is_message => Class::Write,
        _ if method == "DELETE" || removes => Class::Delete,
        _ if contains_word(CONTROLS, &part) || subject.query_value("restype")? == "service" => Class::Control,
        _ if CONTROL_HEADERS.into_iter().any(has_header) => Class::Control,
        "lease" if says("x-ms-lease-action", "acquire renew change release")? => Class::Write,
        _ if part.is_empty() || contains_word(WRITES, &part) => Class::Write,
        _ => Class::Unknown,
    };
    let operation = class.operation("azure", format!("{method} {part}").trim_end(), subject.url());
    // Terraform locks its state with a lease, and says who holds that in the blob's metadata.
    Ok(vec![match part.as_str() {
        _ if class != Class::Write || method != "PUT" || !subject.url().contains(".tfstate") => operation,
        "lease" if says("x-ms-lease-action", "acquire")? => locks::taking(operation, &subject.url()),
        "lease" if locks::is_held(subject, &subject.url()) && says("x-ms-lease-action", "release")? => {
            locks::releasing(operation, &subject.url())
        }
        "metadata" if locks::is_held(subject, &subject.url()) => operation.reversible(),
        _ => operation,
    }])
}
