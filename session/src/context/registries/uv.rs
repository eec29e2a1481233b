//! uv: indexes from a resolution of nothing, and the download host from a resolution of one package.

use std::path::PathBuf;

use toml::{Value, toml};

use super::probe::{NETWORK_TIMEOUT, ToolOutput};
use super::{HostEnvironment, PackageTool, ProbeError, RegistrySettings, ToolProbe};

pub const TOOL: PackageTool = PackageTool { programs: &["uv"], variables: &["UV_"], settings, ask };

const SETTINGS: &str = "/etc/uv/uv.toml";

fn settings(host_environment: &HostEnvironment<'_>) -> Vec<PathBuf> {
    let mut files = host_environment.xdg_files("uv/uv.toml");
    files.push(SETTINGS.into());
    files.extend(host_environment.variable("UV_CONFIG_FILE").map(|file| host_environment.expand(&file)));
    files
}

fn ask(probe: &mut ToolProbe<'_>, learned: &mut RegistrySettings) -> Result<(), ProbeError> {
    let listing = resolve(probe, "", &["--emit-index-url", "--emit-find-links", "--offline"])?.success()?;
    for (_, location) in listing.lines().filter(|line| line.starts_with("--")).filter_map(|line| line.split_once(' ')) {
        probe.local_index(location)?;
    }
    let mut indexes: Vec<Value> = Vec::new();
    // The default index is listed first, and searched last.
    for (flag, is_default) in [("--extra-index-url ", false), ("--index-url ", true)] {
        for url in listing.lines().filter_map(|line| Some(learned.grant(line.strip_prefix(flag)?)?.to_string())) {
            indexes.push(toml! { url = url default = is_default }.into());
        }
    }
    learned.provide(SETTINGS, toml! { index = indexes }.to_string());

    let lock = resolve(probe, "pip", &["--format", "pylock.toml"])?;
    // An index that lacks the package is taken to serve its own files.
    if lock.stderr.contains("No solution found") {
        return Ok(());
    }
    for url in lock.success()?.split("url = \"").skip(1).filter_map(|rest| rest.split('"').next()) {
        learned.grant(url);
    }
    Ok(())
}

/// With wheels only, so that no package's code is run.
fn resolve(probe: &ToolProbe<'_>, requirements: &str, flags: &[&str]) -> Result<ToolOutput, ProbeError> {
    let mut command = probe.command(&["pip", "compile", "--no-deps", "--only-binary=:all:", "--no-python-downloads"]);
    command.args(flags).arg(probe.write("requirements.in", requirements)?).env("UV_CACHE_DIR", probe.scratch("cache"));
    probe.run(command.env("UV_HTTP_TIMEOUT", NETWORK_TIMEOUT).env("UV_HTTP_RETRIES", "0"))
}
