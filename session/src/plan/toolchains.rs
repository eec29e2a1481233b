//! Finds the programs on `PATH` that lie outside the system's folders, and what they need to run.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use workspace::{Resolved, resolve};

use super::{MountTable, PlanInputs, system};

/// A folder above `bin` that holds one of these is one toolchain's own, and is shown whole.
#[rustfmt::skip]
const MARKERS: &[&str] = &[
    "pyvenv.cfg", "conda-meta", "lib/node_modules", "lib/rustlib", "lib/modules", "pkg/tool",
    "versions", "installs", "Cellar",
];

/// Any other folder above `bin` may hold credentials, as `~/.cargo` does, so only these are shown.
const BESIDE_BIN: &[&str] = &["lib", "lib64", "libexec"];

/// Each names a toolchain's own folder.
pub const ROOT_VARIABLES: &[&str] =
    &["RUSTUP_HOME", "PYENV_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX", "NVM_DIR", "JAVA_HOME", "GOROOT"];

/// Sorted, so that a folder comes before what it holds.
pub(super) fn find(
    inputs: &PlanInputs<'_>,
    environment: &BTreeMap<OsString, OsString>,
    view: &MountTable,
) -> Vec<Resolved> {
    let mut search = Search { inputs, view, found: Vec::new() };
    let variable = |name: &str| environment.get(OsStr::new(name));
    for root in ROOT_VARIABLES.iter().filter_map(|name| variable(name)).map(Path::new).filter(|root| root.is_absolute())
    {
        if search.add(root).is_some() {
            search.add_linked_program(&root.join("bin/python"));
        }
    }
    for folder in variable("PATH")
        .into_iter()
        .flat_map(std::env::split_paths)
        .filter(|folder| folder.is_absolute() && Some(folder) != inputs.additions.programs.as_ref())
    {
        if let Some(real) = search.add_programs(&folder) {
            search.add_linked_programs(&real);
        }
    }
    search.found.sort_by(|one, other| one.real.cmp(&other.real));
    search.found
}

struct Search<'a> {
    inputs: &'a PlanInputs<'a>,
    view: &'a MountTable,
    found: Vec<Resolved>,
}

impl Search<'_> {
    /// Returns the real folder if it stands alone, so that its links may lead to other toolchains.
    fn add_programs(&mut self, folder: &Path) -> Option<PathBuf> {
        let folder = self.add(folder)?;
        let is_named = |names: &[&str]| names.iter().any(|name| folder.ends_with(name));
        let Some(above) = folder.parent().filter(|_| is_named(&["bin", "sbin", "shims", "condabin"])) else {
            return Some(folder);
        };
        if !above.ends_with(".local")
            && MARKERS.iter().any(|marker| above.join(marker).exists())
            && self.add(above).is_some()
        {
            // A virtual environment's interpreter is a link to the real one.
            self.add_linked_program(&folder.join("python"));
            return None;
        }
        for name in BESIDE_BIN {
            self.add(&above.join(name));
        }
        Some(folder)
    }

    /// Installers such as pipx fill a folder on `PATH` with links.
    fn add_linked_programs(&mut self, folder: &Path) {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            if link.path().read_link().is_ok_and(|target| target.components().count() > 1) {
                self.add_linked_program(&link.path());
            }
        }
    }

    fn add_linked_program(&mut self, link: &Path) {
        let Some(program) = self.add(link) else { return };
        match program.parent().filter(|folder| folder.ends_with("bin")) {
            Some(folder) => drop(self.add_programs(folder)),
            None => {
                let packages = program.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
                packages.map(|packages| self.add(packages));
            }
        }
    }

    /// Returns the real path, unless it is shown already or must not be.
    fn add(&mut self, path: &Path) -> Option<PathBuf> {
        let PlanInputs { context, grants, .. } = self.inputs;
        let resolved = resolve(path).ok().filter(|resolved| resolved.exists)?;
        let real = resolved.real.clone();
        let is_session_made = resolved.links.iter().any(|link| grants.can_write(link))
            || context.planted_link(&resolved.links, &real).is_some();
        let holds_too_much = context.home.starts_with(&real)
            || real.starts_with(&context.state.root)
            || system::TEMPORARY.iter().chain(&["/etc", "/run/stockade"]).any(|own| Path::new(own).starts_with(&real))
            || ["/proc", "/dev", "/sys"].iter().any(|own| real.starts_with(own));
        if is_session_made || holds_too_much {
            return None;
        }
        let is_new = self.view.access(&real).is_none() && !self.found.iter().any(|known| real.starts_with(&known.real));
        self.found.push(resolved);
        is_new.then_some(real)
    }
}
