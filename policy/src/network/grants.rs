//! Names for a profile's grants, so that a report can tell which of them no call has needed.

use profiles::{Access, HostPattern, Hosts, Route, Verb};

use crate::network::request_path::PathReading;
use crate::{Action, Call};

pub fn grants_of(hosts: &Hosts) -> Vec<String> {
    let of_host = |(pattern, host): (&HostPattern, &profiles::Host)| {
        names(pattern, host.access == Access::Write, host.routes.iter().flatten(), host.credential.as_deref())
    };
    hosts.iter().flat_map(of_host).collect()
}

impl Call<'_> {
    pub fn grants_used(&self, action: &Action) -> Vec<String> {
        let Some((pattern, _)) = self.grant else { return Vec::new() };
        let route = self.route(PathReading::Strict).map(|(route, _)| route);
        names(pattern, action.verb != Verb::Read, route.into_iter(), self.credential())
    }
}

fn names<'r>(
    host: &HostPattern,
    writes: bool,
    routes: impl Iterator<Item = &'r Route>,
    credential: Option<&str>,
) -> Vec<String> {
    let mut names = vec![host.to_string()];
    names.extend(writes.then(|| format!("{host}: write")));
    names.extend(routes.map(|route| format!("{host}: route {}", route.matcher)));
    names.extend(credential.map(|name| format!("{host}: credential {name}")));
    names
}
