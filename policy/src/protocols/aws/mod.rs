//! AWS: the service from a request's signature, and the operation from wherever its wire protocol keeps that.
//! Its class is in the table that is generated from botocore's models.

mod operations;
mod s3;

use serde_json::Value;

use super::class::Class;
use super::service::distrust_reads;
use super::{Derived, HttpProtocol, RequiredInput, Subject, contains_word, malformed};
use crate::Operation;

const S3: &str = "s3 s3express s3-outposts s3-object-lambda";

/// Beside their own management, these sign for an API of the user's, which is plain HTTP.
const FRONTS: &str = "execute-api vpc-lattice-svcs appsync es aoss";

const DOMAINS: [&str; 3] = [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"];

/// Under those, a name with one of these labels leads to a customer's own server.
const CUSTOMER_LABELS: &str = "execute-api appsync-api lambda-url elb compute compute-1 es aoss";

struct SigningScope {
    service: String,
    region: String,
}

pub(super) const PROTOCOL: HttpProtocol = HttpProtocol { derive, is_exclusive: is_own_host, is_fallback: false };

fn derive(subject: &Subject<'_>) -> Derived {
    // Another credential takes the signature's place, so the server will not read the request as AWS would.
    if subject.call.credential().is_some() && !subject.has_aws_credential {
        return Ok(None);
    }
    let Some(scope) = SigningScope::of(subject)? else { return Ok(None) };
    let is_front = contains_word(FRONTS, &scope.service);
    if is_front && !is_management(subject, &scope)? {
        return Ok(Some(Vec::new()));
    }
    let mut operations = match named_operation(subject, &scope)? {
        Some((operation_name, parameters)) => vec![operations::named(subject, &scope, &operation_name, &parameters)],
        None if contains_word(S3, &scope.service) && !s3::is_control(subject) => s3::derive(subject, &scope)?,
        None => vec![operations::rest(subject, &scope)?],
    };
    // Any other server ignores the signature and the operation's name, and obeys the method.
    if !is_own_host(subject) {
        distrust_reads(subject, &mut operations);
    }
    Ok(Some(operations))
}

/// For a service that also fronts the user's own API.
fn is_management(subject: &Subject<'_>, scope: &SigningScope) -> Result<bool, RequiredInput> {
    if is_of_aws(subject) && scope.service != "execute-api" {
        return Ok(is_own_host(subject));
    }
    let target = subject.header("x-amz-target")?.rsplit('.').next().unwrap_or_default();
    let table = scope.table();
    Ok(table.is_some_and(|table| table.route(subject, 0).or_else(|| table.named(target)).is_some()))
}

fn is_of_aws(subject: &Subject<'_>) -> bool {
    DOMAINS.iter().any(|domain| subject.call.host.as_str().ends_with(domain))
}

/// Whether the profile or the host's name shows that the server speaks AWS's protocols. A signature does not.
fn is_own_host(subject: &Subject<'_>) -> bool {
    let host = subject.call.host.as_str();
    match is_of_aws(subject) {
        true => !host.split('.').skip(1).any(|label| contains_word(CUSTOMER_LABELS, label)),
        false => subject.has_aws_credential,
    }
}

impl SigningScope {
    /// The server refuses a signature that names another service than its own.
    fn of(subject: &Subject<'_>) -> Result<Option<Self>, RequiredInput> {
        let new = |service: &str, region: &str| Self { service: service.to_lowercase(), region: region.into() };
        let scoped = |credential: &str| match credential.trim().rsplit('/').collect::<Vec<_>>()[..] {
            ["aws4_request", service, region, ..] => Ok(new(service, region)),
            _ => Err(malformed("its AWS signature names no service")),
        };
        let mut scopes = Vec::new();
        for header in
            subject.headers.get_all("authorization").iter().map(|value| String::from_utf8_lossy(value.as_bytes()))
        {
            let credentials = header.split("Credential=").skip(1).filter(|_| header.starts_with("AWS4-"));
            scopes.extend(credentials.map(|rest| scoped(rest.split([',', ' ']).next().unwrap_or(rest))));
            scopes.extend(header.starts_with("AWS ").then(|| Ok(new("s3", ""))));
        }
        scopes.extend(subject.query().filter_map(|(name, value)| match name.to_lowercase().as_str() {
            "x-amz-credential" => Some(scoped(&value)),
            "awsaccesskeyid" => Some(Ok(new("s3", ""))),
            _ => None,
        }));
        if scopes.len() > 1 { Err(malformed("it is signed twice")) } else { scopes.pop().transpose() }
    }

    fn table(&self) -> Option<&'static super::tables::Section> {
        super::tables::section(super::tables::AWS, if contains_word(S3, &self.service) { "s3" } else { &self.service })
    }

    fn operation(&self, operation_name: &str, class: Class, resource: &str) -> Operation {
        let Self { service, region } = self;
        let name = if resource.starts_with("arn:") {
            resource.to_owned()
        } else {
            format!("arn:aws:{service}:{region}::{resource}")
        };
        class.operation("aws", &format!("{service}:{operation_name}"), format!("{name:.2000}"))
    }
}

