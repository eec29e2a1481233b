//! A call by gRPC has only its method's name, such as `AccessSecretVersion`. That is a verb and a noun, and the table
//! has each method as `versions.access`. Its message is not read, so a class that depends on one is unknown.

use super::Api;
use crate::Operation;
use crate::network::request_path::PathReading;
use crate::protocols::class::Class;
use crate::protocols::tables::Row;
use crate::protocols::{RequiredInput, Subject, contains_word};

/// The table leaves out the reads that are sent as GET.
const READS: [&str; 5] = ["Get", "List", "BatchGet", "Search", "Read"];
/// Streams, which have no REST form.
const STREAMS: [(&str, Class); 3] =
    [("StreamingPull", Class::Write), ("AppendRows", Class::Write), ("CreateReadSession", Class::Read)];

pub fn derive(subject: &Subject<'_>, api: &Api) -> Result<Option<Operation>, RequiredInput> {
    let segments = subject.http.path.names(PathReading::Strict);
    let is_grpc = contains_word("application/grpc application/grpc+proto", subject.header("content-type")?);
    // A library with no gRPC sends the same message beneath `$rpc`.
    let (service, rpc) = match &segments[..] {
        [service, rpc] if is_grpc => (service, rpc),
        [root, service, rpc] if root == "$rpc" => (service, rpc),
        _ => return Ok(None),
    };
    // An object of Cloud Storage can have any name, but a bucket's cannot start like this.
    if subject.http.method != "POST" || !service.starts_with("google.") || super::storage::has_bucket_in_host(subject) {
        return Ok(None);
    }
    let lower = rpc.to_lowercase();
    let with_verb =
        Vec::from_iter(api.table.rows().iter().filter_map(|row| Some((row, noun_after_verb(row, &lower)?))));
    let longest_verb = with_verb.iter().map(|(_, noun)| noun.len()).min();
    let closest = || with_verb.iter().filter(|(_, noun)| Some(noun.len()) == longest_verb);
    let of_noun = closest().filter(|(row, noun)| is_about(row, noun)).map(|(row, _)| row.class).max();
    let class = match of_noun {
        Some(class) => class,
        None if let Some((_, class)) = STREAMS.iter().find(|(name, _)| name == rpc) => *class,
        None if READS.iter().any(|verb| rpc.starts_with(verb)) && longest_verb != Some(0) => Class::Read,
        None if rpc.starts_with("Delete") => Class::Delete,
        // The verb is all that it has, or its noun is one that the table does not know.
        None => closest()
            .map(|(row, _)| row.class)
            .chain((longest_verb != Some(0)).then_some(Class::Unknown))
            .max()
            .unwrap_or(Class::Unknown),
    };
    Ok(Some(class.operation("google", &format!("{}.{rpc}", api.name), subject.url())))
}

fn noun_after_verb<'r>(row: &Row, rpc: &'r str) -> Option<&'r str> {
    let verb = row.name.rsplit('.').next().unwrap_or_default().to_lowercase();
    rpc.strip_prefix(match verb.as_str() {
        "patch" => "update",
        "insert" => "create",
        verb => verb,
    })
}

fn is_about(row: &Row, noun: &str) -> bool {
    let collection = row.name.split('.').next().unwrap_or_default().to_lowercase();
    let stem = |word: &str| word.trim_end_matches(['s', 'e', 'i', 'y']).to_owned();
    !noun.is_empty() && stem(noun).ends_with(&stem(&collection))
}
