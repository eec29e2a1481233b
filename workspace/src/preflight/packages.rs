//! Finds the version of a package that is in use, to tell whether a command downgrades it.

use std::ffi::OsString;
use std::path::Path;

use policy::{Manager, Pin};

use super::{Loss, LossKind, Preflight};
use crate::nofollow::read;

const MAX_LIST: u64 = 32 << 20;

impl Preflight<'_> {
    pub(super) fn downgrade(&self, pin: &Pin) -> Option<Loss> {
        let Pin { manager, package, version } = pin;
        let in_use = match manager {
            Manager::Npm => self.in_npm(package),
            Manager::Pip => self.in_pip(package),
            Manager::Cargo => self.in_cargo(package),
            Manager::Go => self
                .nearest("go.mod".as_ref())?
                .lines()
                .find_map(|line| line.split_whitespace().skip_while(|word| word != package).nth(1).map(str::to_owned)),
        };
        let in_use = in_use.filter(|in_use| pin.is_older_than(in_use))?;
        Some(Loss::new(LossKind::Downgrade, format!("{package} {in_use:.40}, for {version}"), String::new()))
    }

    fn in_npm(&self, package: &str) -> Option<String> {
        let json = |name: &Path| serde_json::from_str::<serde_json::Value>(&self.nearest(name)?).ok();
        let installed = (!package.contains(".."))
            .then(|| json(&Path::new("node_modules").join(package).join("package.json")))
            .flatten();
        let wanted = || {
            let own = json("package.json".as_ref())?;
            ["dependencies", "devDependencies"].iter().find_map(|list| own[list].get(package).cloned())
        };
        installed.map(|own| own["version"].clone()).or_else(wanted)?.as_str().map(str::to_owned)
    }

    fn in_pip(&self, package: &str) -> Option<String> {
        let pip: &[&str] = match self.command.program.as_str() {
            "uv" => &["pip"],
            python if python.starts_with("python") => &["-m", "pip"],
            _ => &[],
        };
        let arguments: Vec<_> = pip.iter().chain(&["show", package]).map(OsString::from).collect();
        let (_, report) = (self.probe)(self.program.as_os_str(), &arguments, b"").ok()?;
        String::from_utf8_lossy(&report).lines().find_map(|line| line.strip_prefix("Version: ")).map(str::to_owned)
    }

    fn in_cargo(&self, package: &str) -> Option<String> {
        let lock: toml::Table = self.nearest("Cargo.lock".as_ref())?.parse().ok()?;
        let is_it = |locked: &&toml::Value| locked.get("name").and_then(toml::Value::as_str) == Some(package);
        lock.get("package")?.as_array()?.iter().find(is_it)?.get("version")?.as_str().map(str::to_owned)
    }

    /// In the command's folder, or one above it in the workspace.
    fn nearest(&self, name: &Path) -> Option<String> {
        let scope = self.journal().scope.clone();
        let files = self
            .directory
            .ancestors()
            .take_while(|folder| scope.relative(folder).is_some())
            .map(|folder| folder.join(name));
        let mut files = files
            .filter_map(|file| Some(crate::resolve(&file).ok()?.real))
            .filter(|file| scope.relative(file).is_some() && !(self.is_covered)(file));
        files.find_map(|file| String::from_utf8(read(&file, MAX_LIST).ok()?).ok())
    }
}
