//! For each built-in rule, the exact change that would let a refused call through.

use profiles::{HostPattern, Verb};

use crate::request_path::Reading;
use crate::{Action, Call, Finding};

pub(crate) fn remedy(rule: &str, call: &Call<'_>, action: &Action) -> String {
    let host = call.grant.map_or_else(|| HostPattern::exactly(call.host, call.port), |(pattern, _)| pattern.clone());
    let table = format!("[hosts.\"{host}\"]");
    let quote = if host.subdomains || host.name.as_str().contains(':') { "'" } else { "" };
    let flag = |access: &str| format!("--host {quote}{host}{access}{quote}");
    let route = call.http.as_ref().map(|http| format!("{} {}", http.method, http.path.canonical(Reading::Strict)));
    let tunnel = format!(
        "For a protocol other than HTTP, put this in the profile:\n{table}\naccess = \"write\"\ninspect = false"
    );

    match (rule, &call.finding, route) {
        (_, Some(Finding::NameMismatch { claimed }), _) => {
            format!(
                "This connection was made to {} but names {claimed:?}. Connect to the host that you mean.",
                call.host
            )
        }
        (_, Some(Finding::Malformed(cause)), _) => format!("Mend the request: {cause}."),
        ("unlisted-host", Some(Finding::NotHttp), _) | ("not-http", ..) => tunnel,
        ("unlisted-host", _, None) if host.port.is_some() => format!("For HTTP, use {}. {tunnel}", flag("")),
        ("unlisted-host", _, route) if action.verb == Verb::Read || route.is_none() => {
            format!("Start the session with {}, or put this in the profile:\n{table}", flag(""))
        }
        ("unlisted-host" | "read-only-host", ..) => {
            format!(
                "Start the session with {}, or put this in the profile:\n{table}\naccess = \"write\"",
                flag("=write")
            )
        }
        (_, Some(Finding::PrivateAddress(ip)), _) => {
            // An address under a wildcard would serve all its names, and a new entry inherits nothing from it.
            let exact = HostPattern { name: call.host.clone(), subdomains: false, ..host.clone() };
            let rest = if host.subdomains { format!(", along with any keys of {table}") } else { String::new() };
            format!(
                "It leads to {ip}. If that is meant, put this in the profile{rest}:\n\
                 [hosts.\"{exact}\"]\naddress = \"{ip}\""
            )
        }
        ("no-route", _, Some(route)) => {
            let access = if action.verb == Verb::Read { "" } else { ", which also needs access = \"write\"" };
            format!("Add this to the routes of {table}{access}:\n{{ match = \"{route}\" }}")
        }
        ("credential-needs-tls", ..) => "Use https.".into(),
        ("foreign-credential", ..) => {
            "Sign it with the AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY of the session's environment.".into()
        }
        ("irreversible-in-production", _, Some(route)) => {
            // The first route would otherwise shut out every read.
            let has_routes = call.grant.is_some_and(|(_, host)| host.routes.is_some());
            let reads = if has_routes { "" } else { ", { match = \"* /**\" }" };
            format!(
                "If it can be undone, put this first in the routes of {table}:\n{{ match = \"{route}\", reversible = true }}{reads}"
            )
        }
        ("irreversible-in-production", ..) => {
            format!("A tunnel could carry anything. Remove `inspect = false` from {table}.")
        }
        _ => "Ask a person to do this outside the session.".into(),
    }
}
