//! The command's environment: what the profile passes, then what the session needs, then what it sets.

use std::ffi::OsStr;

use broker::Proxies;
use runtime::User;

use super::generated::{AUTHORITIES, GIT_CONFIG, GUIDE, JAVA_AUTHORITIES};
use super::{Environment, PlanInputs, keys, toolchains};

/// Each client has its own name for the file of authorities to trust.
#[rustfmt::skip]
const TRUST_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
    "PIP_CERT", "CARGO_HTTP_CAINFO", "DENO_CERT", "NIX_SSL_CERT_FILE", "HTTPLIB2_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
];

/// These name the host's programs and locales, which an image may lack.
const OF_THE_HOST: &[&str] =
    &["PATH", "SHELL", "EDITOR", "VISUAL", "PAGER", "LANG", "LANGUAGE", "RUSTUP_TOOLCHAIN", "PYENV_VERSION"];

/// A shorter value could be part of another by chance.
const SHORTEST_KEY: usize = 12;

pub(super) fn build(inputs: &PlanInputs<'_>, user: User) -> Environment {
    let PlanInputs { context, loaded, session, placeholders, stored_keys, backend, .. } = inputs;
    let profile = &loaded.profile;
    let key_variables = keys::variables(profile);
    // A platform may export one secret under several names.
    let keys = key_variables.iter().filter_map(|name| std::env::var(name).ok());
    let keys = keys.chain(profile.identity.file.iter().filter_map(|path| profiles::read_text(path).ok()));
    let keys = keys.chain(stored_keys.iter().map(ToString::to_string));
    let keys: Vec<String> = keys.map(|key| key.trim().to_owned()).filter(|key| key.len() >= SHORTEST_KEY).collect();
    let passes = |name: &str, value: &OsStr| {
        profile.env.pass.iter().any(|pattern| pattern.matches(name))
            && !key_variables.contains(&name)
            && !keys.iter().any(|key| value.to_string_lossy().contains(key))
            && !names_a_proxy(name)
            && (backend.has_host_programs() || !is_of_the_host(name))
    };

    let mut environment = Environment::from([("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into())]);
    let defaults = backend.default_variables().into_iter();
    environment
        .extend(defaults.filter(|(name, _)| !names_a_proxy(name)).map(|(name, value)| (name.into(), value.into())));
    environment
        .extend(std::env::vars_os().filter(|(name, value)| name.to_str().is_some_and(|name| passes(name, value))));
    let mut set = |name: &str, value: &dyn AsRef<OsStr>| environment.insert(name.into(), value.as_ref().to_owned());
    set("HOME", &context.named_home);
    set("PWD", &context.directory);
    let account = backend.account(context, user);
    set("USER", &account.name);
    set("LOGNAME", &account.name);
    set("TMPDIR", &"/tmp");
    set("STOCKADE_SESSION", session);
    set("STOCKADE_README", &GUIDE);
    set("GIT_CONFIG_SYSTEM", &GIT_CONFIG);
    for name in TRUST_VARIABLES {
        set(name, &AUTHORITIES);
    }
    // With this set, libpq verifies even a tunnelled server that it was not asked to.
    if profile.hosts.iter().any(|(_, host)| host.protocol == Some(profiles::Protocol::Postgres)) {
        set("PGSSLROOTCERT", &AUTHORITIES);
        // Nobody can listen in on the way to the gate, which has its own TLS to the server. A tunnel needs the client's.
        if profile.hosts.iter().all(|(_, host)| host.inspect) {
            set("PGSSLMODE", &"disable");
        }
    }
    if inputs.needs_proxy_variables() {
        let proxy = format!("http://{}", runtime::gate_address(backend.isolation()));
        for (name, value) in [("HTTPS_PROXY", &*proxy), ("HTTP_PROXY", &proxy), ("NO_PROXY", "localhost,127.0.0.1,::1")]
        {
            set(name, &value);
            set(&name.to_lowercase(), &value);
        }
        // Node reads those only if it is told to.
        set("NODE_USE_ENV_PROXY", &"1");
    }
    for (name, value) in &placeholders.variables {
        set(name, value);
    }
    for (name, value) in &profile.env.set {
        set(name.as_str(), value);
    }
    // Nothing else reaches every JDK. Each says so when it starts, so a session with no hosts is spared.
    if profile.has_network() {
        let options = environment.entry("JAVA_TOOL_OPTIONS".into()).or_default();
        options.push(format!(
            "{}-Djavax.net.ssl.trustStore={JAVA_AUTHORITIES}",
            if options.is_empty() { "" } else { " " }
        ));
    }
    environment
}

fn names_a_proxy(name: &str) -> bool {
    Proxies::VARIABLES.iter().any(|proxy| proxy.eq_ignore_ascii_case(name))
}

fn is_of_the_host(name: &str) -> bool {
    OF_THE_HOST.contains(&name) || toolchains::ROOT_VARIABLES.contains(&name) || name.starts_with("LC_")
}
