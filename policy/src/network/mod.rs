//! A network call as the gate saw it, and the action that follows from its host's entry, its method and its route.

mod grants;
pub(crate) mod request_path;
mod routing;
pub(crate) mod secrets;

use std::collections::BTreeSet;

use percent_encoding::utf8_percent_encode;
use profiles::{Environment, Host, HostName, HostPattern, Hosts, Protocol, ResourceKind, Route, Verb};
use serde::{Deserialize, Serialize};

pub use self::grants::grants_of;
use self::request_path::PathReading;
pub use self::request_path::{PathError, RequestPath};
use crate::{Action, Fields, Finding, Operation, OperationFinding};

/// What the gate saw: one request, or one connection that it cannot read.
#[derive(Clone)]
pub struct Call<'a> {
    pub host: &'a HostName,
    pub port: u16,
    /// The profile's entry for that host and port.
    pub grant: Option<(&'a HostPattern, &'a Host)>,
    pub tls: bool,
    pub http: Option<Http>,
    pub finding: Option<Finding>,
    /// What its protocol says that it does. With none, it is a plain request or connection.
    pub operations: Vec<Operation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Http {
    pub method: String,
    pub path: RequestPath,
    pub query: Option<String>,
    pub content_type: Option<String>,
    /// It asks to become a WebSocket, which carries data both ways.
    pub upgrades: bool,
    /// Once the body has been read, which is only if a rule or a route tests it.
    pub body: Option<Fields>,
    /// The gate itself is reading a target's state, which needs no route of its own.
    pub reads_state: bool,
}

struct RequestEffect {
    verb: Verb,
    reversible: bool,
    kind: ResourceKind,
}

impl<'a> Call<'a> {
    pub fn new(host: &'a HostName, port: u16, hosts: &'a Hosts, tls: bool) -> Self {
        let grant = hosts.find(host, port);
        // What counts for a database is the gate's own connection, and that carries a password only over TLS.
        let logs_in = grant.is_some_and(|(_, host)| host.is_database() && host.credential.is_some());
        Self { host, port, grant, tls: tls || logs_in, http: None, finding: None, operations: Vec::new() }
    }

    /// The gravest of those that it takes.
    pub fn action(&self) -> Action {
        let gravest = self.parts().into_iter().map(|(action, _)| action).rev().max_by_key(|action| action.tier);
        gravest.unwrap_or_else(|| self.plain_action())
    }

