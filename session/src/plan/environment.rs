//! The command's environment: what the profile passes, then what the session needs, then what it sets.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use broker::{Placeholders, Proxies};
use profiles::Profile;
use runtime::User;

use super::generated::{AUTHORITIES, FOLDER, GIT_CONFIG, GUIDE, JAVA_AUTHORITIES};
use super::{Environment, PlanInputs, keys, toolchains};

/// Each client has its own name for the file of authorities to trust.
#[rustfmt::skip]
pub const TRUST_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
    "PIP_CERT", "CARGO_HTTP_CAINFO", "DENO_CERT", "NIX_SSL_CERT_FILE", "HTTPLIB2_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
];

/// These name the host's programs and locales, which an image may lack.
const OF_THE_HOST: &[&str] =
    &["PATH", "SHELL", "EDITOR", "VISUAL", "PAGER", "LANG", "LANGUAGE", "RUSTUP_TOOLCHAIN", "PYENV_VERSION"];

pub const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";
const JAVA_TRUST_OPTION: &str = "-Djavax.net.ssl.trustStore=";

/// A shorter value could be part of another by chance.
const SHORTEST_KEY: usize = 12;

/// The host's variables that the profile lets in. None holds a key.
pub fn passed_variables(profile: &Profile, stored_keys: &[&str], has_host_programs: bool) -> Environment {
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
            && (has_host_programs || !is_of_the_host(name))
    };
    std::env::vars_os().filter(|(name, value)| name.to_str().is_some_and(|name| passes(name, value))).collect()
}

/// What must be added to `now` once a running session has the profile `after`, by the same steps as [`build`].
/// `passed` and `placeholders` are those that it did not have before.
pub fn added_variables(
    now: &Environment,
    (before, after): (&Profile, &Profile),
    passed: Environment,
    placeholders: &Placeholders,
) -> Environment {
    let mut added: Environment = passed.into_iter().filter(|(name, _)| !now.contains_key(name)).collect();
    // A backend may have moved the session's own files.
    let authorities = now.get(OsStr::new("SSL_CERT_FILE")).map_or(Path::new(AUTHORITIES), Path::new);
    let moved = |path: &str| path.replace(FOLDER, &authorities.parent().unwrap_or(authorities).to_string_lossy());
    let mut set = |name: &str, value: &str| added.insert(name.into(), value.into());
    if has_postgres(after) && !has_postgres(before) {
        set("PGSSLROOTCERT", &moved(AUTHORITIES));
    }
    if skips_postgres_tls(after) != skips_postgres_tls(before) {
        set("PGSSLMODE", if skips_postgres_tls(after) { "disable" } else { "prefer" });
    }
    for (name, value) in &placeholders.variables {
        set(name, &moved(value));
    }
    for (name, value) in after.env.set.iter().filter(|(name, value)| before.env.set.get(*name) != Some(*value)) {
        set(name.as_str(), value);
    }
    let options =
        added.get(OsStr::new(JAVA_OPTIONS)).or(now.get(OsStr::new(JAVA_OPTIONS))).cloned().unwrap_or_default();
    if after.has_network() && !options.to_string_lossy().contains(JAVA_TRUST_OPTION) {
        added.insert(JAVA_OPTIONS.into(), with_java_trust(options, &moved(JAVA_AUTHORITIES)));
    }
    added.retain(|name, value| now.get(name) != Some(value));
    added
}

fn has_postgres(profile: &Profile) -> bool {
    profile.hosts.iter().any(|(_, host)| host.protocol == Some(profiles::Protocol::Postgres))
}

/// Nobody can listen in on the way to the gate, which has its own TLS to the server. A tunnel needs the client's.
fn skips_postgres_tls(profile: &Profile) -> bool {
    has_postgres(profile) && profile.hosts.iter().all(|(_, host)| host.inspect)
}

fn with_java_trust(mut options: OsString, authorities: &str) -> OsString {
    options.push(format!("{}{JAVA_TRUST_OPTION}{authorities}", if options.is_empty() { "" } else { " " }));
    options
}

pub(super) fn build(inputs: &PlanInputs<'_>, user: User) -> Environment {
    let PlanInputs { context, loaded, session, placeholders, stored_keys, backend, .. } = inputs;
    let profile = &loaded.profile;
    let mut environment = Environment::from([("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into())]);
    let defaults = backend.default_variables().into_iter();
    environment
        .extend(defaults.filter(|(name, _)| !names_a_proxy(name)).map(|(name, value)| (name.into(), value.into())));
    environment.extend(passed_variables(profile, stored_keys, backend.has_host_programs()));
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
    if has_postgres(profile) {
        set("PGSSLROOTCERT", &AUTHORITIES);
    }
    if skips_postgres_tls(profile) {
        set("PGSSLMODE", &"disable");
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
    for (name, value) in placeholders.variables.iter().chain(&inputs.additions.variables) {
        set(name, value);
    }
    for (name, value) in &profile.env.set {
        set(name.as_str(), value);
    }
    if let (Some(programs), Some(path)) = (&inputs.additions.programs, environment.get_mut(OsStr::new("PATH"))) {
        *path = OsString::from_iter([programs.as_os_str(), ":".as_ref(), path]);
    }
    // Nothing else reaches every JDK. Each says so when it starts, so a session with no hosts is spared.
    if profile.has_network() {
        let options = environment.remove(OsStr::new(JAVA_OPTIONS)).unwrap_or_default();
        environment.insert(JAVA_OPTIONS.into(), with_java_trust(options, JAVA_AUTHORITIES));
    }
    environment
}

fn names_a_proxy(name: &str) -> bool {
    Proxies::VARIABLES.iter().any(|proxy| proxy.eq_ignore_ascii_case(name))
}

fn is_of_the_host(name: &str) -> bool {
    OF_THE_HOST.contains(&name) || toolchains::ROOT_VARIABLES.contains(&name) || name.starts_with("LC_")
}
