//! What must hold between the keys of a merged profile.

use crate::error::{BoxError, InvalidKey, KeyCheck, invalid, nearest, require};
use crate::{
    Access, Credential, Environment, Host, HostName, HostPattern, IdentitySource, Limits, NeedsLocalIdentity, Profile,
    Protocol, Published, Route, SecretSource, SendAs, ServerSettings, Verb,
};

pub struct CheckError {
    /// From the top of the profile.
    keys: Vec<String>,
    pub problem: BoxError,
}

impl CheckError {
    pub fn keys(&self) -> Vec<&str> {
        self.keys.iter().map(String::as_str).collect()
    }
}

pub fn check(profile: &Profile) -> Result<(), CheckError> {
    for (pattern, host) in profile.hosts.iter() {
        require(
            !pattern.is_any() || *host == Host { budget: host.budget, ..Host::default() },
            "",
            ProfileConflict::AnyHostOnlyReads,
        )
        .and_then(|()| check_loopback(pattern, profile))
        .and_then(|()| check_host(host, profile))
        .and_then(|()| check_binding(pattern, host))
        .and_then(|()| check_budget(host))
        .and_then(|()| check_protocol(pattern, host, profile))
        .map_err(within(&["hosts", &pattern.to_string()]))?;
    }
    check_limits(&profile.limits).map_err(within(&["limits"]))?;
    check_published(profile).map_err(within(&["network"]))?;
    check_shadowed_routes(profile)?;
    for (name, value) in &profile.env.set {
        let problem = ProfileConflict::NulInVariable { name: name.as_str().into() };
        require(!value.contains('\0'), "set", problem).map_err(within(&["env"]))?;
    }
    for (name, credential) in &profile.credentials {
        check_credential(name, credential, profile).map_err(within(&["credentials", name]))?;
    }
    let token = profile.policy.authzen.as_ref().and_then(|point| point.token.as_ref());
    let is_a_login = token.is_some_and(SecretSource::is_only_for_static);
    require(!is_a_login, "token", ProfileConflict::OnlyStatic).map_err(within(&["policy", "authzen"]))?;
    require(profile.mcp.paths.is_empty(), "paths", ProfileConflict::StdioMcpPaths)
        .and_then(|()| profile.mcp.check().map_err(|error| InvalidKey { key: "tools", ..error }))
        .map_err(within(&["mcp"]))?;
    profile.otlp.iter().try_for_each(|otlp| otlp.check()).map_err(within(&["otlp"]))?;
    profile.review.check().map_err(within(&["review"]))?;
    if let Some(server) = &profile.server {
        server.check().map_err(within(&["server"]))?;
        require(profile.review.authority.is_empty(), "authority", ProfileConflict::AuthorityWithServer)
            .map_err(within(&["review"]))?;
    }
    profile.identity.check(profile.server.is_some()).map_err(within(&["identity"]))
}

fn within(tables: &[&str]) -> impl FnOnce(InvalidKey) -> CheckError {
    move |InvalidKey { key, problem }| CheckError {
        keys: tables.iter().chain([&key]).map(|&key| key.to_owned()).collect(),
        problem,
    }
}

fn check_limits(Limits { time, processes, .. }: &Limits) -> KeyCheck {
    require(time.is_none_or(|time| !time.0.is_zero()), "time", ProfileConflict::ZeroLimit)?;
    require(*processes != Some(0), "processes", ProfileConflict::ZeroLimit)
}

fn check_budget(host: &Host) -> KeyCheck {
    let Some(budget) = host.budget else { return Ok(()) };
    require(!host.is_database(), "budget", ProfileConflict::DatabaseWithBudget)?;
    require(
        host.inspect || budget.tokens.is_none(),
        "budget",
        ProfileConflict::NeedsInspection { what: "a budget of tokens" },
    )
}

fn check_published(profile: &Profile) -> KeyCheck {
    for published @ &Published { on_host, inside } in &profile.network.publish {
        let is_twice = profile.network.publish.iter().any(|other| other.on_host == on_host && other != published);
        require(!is_twice, "publish", ProfileConflict::PublishedTwice { port: on_host })?;
        let is_granted = profile.hosts.loopback_name(inside).is_some();
        require(!is_granted, "publish", ProfileConflict::PublishedAndGranted { port: inside })?;
    }
    Ok(())
}

