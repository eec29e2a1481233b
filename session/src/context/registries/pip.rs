//! pip: indexes from its config, and the default index and the download hosts from the log of one search.

use std::path::PathBuf;

use super::probe::NETWORK_TIMEOUT;
use super::{HostEnvironment, PackageTool, ProbeError, RegistrySettings, ToolProbe};

pub const TOOL: PackageTool =
    PackageTool { programs: &["pip", "pip3"], variables: &["PIP_", "PYENV_", "REQUESTS_CA_BUNDLE"], settings, ask };

fn settings(host_environment: &HostEnvironment<'_>) -> Vec<PathBuf> {
    let mut files = host_environment.xdg_files("pip/pip.conf");
    files.extend(["/etc/pip.conf".into(), host_environment.home(".pip/pip.conf")]);
    files.extend(host_environment.variable("PIP_CONFIG_FILE").map(|file| host_environment.expand(&file)));
    files
}

fn ask(probe: &mut ToolProbe<'_>, learned: &mut RegistrySettings) -> Result<(), ProbeError> {
    let listing = probe.run(probe.command(&["config", "list", "-v"]).env("PIP_QUIET", "0"))?.success()?;
    for (_, file) in listing.lines().filter_map(|line| line.split_once("will try loading ")) {
        probe.rely_on(file.trim_matches(['\'', '"']).as_ref())?;
    }
    let ca = setting(&listing, "cert").or_else(|| probe.host_environment.variable("REQUESTS_CA_BUNDLE"));
    learned.ca = probe.authorities(ca.as_deref())?;

    // No version 0 exists, so pip lists every file of the project and downloads none.
    let mut search = probe.command(&["download", "pip==0", "-vv", "--no-deps", "--only-binary=:all:", "--no-input"]);
    search.args(["--no-cache-dir", "--disable-pip-version-check", "--retries=0", "--timeout", NETWORK_TIMEOUT]);
    search.arg("--dest").arg(probe.scratch("downloads")).env("PIP_QUIET", "0");
    let mut carried = "[global]\n".to_owned();
    for key in ["index-url", "extra-index-url", "find-links"] {
        let Some(value) = setting(&listing, key) else { continue };
        let mut urls = Vec::new();
        for location in value.split_whitespace() {
            urls.extend(probe.local_index(location)?.then(|| location.to_owned()));
            urls.extend(learned.grant(location).map(|url| url.to_string()));
        }
        if !urls.is_empty() {
            carried += &format!("{key} = {}\n", urls.join(" "));
        }
        // `download` does not read the section for `install`.
        search.env(format!("PIP_{}", key.to_ascii_uppercase().replace('-', "_")), value);
    }
    carried.extend(setting(&listing, "trusted-host").map(|hosts| format!("trusted-host = {hosts}\n")));
    learned.provide("/etc/pip.conf", carried);

    let log = probe.run(&mut search)?;
    let lines = || log.stdout.lines().map(str::trim);
    for found in lines().filter_map(|line| line.strip_prefix("* ").or(line.strip_prefix("Found link "))) {
        learned.grant(found.split(' ').next().unwrap_or_default());
    }
    match lines().find(|line| line.starts_with("Could not fetch URL") && !line.contains(": 404 ")) {
        Some(complaint) => Err(ProbeError::quoting(complaint)),
        None if log.stdout.contains("to search for versions of") => Ok(()),
        None => Err(log.failure()),
    }
}

/// The value that `pip install` would use, from lines like `global.key='value'`.
fn setting(listing: &str, key: &str) -> Option<String> {
    [":env:", "install", "global"].iter().find_map(|section| {
        let quoted = listing.lines().rev().find_map(|line| line.strip_prefix(&format!("{section}.{key}=")))?;
        Some(quoted.trim_matches(['\'', '"']).replace("\\n", " ").trim().to_owned())
    })
}
