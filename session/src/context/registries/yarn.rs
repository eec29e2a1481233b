//! Yarn: its default registry has a name of its own, which every `yarn.lock` spells out.

use std::path::PathBuf;

use super::{HostEnvironment, PackageTool, ProbeError, RegistrySettings, ToolProbe};

pub const TOOL: PackageTool = PackageTool { programs: &["yarn"], variables: &["YARN_", "COREPACK_"], settings, ask };

fn settings(host_environment: &HostEnvironment<'_>) -> Vec<PathBuf> {
    [".yarnrc", ".yarnrc.yml"].map(|name| host_environment.home(name)).into()
}

fn ask(probe: &mut ToolProbe<'_>, learned: &mut RegistrySettings) -> Result<(), ProbeError> {
    let written = |name| profiles::read_text(&probe.host_environment.home(name)).unwrap_or_default();
    let is_classic = probe.run(&mut probe.command(&["--version"]))?.success()?.starts_with("1.");
    let key = if is_classic { "registry" } else { "npmRegistryServer" };
    let url = learned.grant(&probe.run(&mut probe.command(&["config", "get", key]))?.success()?);
    if let Some(url) = url.filter(|_| written(".yarnrc").lines().any(|line| line.starts_with("registry "))) {
        learned.provide("~/.yarnrc", classic_settings([("registry", url.to_string().as_str())]));
    }
    // Outside a project, the classic Yarn answers for the later ones too, and knows nothing of their settings.
    let later = written(".yarnrc.yml");
    let named = later.lines().find_map(|line| line.strip_prefix("npmRegistryServer:"));
    if let Some(url) = named.and_then(|url| learned.grant(url.trim().trim_matches(['"', '\'']))) {
        learned.provide("~/.yarnrc.yml", format!("npmRegistryServer: {:?}\n", url.to_string()));
    }
    Ok(())
}

/// The text of a read-only `.yarnrc`, in which Yarn would otherwise note each check for an update.
pub fn classic_settings<'a>(registries: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let lines = registries.into_iter().map(|(key, url)| format!("{key:?} {url:?}\n"));
    lines.chain(["disable-self-update-check true\n".into()]).collect()
}