/// With its parameters, for the protocols that name one: JSON, query, EC2 and CBOR. In CBOR they are not read.
fn named_operation(subject: &Subject<'_>, scope: &SigningScope) -> Result<Option<(String, Value)>, RequiredInput> {
    let normalized = subject.http.path.normalized();
    let target = subject.header("x-amz-target")?;
    let is_s3 = contains_word(S3, &scope.service);
    let is_form = subject.header("content-type")?.to_lowercase().contains("x-www-form-urlencoded");
    // A REST operation may have a parameter of its own that is called `action`.
    let is_routed = || {
        scope.table().is_some_and(|table| {
            let names_one =
                subject.query().any(|(key, name)| key.eq_ignore_ascii_case("action") && table.named(&name).is_some());
            !names_one && table.route(subject, 0).is_some()
        })
    };
    if !is_s3 && !is_form && target.is_empty() && normalized != "//" && is_routed() {
        return Ok(None);
    }
    let has_parameters =
        subject.http.method == "POST" && (normalized == "//" || (!is_s3 && (is_form || !target.is_empty())));
    let body = if has_parameters { subject.inflated_body()? } else { Default::default() };
    let is_json = body.trim_ascii_start().starts_with(b"{");

    // Whatever type it claims, some servers read it as a form.
    let pairs: Vec<_> =
        subject.query().chain(form_urlencoded::parse(if is_json && !is_form { &[] } else { &body })).collect();
    // The gate's own search for these does not look into gzip.
    let is_key = |name: &str| contains_word("x-amz-credential awsaccesskeyid", name);
    if has_parameters && matches!(body, std::borrow::Cow::Owned(_)) && pairs.iter().any(|(name, _)| is_key(name)) {
        return Err(malformed("it is signed twice"));
    }
    let mut named: Vec<String> = pairs
        .iter()
        .filter(|(name, _)| name.eq_ignore_ascii_case("action"))
        .map(|(_, value)| value.to_string())
        .collect();
    let is_query = !named.is_empty();
    named.extend(target.rsplit('.').next().filter(|_| !target.is_empty()).map(str::to_owned));
    if let (Some([.., "service", _, "operation", name]), false) = (subject.http.path.plain_segments().as_deref(), is_s3)
    {
        named.push((*name).into());
    }
    let Some(operation_name) = named.pop() else { return Ok(None) };
    if !named.is_empty()
        || operation_name.is_empty()
        || !operation_name.bytes().all(|byte| byte.is_ascii_alphanumeric())
    {
        return Err(malformed("it must name one operation, once, in X-Amz-Target, in Action or in its path"));
    }
    // A REST service would obey the method and the path, and ignore this name.
    let is_at_root = normalized == "//" && (!is_s3 || subject.http.query.is_none());
    let is_own_path = normalized.starts_with("/service/") || scope.service == "sqs";
    if !(is_at_root || is_own_path) || !["GET", "POST"].contains(&subject.http.method.as_str()) {
        return Err(malformed("it names one operation, and its method and path name another"));
    }
    let parameters = match (is_query, is_json) {
        (true, _) => {
            let mut parameters = serde_json::Map::new();
            for (name, value) in pairs {
                if parameters.insert(name.to_string(), value.into()).is_some() {
                    return Err(malformed(format!("it gives {name:.80} twice")));
                }
            }
            parameters.into()
        }
        (_, true) => subject.parameters()?,
        _ => Value::Null,
    };
    Ok(Some((operation_name, parameters)))
}
