//! An action that another enforcement point describes, where Stockade has seen no call.

use profiles::{Access, Host, HostName, HostPattern, Verb};

use super::cedar::RequestBuilder;
use crate::network::request_path::PathReading;
use crate::{Action, Actor, Call, Decision, Finding, Http, LocalCall, RequestPath, RuleId, Rules};

pub struct Described {
    pub action: Action,
    /// With none, it is within a machine.
    pub host: Option<HostName>,
    pub method: Option<String>,
}

impl Rules {
    /// No profile is known here, so any host counts as granted. A body is not known, so a rule that reads one denies.
    pub fn decide_described(&self, actor: &Actor, Described { action, host, method }: &Described) -> Decision {
        let builder = match RequestBuilder::new(actor, true) {
            Ok(builder) => builder,
            Err(cause) => return Decision::broken(RuleId::RuleFailed, &cause, action),
        };
        let decide_request = |request| self.decide_request(request, action, None, |_| String::new());
        let Some(host) = host else {
            let local = LocalCall::new(action.verb, action.kind, String::new(), action.tier);
            return decide_request(builder.local_request(&LocalCall { action: action.clone(), ..local }));
        };
        let url: http::Uri = action.resource.parse().unwrap_or_default();
        let tls = url.scheme_str() == Some("https");
        let path = RequestPath::parse(url.path());
        // With none, no rule about a path would see it.
        let usual = match action.verb {
            Verb::Read => "GET",
            Verb::Delete => "DELETE",
            _ => "POST",
        };
        let method = method.clone().or_else(|| (tls || url.scheme_str() == Some("http")).then(|| usual.into()));
        let finding =
            path.as_ref().err().filter(|_| method.is_some()).map(|cause| Finding::Malformed(cause.to_string()));
        let http = method.zip(path.ok()).map(|(method, path)| Http::bare(method, path, url.query().map(str::to_owned)));
        let pattern = HostPattern { name: host.clone(), subdomains: false, port: None };
        let grant = Host { access: Access::Write, ..Host::default() };
        let port = url.port_u16().unwrap_or(if tls { 443 } else { 80 });
        let call = Call { host, port, grant: Some((&pattern, &grant)), tls, http, finding, operations: Vec::new() };
        let name = |reading| {
            if url.scheme().is_some() && call.http.is_some() { call.resource(reading) } else { action.resource.clone() }
        };
        let [strict, loose] = [PathReading::Strict, PathReading::Loose]
            .map(|reading| decide_request(builder.named_request(name(reading), &call, action, None, reading)));
        if loose.verdict > strict.verdict { loose } else { strict }
    }
}
