//! What the gate would decide about a request, by the steps of a real one. Nothing is resolved or sent.

use std::collections::BTreeMap;

use http::header::CONTENT_TYPE;
use http::{Request, Uri};
use net::BoxError;
use policy::{Bounds, Call, Decision, Finding, LookupReply, Memory, Operation, RequiredInput, Rules, Subject};
use policy::{mysql, redis, sql};
use profiles::{Host, Hosts, Protocol};

use crate::request::{Endpoint, derive, fields_of};

/// With the credential that the request would get.
pub fn explain(
    hosts: &Hosts,
    rules: &Rules,
    bounds: &Bounds,
    is_for_aws: impl Fn(&str) -> bool,
    method: &str,
    url: &Uri,
    body: &str,
) -> Result<(Decision, Option<String>), BoxError> {
    let endpoint = Endpoint::of(url, hosts)?;
    let mut call = endpoint.call(hosts);
    if call.is_tunnelled() {
        call.tls = false;
    } else if let Some((_, host)) = call.grant.filter(|(_, host)| host.is_database()) {
        call.operations = in_database(&call, host, url.path().trim_matches('/'), body);
    } else if !endpoint.is_http {
        call.finding = Some(Finding::NotHttp);
    } else {
        let mut request = Request::builder().method(method).uri(url);
        if url.scheme_str().is_some_and(|scheme| scheme.starts_with("ws")) {
            request = request.header(http::header::UPGRADE, "websocket");
        }
        if url.path().ends_with("/git-upload-pack") {
            request = request.header(CONTENT_TYPE, "application/x-git-upload-pack-request");
        } else if !body.trim_start().starts_with(['{', '[']) {
            request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        } else {
            request = request.header(CONTENT_TYPE, "application/json");
        }
        let request = request.body(())?;
        derive(&request, &mut call);
        let is_bare_fetch = body.is_empty() && url.path().ends_with("/git-upload-pack");
        let has_aws_credential = call.credential().is_some_and(is_for_aws);
        add_operations(
            &mut call,
            request.headers(),
            if is_bare_fetch { "0000" } else { body },
            bounds,
            has_aws_credential,
        );
        match fields_of(&request, body.as_bytes()) {
            Ok(fields) => call.http = call.http.map(|http| policy::Http { body: Some(fields), ..http }),
            Err(finding) if rules.needs_body(&call) => call.finding = Some(finding),
            Err(_) => {}
        }
    }
    Ok((rules.decide(&call), call.credential().map(str::to_owned)))
}

/// `text` is SQL, or the words of one command of Redis.
fn in_database(call: &Call<'_>, host: &Host, name: &str, text: &str) -> Vec<Operation> {
    let server = format!("{}://{}:{}", host.protocol.map_or("", Protocol::name), call.host, call.port);
    match host.protocol {
        Some(Protocol::Mysql) => {
            let (server, name) =
                (mysql::Server(server), percent_encoding::percent_decode_str(name).decode_utf8_lossy());
            let context = mysql::Context::in_database(name.to_string());
            let query = mysql::Query::parse(text.as_bytes(), mysql::Dialect::default());
            let operations = context.operations(&server, host, &query, &Default::default());
            if operations.is_empty() { vec![server.connecting(&name)] } else { operations }
        }
        Some(Protocol::Redis) => {
            let database = redis::Database { server: &server, host, number: name.parse().unwrap_or_default() };
            match &Vec::from_iter(text.split_whitespace().map(str::as_bytes))[..] {
                [] => vec![database.connecting()],
                words => vec![database.operation(&redis::Command::read(words), true, false)],
            }
        }
        _ => {
            let database = sql::Database(format!("{server}/{name}").trim_end_matches('/').into());
            match sql::parse(text) {
                Ok(statements) if statements.is_empty() => vec![database.connecting()],
                Ok(statements) => database.operations(&statements, &mut sql::Tables::default()),
                Err(cause) => vec![database.unread(cause)],
            }
        }
    }
}

/// Each read that a real call would need counts as unanswered.
fn add_operations(
    call: &mut Call<'_>,
    headers: &http::HeaderMap,
    body: &str,
    bounds: &Bounds,
    has_aws_credential: bool,
) {
    let (mut answers, body) = (Vec::new(), Some(body.as_bytes()));
    while let Some(http) = &call.http {
        let subject = Subject {
            call,
            http,
            headers,
            body,
            body_start: None,
            answers: &answers,
            is_for_review: false,
            registered_tools: Some(&BTreeMap::new()),
            bounds,
            memory: &Blank,
            has_aws_credential,
            announced: None,
        };
        match subject.operations() {
            Ok(operations) => return call.operations = operations,
            Err(RequiredInput::LookupReply(lookup)) => answers.push((lookup, LookupReply::default())),
            Err(RequiredInput::Refusal(finding)) => return call.finding = Some(finding),
            Err(_) => return,
        }
    }
}

struct Blank;

impl Memory for Blank {
    fn made(&self, _: &str) -> Option<String> {
        None
    }
}
