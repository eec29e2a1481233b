//! Package managers' ways to ask for one exact version.

use std::ffi::OsString;

use profiles::Verb;

use super::options::Options;
use super::{Command, Hazard};

#[derive(Debug, PartialEq)]
pub struct Pin {
    pub manager: Manager,
    pub package: String,
    pub version: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manager {
    Npm,
    Pip,
    Cargo,
    Go,
}

pub(super) fn derive(name: &str, arguments: &[OsString]) -> Option<Command> {
    let options = Options::read(arguments, "--precise");
    let words = options.words();
    let pins = |manager, separator: &str, specs: &[&str]| {
        let pin = |spec: &&str| {
            let (package, version) = spec.rsplit_once(separator)?;
            let package = package.split('[').next()?.into();
            let version = version.trim_start_matches(['v', '=', '^', '~']);
            let is_exact = version.starts_with(|c: char| c.is_ascii_digit());
            is_exact.then(|| Hazard::Pin(Pin { manager, package, version: version.into() }))
        };
        specs.iter().filter_map(pin).collect()
    };
    let hazards: Vec<_> = match (name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'), &words[..]) {
        ("npm" | "pnpm" | "yarn" | "bun", ["install" | "i" | "add" | "up" | "upgrade", specs @ ..]) => {
            pins(Manager::Npm, "@", specs)
        }
        ("pip", ["install", specs @ ..]) | ("uv", ["pip", "install", specs @ ..] | ["add", specs @ ..]) => {
            pins(Manager::Pip, "==", specs)
        }
        ("cargo", ["add", specs @ ..]) => pins(Manager::Cargo, "@", specs),
        ("cargo", ["update", package, ..]) => {
            let spec = format!("{}@{}", package.split('@').next()?, options.value("--precise")?.to_str()?);
            pins(Manager::Cargo, "@", &[&spec])
        }
        ("go", ["get", specs @ ..]) => pins(Manager::Go, "@", specs),
        ("dnf" | "yum", ["downgrade", ..]) => vec![Hazard::Downgrade],
        ("apt" | "apt-get", _) if options.has("--allow-downgrades") => vec![Hazard::Downgrade],
        _ => return None,
    };
    (!hazards.is_empty() && !options.has("--dry-run"))
        .then(|| Command { hazards, ..Command::plain(name, arguments, Verb::Write, 2) })
}

impl Pin {
    /// By their numbers, as far as both have them: `1.2` is no older than `1.2.5`.
    pub fn is_older_than(&self, version: &str) -> bool {
        let numbers = |text: &str| {
            let release =
                text.trim_start_matches(|c: char| !c.is_ascii_digit()).split(['-', '+']).next().unwrap_or_default();
            release.split('.').map_while(|part| part.parse::<u64>().ok()).collect::<Vec<_>>()
        };
        numbers(&self.version)
            .into_iter()
            .zip(numbers(version))
            .find(|(own, other)| own != other)
            .is_some_and(|(own, other)| own < other)
    }
}
