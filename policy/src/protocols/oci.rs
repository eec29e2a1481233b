//! OCI registries. A new tag is a write, moving one is reviewed, and deleting a manifest or a blob deletes data.

use super::class::Class;
use super::service::{RegistryPath, Service, derive_with};
use super::{Derived, HttpProtocol, Lookup, RequiredInput, Subject};
use crate::{Operation, OperationFinding};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";
/// Of the manifest that a tag has now, for the reviewer.
const MAX_SHOWN: usize = 4000;

pub(super) const PROTOCOL: HttpProtocol = HttpProtocol { derive, is_exclusive: |_| true, is_fallback: false };

fn derive(subject: &Subject<'_>) -> Derived {
    // A pull is a plain read.
    if subject.is_read() || Service::of(subject.call, subject.headers) != Some(Service::Registry) {
        return Ok(None);
    }
    derive_with(subject, "oci", || {
        let operation = |name, class: Class| class.operation("oci", name, subject.url());
        // No tag has a colon, and each digest does.
        let is_digest = subject.url().rsplit('/').next().is_some_and(|reference| reference.contains(':'));
        // A push by digest can set tags as well.
        let sets_tags = subject.query().any(|(name, _)| name.eq_ignore_ascii_case("tag"));
        Ok(Some(vec![match (subject.http.method.as_str(), RegistryPath::of(&subject.http.path.normalized())) {
            (_, Some(RegistryPath::Upload)) => operation("upload blob", Class::Write),
            ("DELETE", Some(RegistryPath::Blob)) => operation("delete blob", Class::Delete),
            ("DELETE", _) => operation("delete manifest", Class::Delete),
            ("PUT", Some(RegistryPath::Manifest)) if is_digest && !sets_tags => {
                operation("push manifest", Class::Write)
            }
            ("PUT", Some(RegistryPath::Manifest)) if !sets_tags => {
                tagging(subject, operation("push tag", Class::Write))?
            }
            (method, _) => operation(method, Class::Unknown),
        }]))
    })
}

fn tagging(subject: &Subject<'_>, push: Operation) -> Result<Operation, RequiredInput> {
    let body = subject.body()?;
    let read =
        Lookup { headers: vec![("accept", MANIFEST_TYPES.into())], ..Lookup::get(subject.http.path.raw().into()) };
    let now = subject.ask(read)?;
    if now.status == 404 || (now.status == 200 && now.body == body) {
        return Ok(push);
    }
    let manifest = String::from_utf8_lossy(&now.body);
    let (evidence, state) = match now.status {
        200 => (format!("The tag now has this manifest:\n{manifest:.MAX_SHOWN$}"), manifest.into()),
        status => (format!("The registry did not say whether the tag exists (status {status})"), String::new()),
    };
    let moved = Operation { name: "move tag".into(), evidence, state, ..push };
    Ok(moved.at_tier(2).found(OperationFinding::MoveTag, "Push it under a new tag."))
}