    /// Each action, with its operation. A route can class what its protocol leaves unknown, and cannot lift the rest.
    pub(crate) fn parts(&self) -> Vec<(Action, Option<&Operation>)> {
        let plain = self.plain_action();
        let routes = self.http.as_ref().zip(self.routes()).and_then(|(http, routes)| http.matching(routes));
        let speaks = |route: &Route| route.verb.is_some() || route.kind.is_some();
        let all_say = |says: fn(&Route) -> bool| routes.is_some_and(|routes| routes.into_iter().all(says));
        let is_classed = |operation: &&Operation| match (operation.action.verb, operation.action.kind) {
            _ if matches!(operation.finding, Some(OperationFinding::Unrecognized(_))) => false,
            (Verb::Read, ResourceKind::Secret) => all_say(|route| route.kind.is_some()),
            _ => operation.finding == Some(OperationFinding::UnknownWrite) && all_say(speaks),
        };
        let part = |operation: &'_ Operation| {
            let is_undone = operation.action.verb != Verb::Delete && all_say(|route| route.reversible);
            let of_database = self.grant.zip(operation.database.as_ref());
            Action {
                environment: of_database.map_or(plain.environment, |((_, host), name)| host.environment_of(name)),
                reversible: operation.action.reversible || is_undone,
                ..operation.action.clone()
            }
        };
        let mut parts: Vec<_> = self
            .operations
            .iter()
            .filter(|operation| !is_classed(operation))
            .map(|operation| (part(operation), Some(operation)))
            .collect();
        let route_speaks = routes.iter().flatten().any(|route| speaks(route));
        let is_known = parts.iter().any(|(action, operation)| {
            action.kind != ResourceKind::Host
                && operation.is_some_and(|operation| operation.finding != Some(OperationFinding::UnknownWrite))
        });
        if parts.is_empty() || route_speaks || (plain.kind == ResourceKind::Secret && !is_known) {
            parts.insert(0, (plain, None));
        }
        parts
    }

    pub(crate) fn plain_action(&self) -> Action {
        let RequestEffect { verb, reversible, kind } = self.effect();
        Action {
            verb,
            kind,
            resource: self.resource(PathReading::Strict),
            environment: self.grant.map_or(Environment::Unspecified, |(_, host)| host.environment),
            branch: None,
            reversible,
            own: false,
            tier: Action::usual_tier(verb, kind),
        }
    }

    fn effect(&self) -> RequestEffect {
        let Some(http) = &self.http else {
            return RequestEffect { verb: Verb::Write, reversible: false, kind: ResourceKind::Host };
        };
        let yields_secret = self.may_yield_secret(http);
        let effect = |route: Option<&Route>| {
            let (kind, usual_verb) = match route.and_then(|route| route.kind) {
                Some(ResourceKind::Secret) | None if yields_secret => (ResourceKind::Secret, Verb::Read),
                kind => (kind.unwrap_or(ResourceKind::Host), http.verb()),
            };
            let verb = route.and_then(|route| route.verb).unwrap_or(usual_verb);
            RequestEffect { verb, reversible: verb == Verb::Read || route.is_some_and(|route| route.reversible), kind }
        };
        let Some([strict, loose]) = self.routes().and_then(|routes| http.matching(routes)) else { return effect(None) };
        // The graver of the two readings counts.
        let (strict, loose) = (effect(Some(strict)), effect(Some(loose)));
        RequestEffect {
            verb: strict.verb.max(loose.verb),
            reversible: strict.reversible && loose.reversible,
            kind: strict.kind.max(loose.kind),
        }
    }

    /// By its path alone. With no credential of the session's, a login is the client's own affair.
    pub(crate) fn may_yield_secret(&self, http: &Http) -> bool {
        self.is_brokered() && self.protocol() != Some(Protocol::Kubernetes) && secrets::are_returned_by(http)
    }

    /// Whether this holds of the route that it takes, under each reading of its path.
    pub(crate) fn has_route_with(&self, holds: fn(&Route) -> bool) -> bool {
        let routes = self.http.as_ref().zip(self.routes()).and_then(|(http, routes)| http.matching(routes));
        routes.is_some_and(|routes| routes.iter().all(|route| holds(route)))
    }

    pub fn protocol(&self) -> Option<Protocol> {
        self.grant.and_then(|(_, host)| host.protocol)
    }

    pub fn is_brokered(&self) -> bool {
        self.grant.is_some_and(|(_, host)| host.is_brokered())
    }

    pub fn is_tunnelled(&self) -> bool {
        self.grant.is_some_and(|(_, host)| !host.inspect)
    }

    pub fn credential(&self) -> Option<&str> {
        self.grant.and_then(|(_, host)| host.credential.as_deref())
    }

    /// `https://api.example.com`, with the port unless it is the scheme's own.
    pub fn origin(&self) -> String {
        match (self.tls, self.port) {
            (true, 443) => format!("https://{}", self.host),
            (false, 80) => format!("http://{}", self.host),
            (tls, port) => format!("http{}://{}:{port}", if tls { "s" } else { "" }, self.host),
        }
    }

    /// Where it goes, as a log has that.
    pub fn url(&self) -> String {
        self.resource(PathReading::Strict)
    }

    /// The query is left out, since it often holds a secret and the resource is logged.
    pub(crate) fn resource(&self, reading: PathReading) -> String {
        match &self.http {
            Some(http) => self.origin() + &http.path.canonical(reading),
            None => format!("tcp://{}:{}", self.host, self.port),
        }
    }

    pub fn has_route_on_body(&self) -> bool {
        self.http.as_ref().zip(self.routes()).is_some_and(|(http, routes)| http.has_route_on_body(routes))
    }

    pub fn is_routed(&self) -> bool {
        self.routes().is_none_or(|routes| self.http.as_ref().is_some_and(|http| http.matching(routes).is_some()))
    }

    /// The route that it takes, and the path of that route's `state` with the parameters filled in.
    pub fn route_and_state(&self) -> Option<(&Route, Option<String>)> {
        let (route, parameters) = self.route(PathReading::Strict)?;
        let fill = |path: String, (name, values): (&String, &BTreeSet<String>)| {
            let value =
                utf8_percent_encode(values.first().map_or("", String::as_str), crate::network::request_path::ESCAPED);
            path.replace(&format!("{{{name}}}"), &value.to_string())
        };
        Some((route, route.state.clone().map(|path| parameters.iter().fold(path, fill))))
    }

    pub(crate) fn route(&self, reading: PathReading) -> Option<(&Route, Fields)> {
        self.http.as_ref()?.route(self.routes()?, reading)
    }

    pub(crate) fn routes(&self) -> Option<&[Route]> {
        let host = self.grant.filter(|_| !self.http.as_ref().is_some_and(|http| http.reads_state))?.1;
        host.routes.as_deref()
    }
}

impl Http {
    /// With no headers and no body.
    pub fn bare(method: String, path: RequestPath, query: Option<String>) -> Self {
        Self { method, path, query, content_type: None, upgrades: false, body: None, reads_state: false }
    }

    pub(crate) fn verb(&self) -> Verb {
        match self.method.as_str() {
            "DELETE" => Verb::Delete,
            _ if self.upgrades => Verb::Write,
            _ if self.reads_state => Verb::Read,
            "GET" | "HEAD" | "OPTIONS" => Verb::Read,
            "POST" if self.is_git_fetch() => Verb::Read,
            _ => Verb::Write,
        }
    }

    fn is_git_fetch(&self) -> bool {
        self.path.ends_with(b"git-upload-pack")
            && self.query.is_none()
            && self.content_type.as_deref() == Some("application/x-git-upload-pack-request")
    }
}
