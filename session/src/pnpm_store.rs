//! pnpm records the path of its store in `node_modules`, and refuses to add a package from another. Inside it would choose
//! another, since the home is a mount of its own. So the session gets a private store at the path of the host's.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use runtime::{Access, Content, Mount, Owner};

use crate::agents::PrivateHome;
use crate::context::Context;
use crate::context::host_environment::HostEnvironment;
use crate::plan::{Additions, Grants, system};

const OWN_STORE: &str = ".pnpm-store";

pub fn place(context: &Context, grants: &Grants, home: &PrivateHome, additions: &mut Additions) -> std::io::Result<()> {
    let is_granted = |path: &Path| grants.0.iter().any(|grant| path.starts_with(&grant.real));
    let settings = context.named_home.join(".config/pnpm");
    let Some(store) = hosts_store(context).filter(|_| !is_granted(&settings)) else { return Ok(()) };
    if !store.starts_with(&context.named_home) && !grants.can_write(&store) {
        let is_shown = system::FOLDERS.iter().any(|folder| store.starts_with(folder)) || is_granted(&store);
        // There would be nothing to mount it on.
        if is_shown && !store.symlink_metadata().is_ok_and(|status| status.is_dir()) {
            return Ok(());
        }
        let source = home.folder_beside("pnpm-store")?;
        let content = Content::Host { source, access: Access::Write, owner: Owner::Session };
        additions.mounts.push(Mount { at: store.clone(), content });
    }
    // The first is for pnpm 11 and later.
    for (name, text) in [("config.yaml", format!("storeDir: {store:?}\n")), ("rc", format!("store-dir={store:?}\n"))] {
        additions.provided.push((settings.join(name), Some(text)));
    }
    Ok(())
}

/// As pnpm chooses it: by its settings, else in the home if a hard link reaches that, else at the top of the workspace's
/// file system. `None` if it lies in the workspace, as it then does inside too.
fn hosts_store(context: &Context) -> Option<PathBuf> {
    let host = HostEnvironment(context);
    let settings = host.path("XDG_CONFIG_HOME", ".config").join("pnpm");
    let in_file = |(file, key): (PathBuf, &str)| {
        let text = profiles::read_text(&file).ok().filter(|_| !context.sandbox_could_write(&file))?;
        let value = text.lines().find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix([':', '=']))?;
        Some(value.trim().trim_matches(['"', '\'']).to_owned())
    };
    let files = [
        (settings.join("config.yaml"), "storeDir"),
        (settings.join("rc"), "store-dir"),
        (host.home(".npmrc"), "store-dir"),
    ];
    let variables = ["pnpm_config_store_dir", "PNPM_CONFIG_STORE_DIR", "npm_config_store_dir", "NPM_CONFIG_STORE_DIR"];
    let named = variables.iter().find_map(|name| host.variable(name)).or_else(|| files.into_iter().find_map(in_file));
    if let Some(named) = named {
        return named.starts_with(['/', '~']).then(|| host.expand(&named));
    }
    let usual = || host.path("XDG_DATA_HOME", ".local/share").join("pnpm");
    let own = host.variable("PNPM_HOME").map_or_else(usual, |folder| host.expand(&folder)).join("store");
    let device = |path: &Path| path.ancestors().find_map(|folder| folder.metadata().ok()).map(|status| status.dev());
    let root = &context.workspace.root;
    if device(&own) == device(root) {
        return Some(own);
    }
    let can_link = |folder: &&Path| {
        device(folder) == device(root) && nix::unistd::access(*folder, nix::unistd::AccessFlags::W_OK).is_ok()
    };
    root.ancestors().skip(1).filter(can_link).last().map(|top| top.join(OWN_STORE))
}
