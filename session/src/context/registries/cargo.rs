//! Cargo: indexes from its config, and download hosts from the `config.json` that each index serves.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use toml::{Table, Value, toml};

use super::probe::NETWORK_TIMEOUT;
use super::{HostEnvironment, PackageTool, ProbeError, RegistrySettings, ToolProbe};

pub const TOOL: PackageTool = PackageTool {
    programs: &["cargo"],
    variables: &["CARGO_HOME", "CARGO_REGISTRIES_", "CARGO_HTTP_", "RUSTUP_HOME"],
    settings,
    ask,
};

/// What cargo's settings call the default registry.
const DEFAULT: &str = "crates-io";
const CONFIGS: [&str; 2] = ["config", "config.toml"];
const MAX_INCLUDES: usize = 8;
const LOGINS: [&str; 2] = ["credentials", "credentials.toml"];

fn home(host_environment: &HostEnvironment<'_>) -> PathBuf {
    host_environment.path("CARGO_HOME", ".cargo")
}

fn settings(host_environment: &HostEnvironment<'_>) -> Vec<PathBuf> {
    CONFIGS.iter().chain(&LOGINS).map(|name| home(host_environment).join(name)).collect()
}

fn ask(probe: &mut ToolProbe<'_>, learned: &mut RegistrySettings) -> Result<(), ProbeError> {
    let home = home(probe.host_environment);
    let file = CONFIGS.iter().map(|name| home.join(name)).find(|file| file.exists());
    let config = file.as_deref().map(|file| read(probe, file, MAX_INCLUDES)).transpose()?.unwrap_or_default();
    let beside_home = |path: &str| home.parent().unwrap_or(&home).join(path).to_string_lossy().into_owned();
    let ca = config.get("http").and_then(|http| http.get("cainfo")?.as_str()).map(beside_home);
    learned.ca = probe.authorities(probe.host_environment.variable("CARGO_HTTP_CAINFO").or(ca).as_deref())?;

    let registries =
        carry(entries(&config, "registries").chain(from_variables(probe.host_environment)), "index", learned);
    let mut sources = carry(entries(&config, "source"), "registry", learned);
    let replacement = replacement(&config);
    if let Some(name) = replacement.filter(|name| sources.contains_key(*name) || registries.contains_key(*name)) {
        sources.insert(DEFAULT.to_owned(), toml! { "replace-with" = name }.into());
    }
    let mirror = replacement.and_then(|name| sources.get(name)?.get("registry")).filter(|index| is_sparse(index));
    let mut asked: Vec<Option<&str>> = Vec::from_iter((replacement.is_none() || mirror.is_some()).then_some(None));
    let sparse = registries.iter().filter(|(_, entry)| entry.get("index").is_some_and(is_sparse));
    asked.extend(sparse.map(|(name, _)| Some(name.as_str())));
    let (registries_inside, sources_inside) = (registries.clone(), sources.clone());
    learned
        .provide("/.cargo/config.toml", toml! { registries = registries_inside source = sources_inside }.to_string());

    // One dead registry must not hide the others.
    let mut outcome = Ok(());
    for registry in asked {
        let is_built_in = registry.is_none() && replacement.is_none();
        outcome = outcome.and(find_downloads(probe, file.as_deref(), registry, is_built_in, learned));
    }
    outcome
}

/// With the files that it includes, down to this depth.
fn read(probe: &mut ToolProbe<'_>, file: &Path, depth: usize) -> Result<Table, ProbeError> {
    let own: Option<Table> = fs::read_to_string(file).ok().filter(|_| depth > 0).and_then(|text| text.parse().ok());
    let own = own.ok_or_else(|| ProbeError::Incomplete(format!("{} is not a valid config", file.display())))?;
    let includes = own.get("include").and_then(Value::as_array).into_iter().flatten();
    let mut config = Table::new();
    for included in includes.filter_map(|entry| entry.get("path").unwrap_or(entry).as_str()) {
        let included = file.with_file_name("").join(included);
        probe.rely_on(&included)?;
        if included.exists() {
            merge(&mut config, read(probe, &included, depth - 1)?);
        }
    }
    merge(&mut config, own);
    Ok(config)
}

