//! What must hold between the keys of a merged profile.

use crate::error::{BoxError, Checked, InvalidKey, invalid, nearest, require};
use crate::{
    Access, Credential, Environment, Host, HostName, HostPattern, IdentitySource, Limits, NeedsLocalIdentity, Profile,
    Protocol, Published, Route, SecretSource, SendAs, Server, Verb,
};

pub struct CheckError {
    /// From the top of the profile.
    keys: Vec<String>,
    pub problem: BoxError,
}

impl CheckError {
    fn at<const N: usize>(tables: [&str; N], InvalidKey { key, problem }: InvalidKey) -> Self {
        Self { keys: tables.into_iter().chain([key]).map(str::to_owned).collect(), problem }
    }

    pub fn keys(&self) -> Vec<&str> {
        self.keys.iter().map(String::as_str).collect()
    }
}

pub fn check(profile: &Profile) -> Result<(), CheckError> {
    let within =
        |table: &str, name: &str, checked: Checked| checked.map_err(|error| CheckError::at([table, name], error));
    for (pattern, host) in profile.hosts.iter() {
        let checked = check_loopback(pattern, profile).and_then(|()| check_host(host, profile));
        let checked =
            checked.and_then(|()| check_binding(pattern, host)).and_then(|()| check_protocol(pattern, host, profile));
        within("hosts", &pattern.to_string(), checked)?;
    }
    let Limits { time, processes, .. } = &profile.limits;
    for (key, is_zero) in [("time", time.is_some_and(|time| time.0.is_zero())), ("processes", *processes == Some(0))] {
        within("limits", key, require(!is_zero, "", Conflict::ZeroLimit))?;
    }
    for published in &profile.network.publish {
        let clashes = |other: &Published| other.on_host == published.on_host && other != published;
        within(
            "network",
            "publish",
            require(
                !profile.network.publish.iter().any(clashes),
                "",
                Conflict::PublishedTwice { port: published.on_host },
            ),
        )?;
        within(
            "network",
            "publish",
            require(
                profile.hosts.loopback_name(published.inside).is_none(),
                "",
                Conflict::PublishedAndGranted { port: published.inside },
            ),
        )?;
    }
    for (general, _) in profile.hosts.iter().filter(|(pattern, host)| pattern.port.is_none() && host.routes.is_some()) {
        let shadows = |(other, host): &(&HostPattern, &Host)| {
            HostPattern { port: None, ..(*other).clone() } == *general
                && other.port.is_some_and(|port| HostPattern::WEB_PORTS.contains(&port))
                && host.routes.is_none()
        };
        if let Some((other, _)) = profile.hosts.iter().find(shadows) {
            within(
                "hosts",
                &other.to_string(),
                Err(invalid("", Conflict::LiftsRoutes { other: other.clone(), general: general.clone() })),
            )?;
        }
    }
    for (name, value) in &profile.env.set {
        within(
            "env",
            "set",
            require(!value.contains('\0'), "", Conflict::NulInVariable { name: name.as_str().into() }),
        )?;
    }
    for (name, credential) in &profile.credentials {
        let checked = require(Server::is_name(name), "", Conflict::CredentialName);
        within("credentials", name, checked.and_then(|()| check_credential(credential, profile)))?;
    }
    within("mcp", "paths", require(profile.mcp.paths.is_empty(), "", Conflict::StdioMcpPaths))?;
    profile.mcp.check().map_err(|error| CheckError::at(["mcp"], InvalidKey { key: "tools", ..error }))?;
    profile.review.check().map_err(|error| CheckError::at(["review"], error))?;
    if let Some(server) = &profile.server {
        server.check().map_err(|error| CheckError::at(["server"], error))?;
        within("review", "authority", require(profile.review.authority.is_empty(), "", Conflict::AuthorityWithServer))?;
    }
    profile.identity.check(profile.server.is_some()).map_err(|error| CheckError::at(["identity"], error))
}

