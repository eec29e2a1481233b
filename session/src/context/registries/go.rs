//! Go: module proxies and the checksum database, from `go env`. A proxy serves its own files.

use std::path::PathBuf;

use super::{HostEnvironment, PackageTool, ProbeError, RegistrySettings, ToolProbe};

pub const TOOL: PackageTool = PackageTool {
    programs: &["go"],
    variables: &["GOPROXY", "GOSUMDB", "GOPRIVATE", "GONO", "GOENV", "GOROOT"],
    settings,
    ask,
};

/// These keep the names of private modules from public servers, so they must hold inside too.
const PRIVACY: [&str; 3] = ["GOPRIVATE", "GONOPROXY", "GONOSUMDB"];

fn settings(host_environment: &HostEnvironment<'_>) -> Vec<PathBuf> {
    let usual = || host_environment.path("XDG_CONFIG_HOME", ".config").join("go/env");
    vec![host_environment.variable("GOENV").map_or_else(usual, |file| host_environment.expand(&file))]
}

fn ask(probe: &mut ToolProbe<'_>, learned: &mut RegistrySettings) -> Result<(), ProbeError> {
    let mut command = probe.command(&["env", "-json", "GOROOT", "GOPROXY", "GOSUMDB"]);
    command.args(PRIVACY).env("GOTOOLCHAIN", "local").env("GOCACHE", probe.scratch("cache"));
    let values = probe.run(&mut command)?.json()?;
    let value = |name: &str| values.get(name).and_then(|value| value.as_str()).unwrap_or_default();
    probe.rely_on(&probe.host_environment.expand(value("GOROOT")).join("go.env"))?;

    let mut proxies = String::new();
    for entry in value("GOPROXY").split_inclusive([',', '|']) {
        let proxy = entry.trim_end_matches([',', '|']);
        proxies.extend(grant(proxy.trim(), learned).map(|carried| carried + &entry[proxy.len()..]));
    }
    // Left empty, it would mean the public default.
    learned.set("GOPROXY", Some(proxies.trim_end_matches([',', '|'])).filter(|list| !list.is_empty()).unwrap_or("off"));

    // NAME[+KEY] [URL]
    let mut database = value("GOSUMDB").split_whitespace();
    if let Some(name) = database.next() {
        let given = database.next();
        let url = grant(given.or(name.split('+').next()).unwrap_or(name), learned).filter(|_| given.is_some());
        learned.set("GOSUMDB", &url.map_or_else(|| name.to_owned(), |url| format!("{name} {url}")));
    }
    for name in PRIVACY.into_iter().filter(|name| !value(name).is_empty()) {
        learned.set(name, value(name));
    }
    Ok(())
}

/// Returns the entry as it may be seen inside.
fn grant(entry: &str, learned: &mut RegistrySettings) -> Option<String> {
    if matches!(entry, "off" | "direct") || entry.starts_with("file://") {
        return Some(entry.to_owned());
    }
    let scheme = if entry.contains("://") { "" } else { "https://" };
    learned.grant(&format!("{scheme}{entry}")).map(|url| url.to_string())
}
