//! npm: the default and scoped registries from its config, and the download host from one package's record.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::probe::NETWORK_TIMEOUT;
use super::{HostEnvironment, PackageTool, ProbeError, RegistrySettings, ToolProbe, yarn};

pub const TOOL: PackageTool = PackageTool { programs: &["npm"], variables: &["NPM_CONFIG_", "PREFIX"], settings, ask };

const SETTINGS_INSIDE: &str = "/etc/npmrc";

fn settings(host_environment: &HostEnvironment<'_>) -> Vec<PathBuf> {
    let named =
        ["npm_config_userconfig", "NPM_CONFIG_USERCONFIG"].iter().find_map(|name| host_environment.variable(name));
    vec![host_environment.expand(named.as_deref().unwrap_or("~/.npmrc"))]
}

fn ask(probe: &mut ToolProbe<'_>, learned: &mut RegistrySettings) -> Result<(), ProbeError> {
    let mut config = probe.run(&mut npm(probe, &["config", "list", "--json"]))?.json()?;
    // The JSON leaves out a registry whose URL holds a password. The text has it, with the password starred.
    for line in probe.run(&mut npm(probe, &["config", "list"]))?.success()?.lines() {
        if let Some((key, value)) = line.split_once(" = ").filter(|(key, _)| !key.starts_with(';')) {
            config.entry(key).or_insert(serde_json::from_str(value).unwrap_or_default());
        }
    }
    let setting = |key: &str| config.get(key).and_then(|value| value.as_str());
    let mut written = String::new();
    for file in ["userconfig", "globalconfig"].into_iter().filter_map(setting).map(Path::new) {
        probe.rely_on(file)?;
        written += &(fs::read_to_string(file).unwrap_or_default() + "\n");
    }
    learned.ca = probe.authorities(setting("cafile"))?;

    let mut carried = Vec::new();
    for key in config.keys().filter(|key| *key == "registry" || key.starts_with('@') && key.ends_with(":registry")) {
        let Some(url) = setting(key).and_then(|url| learned.grant(url)) else { continue };
        carried.push((key.as_str(), url.to_string()));
        if written.lines().any(|line| line.starts_with(&format!("//{}/", url.authority)) && line.contains(":_")) {
            learned.note_login(&url);
        }
        if key == "registry" {
            learned.allow_queries(&url, "-/npm/v1/security");
            learned.set("COREPACK_NPM_REGISTRY", url.to_string().trim_end_matches('/'));
        }
    }
    learned.provide(SETTINGS_INSIDE, npmrc(&carried));
    learned.set("NPM_CONFIG_GLOBALCONFIG", SETTINGS_INSIDE);
    carried.retain(|(key, _)| written.lines().any(|line| line.split('=').next().is_some_and(|own| own.trim() == *key)));
    if !carried.is_empty() {
        tell_other_clients(&carried, learned);
    }

    // Any mirror of the public registry has this small package. One that lacks it is taken to serve its own files.
    let record = probe.run(&mut npm(probe, &["view", "semver", "dist.tarball"]))?;
    if !record.stderr.contains("E404") {
        learned.grant(&record.success()?);
    }
    Ok(())
}

fn npmrc(registries: &[(&str, String)]) -> String {
    registries.iter().map(|(key, url)| format!("{key}={url}\n")).collect()
}

/// pnpm, Yarn and Bun obey the user's `.npmrc` on the host, and do not read the file that npm gets inside.
fn tell_other_clients(registries: &[(&str, String)], learned: &mut RegistrySettings) {
    learned.provide("~/.config/pnpm/auth.ini", npmrc(registries));
    learned.provide("~/.yarnrc", yarn::classic_settings(registries.iter().map(|(key, url)| (*key, url.as_str()))));
    let for_bun = |(key, url): &(&str, String)| match key.strip_suffix(":registry") {
        Some(scope) => format!("install.scopes.{scope:?} = {url:?}\n"),
        None => format!("install.registry = {url:?}\n"),
    };
    learned.provide("~/.bunfig.toml", registries.iter().map(for_bun).collect());
}

fn npm(probe: &ToolProbe<'_>, arguments: &[&str]) -> Command {
    let mut command = probe.command(arguments);
    command.args(["--no-update-notifier", "--loglevel=error", "--fetch-retries=0"]);
    command.arg(format!("--fetch-timeout={NETWORK_TIMEOUT}000")).arg("--cache").arg(probe.scratch("cache"));
    command
}