/// An entry with a port is found first, so with no routes it would lift those of the entry without one.
fn check_shadowed_routes(profile: &Profile) -> Result<(), CheckError> {
    for (general, _) in profile.hosts.iter().filter(|(pattern, host)| pattern.port.is_none() && host.routes.is_some()) {
        let shadows = |(other, host): &(&HostPattern, &Host)| {
            HostPattern { port: None, ..(*other).clone() } == *general
                && other.port.is_some_and(|port| HostPattern::WEB_PORTS.contains(&port))
                && host.routes.is_none()
        };
        if let Some((other, _)) = profile.hosts.iter().find(shadows) {
            let problem = ProfileConflict::LiftsRoutes { other: other.clone(), general: general.clone() };
            return Err(within(&["hosts", &other.to_string()])(invalid("", problem)));
        }
    }
    Ok(())
}

fn check_loopback(pattern: &HostPattern, profile: &Profile) -> KeyCheck {
    if !pattern.is_loopback() {
        return Ok(());
    }
    require(pattern.port.is_some(), "", ProfileConflict::LoopbackWithoutPort)?;
    let name = pattern.port.and_then(|port| profile.hosts.loopback_name(port)).unwrap_or(&pattern.name);
    require(*name == pattern.name, "", ProfileConflict::LoopbackAlias { name: name.clone() })
}

fn check_host(host: &Host, profile: &Profile) -> KeyCheck {
    if let Some(name) = host.credential.as_ref().filter(|name| !profile.credentials.contains_key(*name)) {
        let problem = match nearest(name, profile.credentials.keys().map(String::as_str)) {
            Some(near) => ProfileConflict::MisspeltCredential { name: name.clone(), near: near.into() },
            None => ProfileConflict::UnknownCredential { name: name.clone() },
        };
        return Err(invalid("credential", problem));
    }
    if let Some(name) = host.fallback.iter().find(|name| !profile.credentials.contains_key(*name)) {
        return Err(invalid("fallback", ProfileConflict::UnknownCredential { name: name.clone() }));
    }
    require(host.client_key.is_none() || host.client_certificate.is_some(), "client_key", ProfileConflict::LoneKey)?;
    if !host.inspect {
        let needs_inspection = |what| ProfileConflict::NeedsInspection { what };
        require(host.credential.is_none(), "credential", needs_inspection("a credential"))?;
        require(host.client_certificate.is_none(), "client_certificate", needs_inspection("a client certificate"))?;
        require(host.routes.is_none(), "routes", needs_inspection("a list of routes"))?;
        require(host.access == Access::Write, "inspect", ProfileConflict::ReadOnlyTunnel)?;
    }
    host.routes.iter().flatten().try_for_each(Route::check)?;
    let writes = host.routes.iter().flatten().any(|route| match (route.verb, route.matcher.method.as_deref()) {
        (Some(verb), _) => verb != Verb::Read,
        (None, method) => !matches!(method, None | Some("GET" | "HEAD" | "OPTIONS")),
    });
    require(!writes || host.access == Access::Write, "routes", ProfileConflict::WriteRouteOnReadOnlyHost)
}