fn merge(earlier: &mut Table, later: Table) {
    for (key, value) in later {
        match (earlier.get_mut(&key), value) {
            (Some(Value::Table(known)), Value::Table(more)) => merge(known, more),
            (_, value) => drop(earlier.insert(key, value)),
        }
    }
}

fn entries(config: &Table, key: &str) -> impl Iterator<Item = (String, Value)> {
    config.get(key).and_then(Value::as_table).cloned().into_iter().flatten()
}

fn from_variables(host_environment: &HostEnvironment<'_>) -> impl Iterator<Item = (String, Value)> {
    host_environment.variables(|name| name.starts_with("CARGO_REGISTRIES_")).into_iter().filter_map(|(name, index)| {
        let name = name.to_str()?.strip_prefix("CARGO_REGISTRIES_")?.strip_suffix("_INDEX")?;
        let index = index.to_str()?;
        Some((name.to_ascii_lowercase().replace('_', "-"), toml! { index = index }.into()))
    })
}

/// Grants each entry's URL, and keeps nothing else of it: a token may stand beside it.
fn carry(entries: impl Iterator<Item = (String, Value)>, key: &str, learned: &mut RegistrySettings) -> Table {
    let carried = entries.filter_map(|(name, entry)| {
        let url = learned.grant(entry.get(key)?.as_str()?)?;
        Some((name, Table::from_iter([(key.to_owned(), url.to_string().into())]).into()))
    });
    carried.collect()
}

/// The end of the chain of sources that stand in for the default one.
fn replacement(config: &Table) -> Option<&str> {
    let sources = config.get("source")?.as_table()?;
    let next = |name: &&str| sources.get(*name)?.get("replace-with")?.as_str();
    std::iter::successors(Some(DEFAULT), next).skip(1).take(sources.len()).last()
}

/// An index in git would have to be cloned whole to be asked.
fn is_sparse(index: &Value) -> bool {
    index.as_str().is_some_and(|url| url.starts_with("sparse+"))
}

/// Looking up any name, even one that does not exist, leaves the index's `config.json` in cargo's home.
fn find_downloads(
    probe: &ToolProbe<'_>,
    config: Option<&Path>,
    registry: Option<&str>,
    is_built_in: bool,
    learned: &mut RegistrySettings,
) -> Result<(), ProbeError> {
    let empty_home = tempfile::tempdir_in(probe.scratch(""))?;
    for name in LOGINS {
        symlink(home(probe.host_environment).join(name), empty_home.path().join(name))?;
    }
    let mut dependency = toml! { version = "1" };
    dependency.extend(registry.map(|name| ("registry".to_owned(), name.into())));
    let manifest = toml! {
        package = { name = "probe", version = "0.0.0" }
        lib = { path = "lib.rs" }
        workspace = {}
        dependencies = { "stockade-probe" = dependency }
    };
    let mut command = probe.command(&["generate-lockfile", "--manifest-path"]);
    command.arg(probe.write("Cargo.toml", &manifest.to_string())?);
    if let Some(config) = config {
        command.arg("--config").arg(config);
    }
    command.args(["--config", "net.retry=0", "--config", &format!("http.timeout={NETWORK_TIMEOUT}")]);
    let output = probe.run(command.env("CARGO_HOME", empty_home.path()).env("RUSTUP_AUTO_INSTALL", "0"))?;

    let index = fs::read_dir(empty_home.path().join("registry/index")).into_iter().flatten().flatten().next();
    let index = index.ok_or_else(|| output.failure())?;
    // The folder is named HOST-HASH.
    if let Some((host, _)) = index.file_name().to_string_lossy().rsplit_once('-').filter(|_| is_built_in) {
        learned.grant(&format!("https://{host}"));
    }
    let served = fs::read(index.path().join("config.json")).map_err(|_| output.failure())?;
    let served: serde_json::Value = serde_json::from_slice(&served).map_err(|_| output.failure())?;
    let downloads = served["dl"].as_str().and_then(|url| learned.grant(url));
    if let Some(url) = downloads.filter(|_| served["auth-required"] == true) {
        learned.note_login(&url);
    }
    Ok(())
}
