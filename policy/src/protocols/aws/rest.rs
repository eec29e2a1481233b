//! The services other than S3 whose operation is a method and a path.

use profiles::ResourceKind::{Data, IamPolicy, Secret};
use profiles::Verb::{Delete, Deploy, Execute, Read, Write};

use super::SigningScope;
use crate::Operation;
use crate::network::request_path::PathReading;
use crate::protocols::Subject;

const CONTROLS: &[&str] = &["polic", "permission", "access-entr", "/acl", "/url/", "authorizer"];
const INVOCATIONS: &[&str] = &[
    "/invoke/",
    "/invoke-with-response-stream/",
    "/converse/",
    "/converse-stream/",
    "/count-tokens/",
    "/invocations/",
];
const DEPLOYING_SERVICES: &[&str] = &["lambda", "eks", "apigateway", "cloudfront", "route53", "amplify"];

pub fn derive(subject: &Subject<'_>, scope: &SigningScope) -> Vec<Operation> {
    let method = subject.http.method.as_str();
    let normalized = subject.http.path.normalized();
    let service = scope.service.as_str();
    let path = subject.http.path.canonical(PathReading::Loose);
    let function =
        path.split_once("/functions/").and_then(|(_, rest)| rest.split('/').next()).filter(|_| service == "lambda");
    let resource = function.map_or_else(
        || path[1..].to_owned(),
        |name| if name.starts_with("arn:") { name.into() } else { format!("function:{name}") },
    );
    let operation = |effect| scope.operation(&format!("{method} {path}"), effect, &resource);
    vec![match method {
        _ if service == "sts" || service == "iam" || crate::network::secrets::are_returned_by(subject.http) => {
            operation((Read, Secret))
        }
        _ if subject.is_read() => operation((Read, Data)),
        "POST" if INVOCATIONS.iter().any(|end| normalized.ends_with(end)) => operation((Execute, Data)),
        _ if normalized.contains("/tags/")
            && normalized.split('/').position(|part| part == "tags").is_some_and(|at| at <= 2) =>
        {
            operation((Write, Data))
        }
        // A function's own name could hold one of these words.
        _ if CONTROLS
            .iter()
            .any(|part| normalized.replacen(&function.unwrap_or("\0").to_lowercase(), "", 1).contains(part))
            && (method != "DELETE" || function.is_some()) =>
        {
            operation((Write, IamPolicy))
        }
        "DELETE" => operation((Delete, Data)),
        _ if DEPLOYING_SERVICES.contains(&service) => operation((Deploy, Data)),
        _ => operation((Execute, Data)).unknown(),
    }]
}