fn check_loopback(pattern: &HostPattern, profile: &Profile) -> Checked {
    if !pattern.is_loopback() {
        return Ok(());
    }
    require(pattern.port.is_some(), "", Conflict::LoopbackWithoutPort)?;
    let name = pattern.port.and_then(|port| profile.hosts.loopback_name(port)).unwrap_or(&pattern.name);
    require(*name == pattern.name, "", Conflict::LoopbackAlias { name: name.clone() })
}

fn check_host(host: &Host, profile: &Profile) -> Checked {
    if let Some(name) = host.credential.as_ref().filter(|name| !profile.credentials.contains_key(*name)) {
        let problem = match nearest(name, profile.credentials.keys().map(String::as_str)) {
            Some(near) => Conflict::MisspeltCredential { name: name.clone(), near: near.into() },
            None => Conflict::UnknownCredential { name: name.clone() },
        };
        return Err(invalid("credential", problem));
    }
    if !host.inspect {
        let needs_inspection = |what| Conflict::NeedsInspection { what };
        require(host.credential.is_none(), "credential", needs_inspection("a credential"))?;
        require(host.routes.is_none(), "routes", needs_inspection("a list of routes"))?;
        require(host.access == Access::Write, "inspect", Conflict::ReadOnlyTunnel)?;
    }
    host.routes.iter().flatten().try_for_each(Route::check)?;
    let writes = host.routes.iter().flatten().any(|route| match (route.verb, route.matcher.method.as_deref()) {
        (Some(verb), _) => verb != Verb::Read,
        (None, method) => !matches!(method, None | Some("GET" | "HEAD" | "OPTIONS")),
    });
    require(!writes || host.access == Access::Write, "routes", Conflict::WriteRouteOnReadOnlyHost)
}

fn check_protocol(pattern: &HostPattern, host: &Host, profile: &Profile) -> Checked {
    require(host.inspect || host.protocol.is_none(), "protocol", Conflict::ProtocolWithoutInspection)?;
    require(host.protocol == Some(Protocol::Mcp) || host.mcp == Default::default(), "mcp", Conflict::ToolsWithoutMcp)?;
    require(host.mcp.environment.is_none(), "mcp", Conflict::McpEnvironmentOnHost).and_then(|()| host.mcp.check())?;
    require(host.host_keys.iter().all(|key| key.contains(" AAAA")), "host_keys", Conflict::HostKey)?;
    let credential = host.credential.as_ref().and_then(|name| profile.credentials.get(name));
    if matches!(credential, Some(Credential::Ssh(_))) {
        require(pattern.port.is_some(), "credential", Conflict::SshWithoutPort { host: pattern.name.clone() })?;
    }
    if host.protocol != Some(Protocol::Postgres) {
        return Ok(());
    }
    require(pattern.port.is_some(), "protocol", Conflict::DatabaseWithoutPort { host: pattern.name.clone() })?;
    require(host.environment != Environment::Unspecified, "protocol", Conflict::DatabaseWithoutEnvironment)?;
    require(host.routes.is_none(), "routes", Conflict::DatabaseWithRoutes)?;
    let is_password = !matches!(credential, Some(Credential::Aws(_) | Credential::Ssh(_)));
    require(is_password, "credential", Conflict::NotAPassword)
}

/// Beneath a public suffix, such as `com` or `github.io`, anyone can have a name.
fn check_binding(pattern: &HostPattern, host: &Host) -> Checked {
    let is_public = || {
        let beneath = format!("any.{}", pattern.name);
        psl::suffix_str(&beneath).is_none_or(|suffix| suffix.len() >= pattern.name.as_str().len())
    };
    require(
        !(host.credential.is_some() && pattern.subdomains && is_public()),
        "credential",
        Conflict::PublicSuffix { pattern: pattern.clone() },
    )
}