fn check_protocol(pattern: &HostPattern, host: &Host, profile: &Profile) -> KeyCheck {
    require(host.inspect || host.protocol.is_none(), "protocol", ProfileConflict::ProtocolWithoutInspection)?;
    require(
        host.protocol == Some(Protocol::Mcp) || host.mcp == Default::default(),
        "mcp",
        ProfileConflict::ToolsWithoutMcp,
    )?;
    require(host.mcp.environment.is_none(), "mcp", ProfileConflict::McpEnvironmentOnHost)
        .and_then(|()| host.mcp.check())?;
    require(host.host_keys.iter().all(|key| key.contains(" AAAA")), "host_keys", ProfileConflict::HostKey)?;
    let credential = host.credential.as_ref().and_then(|name| profile.credentials.get(name));
    if matches!(credential, Some(Credential::Ssh(_))) {
        require(pattern.port.is_some(), "credential", ProfileConflict::SshWithoutPort { host: pattern.name.clone() })?;
    }
    check_cluster(host, credential)?;
    require(host.is_database() || host.databases.is_empty(), "databases", ProfileConflict::DatabasesWithoutProtocol)?;
    require(
        host.databases.keys().all(|name| !name.contains(['[', '?', '\\', '%'])),
        "databases",
        ProfileConflict::DatabasePattern,
    )?;
    let Some(protocol) = host.protocol.filter(|protocol| protocol.is_database()) else { return Ok(()) };
    let is_number = |name: &String| name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'*');
    require(
        protocol != Protocol::Redis || host.databases.keys().all(is_number),
        "databases",
        ProfileConflict::RedisDatabase,
    )?;
    let without_port = ProfileConflict::DatabaseWithoutPort { host: pattern.name.clone(), port: protocol.usual_port() };
    require(pattern.port.is_some(), "protocol", without_port)?;
    require(host.environment != Environment::Unspecified, "protocol", ProfileConflict::DatabaseWithoutEnvironment)?;
    require(host.routes.is_none(), "routes", ProfileConflict::DatabaseWithRoutes)?;
    let is_password = match credential {
        // The gate makes a token of RDS from it.
        Some(Credential::Aws(_)) => protocol != Protocol::Redis,
        Some(Credential::Ssh(_)) => false,
        _ => true,
    };
    require(is_password, "credential", ProfileConflict::NotAPassword)
}

fn check_cluster(host: &Host, credential: Option<&Credential>) -> KeyCheck {
    if host.protocol != Some(Protocol::Kubernetes) {
        require(host.namespaces.is_empty(), "namespaces", ProfileConflict::OnlyForCluster)?;
        require(host.eks_cluster.is_none(), "eks_cluster", ProfileConflict::OnlyForCluster)?;
        return require(
            !matches!(credential, Some(Credential::Kubernetes(_))),
            "credential",
            ProfileConflict::OnlyForCluster,
        );
    }
    let is_placed = host.access == Access::Read || host.environment != Environment::Unspecified;
    require(is_placed, "protocol", ProfileConflict::ClusterWithoutEnvironment)?;
    let is_name = |name: &String| {
        !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'*'))
    };
    require(host.namespaces.iter().all(is_name), "namespaces", ProfileConflict::Namespace)?;
    let is_aws = matches!(credential, Some(Credential::Aws(_)));
    require(is_aws == host.eks_cluster.is_some(), "credential", ProfileConflict::EksCluster)
}

/// Beneath a public suffix, such as `com` or `github.io`, anyone can have a name.
fn check_binding(pattern: &HostPattern, host: &Host) -> KeyCheck {
    let is_public = || {
        let beneath = format!("any.{}", pattern.name);
        psl::suffix_str(&beneath).is_none_or(|suffix| suffix.len() >= pattern.name.as_str().len())
    };
    require(
        !(host.is_brokered() && pattern.subdomains && is_public()),
        "credential",
        ProfileConflict::PublicSuffix { pattern: pattern.clone() },
    )
}

fn check_credential(name: &str, credential: &Credential, profile: &Profile) -> KeyCheck {
    require(ServerSettings::is_name(name), "", ProfileConflict::CredentialName)?;
    credential.check()?;
    let is_a_login = credential.stored_key().is_some_and(SecretSource::is_only_for_static);
    require(!is_a_login || matches!(credential, Credential::Static(_)), "", ProfileConflict::OnlyStatic)?;
    let can_add_claims = profile.identity.sources().contains(&IdentitySource::Local);
    require(can_add_claims || !credential.adds_claims(), "tags", NeedsLocalIdentity)?;
    credential.send().map_or(Ok(()), SendAs::check)?;
    credential.stored_key().map_or(Ok(()), SecretSource::check)?;
    let has_audience = credential.identity_audience().is_none_or(|audience| !audience.trim().is_empty());
    require(has_audience, "audience", ProfileConflict::EmptyAudience)
}

