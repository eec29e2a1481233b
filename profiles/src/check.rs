//! What must hold between the keys of a merged profile.

use crate::error::{Found, nearest, require};
use crate::{
    Access, Credential, Environment, Host, HostPattern, IdentitySource, Limits, Profile, Protocol, Published, Route,
    SecretSource, SendAs, Server, Verb,
};

pub struct Fault {
    keys: Vec<String>,
    pub problem: String,
}

impl Fault {
    pub fn keys(&self) -> Vec<&str> {
        self.keys.iter().map(String::as_str).collect()
    }
}

pub fn check(profile: &Profile) -> Result<(), Fault> {
    let within = |table: &str, name: &str, found: Found| {
        found.map_err(|(key, problem)| Fault { keys: [table, name, key].map(str::to_owned).into(), problem })
    };
    for (pattern, host) in profile.hosts.iter() {
        let found = check_loopback(pattern, profile).and_then(|()| check_host(host, profile));
        let found =
            found.and_then(|()| check_binding(pattern, host)).and_then(|()| check_protocol(pattern, host, profile));
        within("hosts", &pattern.to_string(), found)?;
    }
    let Limits { time, processes, .. } = &profile.limits;
    for (key, is_zero) in [("time", time.is_some_and(|time| time.0.is_zero())), ("processes", *processes == Some(0))] {
        within(
            "limits",
            key,
            require(!is_zero, "", "nothing can run within this limit\nFor no limit, leave the key out."),
        )?;
    }
    for published in &profile.network.publish {
        let clashes = |other: &Published| other.on_host == published.on_host && other != published;
        let problem = format!("port {} of the host is published twice\nChoose another for one.", published.on_host);
        within("network", "publish", require(!profile.network.publish.iter().any(clashes), "", &problem))?;
        let problem = format!(
            "port {} is both published and granted on localhost, so the session could not reach its own server\n\
             Drop one of the two.",
            published.inside
        );
        within("network", "publish", require(profile.hosts.loopback_name(published.inside).is_none(), "", &problem))?;
    }
    for (general, _) in profile.hosts.iter().filter(|(pattern, host)| pattern.port.is_none() && host.routes.is_some()) {
        let shadows = |(other, host): &(&HostPattern, &Host)| {
            HostPattern { port: None, ..(*other).clone() } == *general
                && other.port.is_some_and(|port| HostPattern::WEB_PORTS.contains(&port))
                && host.routes.is_none()
        };
        if let Some((other, _)) = profile.hosts.iter().find(shadows) {
            let problem = format!(
                "{other} would lift the routes of {general}\nLeave the port out, or give it routes of its own."
            );
            within("hosts", &other.to_string(), Err(("", problem)))?;
        }
    }
    for (name, value) in &profile.env.set {
        within(
            "env",
            "set",
            require(!value.contains('\0'), "", &format!("{} holds a NUL\nRemove it.", name.as_str())),
        )?;
    }
    for (name, credential) in &profile.credentials {
        let found =
            require(Server::is_name(name), "", "this is no name for a credential\nUse letters, digits, - and _.");
        within("credentials", name, found.and_then(|()| check_credential(credential, profile)))?;
    }
    let advice = "a server of `stockade mcp` has no paths\nPut them in the `mcp` table of its host.";
    within("mcp", "paths", require(profile.mcp.paths.is_empty(), "", advice))?;
    profile.mcp.check().or_else(|(_, problem)| within("mcp", "tools", Err(("", problem))))?;
    profile.review.check().or_else(|(key, problem)| within("review", key, Err(("", problem))))?;
    if let Some(server) = &profile.server {
        server.check().or_else(|(key, problem)| within("server", key, Err(("", problem))))?;
        let advice = "with [server], the server says who may approve, so this would be ignored\n\
            Move it to the server's configuration.";
        within("review", "authority", require(profile.review.authority.is_empty(), "", advice))?;
    }
    profile
        .identity
        .check(profile.server.is_some())
        .or_else(|(key, problem)| within("identity", key, Err(("", problem))))
}

fn check_loopback(pattern: &HostPattern, profile: &Profile) -> Found {
    if !pattern.is_loopback() {
        return Ok(());
    }
    require(
        pattern.port.is_some(),
        "",
        "the host's loopback is granted one port at a time\nWrite it like localhost:5432.",
    )?;
    let name = pattern.port.and_then(|port| profile.hosts.loopback_name(port)).unwrap_or(&pattern.name);
    require(*name == pattern.name, "", &format!("this port is also granted as {name}\nUse that one name for it."))
}