fn check_credential(credential: &Credential, profile: &Profile) -> Checked {
    credential.check()?;
    let can_add_claims = profile.identity.sources().contains(&IdentitySource::Local);
    require(can_add_claims || !credential.adds_claims(), "tags", NeedsLocalIdentity)?;
    credential.send().map_or(Ok(()), SendAs::check)?;
    credential.stored_key().map_or(Ok(()), SecretSource::check)?;
    let has_audience = credential.identity_audience().is_none_or(|audience| !audience.trim().is_empty());
    require(has_audience, "audience", Conflict::EmptyAudience)
}

#[derive(Debug, thiserror::Error)]
enum Conflict {
    #[error("nothing can run within this limit\nFor no limit, leave the key out.")]
    ZeroLimit,
    #[error("port {port} of the host is published twice\nChoose another for one.")]
    PublishedTwice { port: u16 },
    #[error(
        "port {port} is both published and granted on localhost, so the session could not reach its own server\n\
         Drop one of the two."
    )]
    PublishedAndGranted { port: u16 },
    #[error("{other} would lift the routes of {general}\nLeave the port out, or give it routes of its own.")]
    LiftsRoutes { other: HostPattern, general: HostPattern },
    #[error("{name} holds a NUL\nRemove it.")]
    NulInVariable { name: String },
    #[error("this is no name for a credential\nUse letters, digits, - and _.")]
    CredentialName,
    #[error("a server of `stockade mcp` has no paths\nPut them in the `mcp` table of its host.")]
    StdioMcpPaths,
    #[error(
        "with [server], the server says who may approve, so this would be ignored\n\
         Move it to the server's configuration."
    )]
    AuthorityWithServer,
    #[error("the host's loopback is granted one port at a time\nWrite it like localhost:5432.")]
    LoopbackWithoutPort,
    #[error("this port is also granted as {name}\nUse that one name for it.")]
    LoopbackAlias { name: HostName },
    #[error("there is no credential `{name}`\nDid you mean `{near}`?")]
    MisspeltCredential { name: String, near: String },
    #[error("there is no credential `{name}`\nAdd a [credentials.{name}] table.")]
    UnknownCredential { name: String },
    #[error("{what} needs inspection\nRemove it, or remove `inspect = false`.")]
    NeedsInspection { what: &'static str },
    #[error("an opaque tunnel cannot be held to reading\nSay access = \"write\", or remove `inspect = false`.")]
    ReadOnlyTunnel,
    #[error(
        "a route writes, but the host is read-only\n\
         Say access = \"write\", or give the route verb = \"read\" if it changes nothing."
    )]
    WriteRouteOnReadOnlyHost,
    #[error("a protocol is read only on an inspected host\nRemove it, or remove `inspect = false`.")]
    ProtocolWithoutInspection,
    #[error("these tools would never be looked for\nSay protocol = \"mcp\" too.")]
    ToolsWithoutMcp,
    #[error("a host has its own `environment`\nMove that key up.")]
    McpEnvironmentOnHost,
    #[error("this is not a public SSH key\nWrite it like \"ssh-ed25519 AAAA...\".")]
    HostKey,
    #[error("an SSH key serves the port of SSH\nWrite it like [hosts.\"{host}:22\"].")]
    SshWithoutPort { host: HostName },
    #[error("a database needs its port\nWrite it like [hosts.\"{host}:5432\"].")]
    DatabaseWithoutPort { host: HostName },
    #[error("a database needs its `environment`\nSay local, test, staging or production.")]
    DatabaseWithoutEnvironment,
    #[error("routes are for HTTP\nRemove them.")]
    DatabaseWithRoutes,
    #[error("this credential is no password\nUse one of the kind `static` or `vault`.")]
    NotAPassword,
    #[error("{pattern} is a whole public suffix, so the credential could go to anyone\nName each host.")]
    PublicSuffix { pattern: HostPattern },
    #[error("the audience is empty\nName the service that should accept the token.")]
    EmptyAudience,
}