#[derive(Debug, thiserror::Error)]
enum ProfileConflict {
    #[error("`*` only reads public hosts, and takes no setting but `budget`\nName each host that needs more.")]
    AnyHostOnlyReads,
    #[error("only a credential of the kind `static` can come from `dotenv` or `git`\nUse `env`, `file` or `command`.")]
    OnlyStatic,
    #[error("nothing can run within this limit\nFor no limit, leave the key out.")]
    ZeroLimit,
    #[error("port {port} of the host is published twice\nGive one of the two entries another port.")]
    PublishedTwice { port: u16 },
    #[error(
        "port {port} is both published and granted on localhost, so the session could not reach its own server\n\
         Drop one of the two."
    )]
    PublishedAndGranted { port: u16 },
    #[error(
        "{other} would lift the routes of {general}, because an entry with a port takes precedence\n\
         Leave the port out, or give it routes of its own."
    )]
    LiftsRoutes { other: HostPattern, general: HostPattern },
    #[error("{name} holds a NUL byte\nRemove it.")]
    NulInVariable { name: String },
    #[error("this is not a valid name for a credential\nUse letters, digits, - and _.")]
    CredentialName,
    #[error(
        "the server that `stockade mcp` runs has no paths\n\
         For a server that is reached over HTTP, put `paths` in the `mcp` table of its host."
    )]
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
    #[error(
        "a tunnel is not inspected, so it cannot be held to reading\n\
         Say access = \"write\", or remove `inspect = false`."
    )]
    ReadOnlyTunnel,
    #[error(
        "a route writes, but the host is read-only\n\
         Say access = \"write\", or give the route verb = \"read\" if it changes nothing."
    )]
    WriteRouteOnReadOnlyHost,
    #[error("`protocol` works only on an inspected host\nRemove it, or remove `inspect = false`.")]
    ProtocolWithoutInspection,
    #[error(
        "this `mcp` table has no effect, because the host is not marked as an MCP server\nSay protocol = \"mcp\" too."
    )]
    ToolsWithoutMcp,
    #[error("`environment` does not belong in a host's `mcp` table\nMove it to the host's own table.")]
    McpEnvironmentOnHost,
    #[error("this is not a public SSH key\nWrite it like \"ssh-ed25519 AAAA...\".")]
    HostKey,
    #[error("a host with an SSH credential needs its port\nWrite it like [hosts.\"{host}:22\"].")]
    SshWithoutPort { host: HostName },
    #[error("a database needs its port\nWrite it like [hosts.\"{host}:{port}\"].")]
    DatabaseWithoutPort { host: HostName, port: u16 },
    #[error("only a database has `databases`\nSay protocol = \"postgres\", \"mysql\" or \"redis\" too.")]
    DatabasesWithoutProtocol,
    #[error("a database's name has a [, a ?, a % or a backslash\nUse only * as a wildcard.")]
    DatabasePattern,
    #[error("a Redis database is named by its number\nWrite it like {{ 15 = \"test\" }}.")]
    RedisDatabase,
    #[error("this is only for a cluster\nSay protocol = \"kubernetes\" too.")]
    OnlyForCluster,
    #[error("a cluster with write access needs its `environment`\nSay local, test, staging or production.")]
    ClusterWithoutEnvironment,
    #[error("this is not a namespace\nUse lower-case letters, digits, - and *, and give each as an entry of its own.")]
    Namespace,
    #[error(
        "an EKS token needs both an `aws` credential and the cluster's name in `eks_cluster`\nGive both, or neither."
    )]
    EksCluster,
    #[error("this key has no certificate\nName the certificate's file in `client_certificate`.")]
    LoneKey,
    #[error("a database needs its `environment`\nSay local, test, staging or production.")]
    DatabaseWithoutEnvironment,
    #[error("a budget does not count a database's statements\nRemove it.")]
    DatabaseWithBudget,
    #[error("routes are for HTTP, and this host is a database\nRemove them.")]
    DatabaseWithRoutes,
    #[error("this kind of credential cannot log in to this database\nUse one of the kind `static` or `vault`.")]
    NotAPassword,
    #[error("{pattern} is a whole public suffix, so the credential could go to anyone\nName each host.")]
    PublicSuffix { pattern: HostPattern },
    #[error("the audience is empty\nName the service that should accept the token.")]
    EmptyAudience,
}