fn check_host(host: &Host, profile: &Profile) -> Found {
    if let Some(name) = host.credential.as_ref().filter(|name| !profile.credentials.contains_key(*name)) {
        let next = match nearest(name, profile.credentials.keys().map(String::as_str)) {
            Some(near) => format!("Did you mean `{near}`?"),
            None => format!("Add a [credentials.{name}] table."),
        };
        return Err(("credential", format!("there is no credential `{name}`\n{next}")));
    }
    if !host.inspect {
        let needs_inspection = |what| format!("{what} needs inspection\nRemove it, or remove `inspect = false`.");
        require(host.credential.is_none(), "credential", &needs_inspection("a credential"))?;
        require(host.routes.is_none(), "routes", &needs_inspection("a list of routes"))?;
        let advice = "an opaque tunnel cannot be held to reading\nSay access = \"write\", or remove `inspect = false`.";
        require(host.access == Access::Write, "inspect", advice)?;
    }
    host.routes.iter().flatten().try_for_each(Route::check)?;
    let writes = host.routes.iter().flatten().any(|route| match (route.verb, route.matcher.method.as_deref()) {
        (Some(verb), _) => verb != Verb::Read,
        (None, method) => !matches!(method, None | Some("GET" | "HEAD" | "OPTIONS")),
    });
    let advice = "a route writes, but the host is read-only\n\
        Say access = \"write\", or give the route verb = \"read\" if it changes nothing.";
    require(!writes || host.access == Access::Write, "routes", advice)
}

fn check_protocol(pattern: &HostPattern, host: &Host, profile: &Profile) -> Found {
    let advice = "a protocol is read only on an inspected host\nRemove it, or remove `inspect = false`.";
    require(host.inspect || host.protocol.is_none(), "protocol", advice)?;
    let advice = "these tools would never be looked for\nSay protocol = \"mcp\" too.";
    require(host.protocol == Some(Protocol::Mcp) || host.mcp == Default::default(), "mcp", advice)?;
    let advice = "a host has its own `environment`\nMove that key up.";
    require(host.mcp.environment.is_none(), "mcp", advice).and_then(|()| host.mcp.check())?;
    let advice = "this is not a public SSH key\nWrite it like \"ssh-ed25519 AAAA...\".";
    require(host.host_keys.iter().all(|key| key.contains(" AAAA")), "host_keys", advice)?;
    let credential = host.credential.as_ref().and_then(|name| profile.credentials.get(name));
    if matches!(credential, Some(Credential::Ssh(_))) {
        let advice = format!("an SSH key serves the port of SSH\nWrite it like [hosts.\"{}:22\"].", pattern.name);
        require(pattern.port.is_some(), "credential", &advice)?;
    }
    if host.protocol != Some(Protocol::Postgres) {
        return Ok(());
    }
    let advice = format!("a database needs its port\nWrite it like [hosts.\"{}:5432\"].", pattern.name);
    require(pattern.port.is_some(), "protocol", &advice)?;
    let advice = "a database needs its `environment`\nSay local, test, staging or production.";
    require(host.environment != Environment::Unspecified, "protocol", advice)?;
    require(host.routes.is_none(), "routes", "routes are for HTTP\nRemove them.")?;
    let is_password = !matches!(credential, Some(Credential::Aws(_) | Credential::Ssh(_)));
    require(is_password, "credential", "this credential is no password\nUse one of the kind `static` or `vault`.")
}

/// Beneath a public suffix, such as `com` or `github.io`, anyone can have a name.
fn check_binding(pattern: &HostPattern, host: &Host) -> Found {
    let is_public = || {
        let beneath = format!("any.{}", pattern.name);
        psl::suffix_str(&beneath).is_none_or(|suffix| suffix.len() >= pattern.name.as_str().len())
    };
    let advice = format!("{pattern} is a whole public suffix, so the credential could go to anyone\nName each host.");
    require(!(host.credential.is_some() && pattern.subdomains && is_public()), "credential", &advice)
}

fn check_credential(credential: &Credential, profile: &Profile) -> Found {
    credential.check()?;
    let can_add_claims = profile.identity.sources().contains(&IdentitySource::Local);
    require(can_add_claims || !credential.adds_claims(), "tags", Credential::NEEDS_LOCAL_IDENTITY)?;
    credential.send().map_or(Ok(()), SendAs::check)?;
    credential.stored_key().map_or(Ok(()), SecretSource::check)?;
    let has_audience = credential.identity_audience().is_none_or(|audience| !audience.trim().is_empty());
    require(has_audience, "audience", "the audience is empty\nName the service that should accept the token.")
}
