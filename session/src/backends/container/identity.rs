//! Who the command is in a container: the image's own user, mapped onto the one whom the workspace belongs to.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context as _, Result, ensure};
use nix::unistd::{AccessFlags, access, getegid, geteuid};
use runtime::{CONTAINER_FOLDER, User};
use serde::{Deserialize, Serialize};

use super::engine::Engine;
use super::{EngineName, Image};
use crate::backends::session_folder::SessionFolder;
use crate::context::Context;

/// Ids above this are rare in an image, and are left unmapped.
const MAPPED_IDS: u32 = 65536;

/// Only the engine knows what an image's USER comes to, so one container of each image is asked.
#[derive(Serialize, Deserialize)]
struct Description {
    ids: (u32, u32),
    name: Option<String>,
    home: Option<PathBuf>,
    /// Who owns the user's files there.
    owner: u32,
    /// The user has no range in /etc/subuid.
    has_one_id: bool,
}

pub struct ContainerUser {
    pub on_host: User,
    pub ids: (u32, u32),
    pub name: String,
    /// The image's own, if the command can write there.
    pub home: Option<PathBuf>,
    /// The image does not know these ids, and needs an account for them.
    pub is_foreign: bool,
    pub(super) flags: Vec<String>,
    cache: PathBuf,
}

/// Runs inside, as the image's user.
pub fn describe_own() -> Result<String> {
    let (uid, accounts) = (geteuid().as_raw(), fs::read_to_string("/etc/passwd").unwrap_or_default());
    let name = accounts
        .lines()
        .find(|line| line.split(':').nth(2) == Some(&uid.to_string()))
        .and_then(|line| line.split(':').next());
    let is_usable =
        |home: &PathBuf| home.is_dir() && home.parent().is_some() && access(home, AccessFlags::W_OK).is_ok();
    let home = env::var_os("HOME").and_then(|home| Path::new(&home).canonicalize().ok()).filter(is_usable);
    let owner = fs::metadata(CONTAINER_FOLDER)?.uid();
    let has_one_id = fs::read_to_string("/proc/self/uid_map")?.split_whitespace().skip(2).eq(["1"]);
    Ok(serde_json::to_string(&Description {
        ids: (uid, getegid().as_raw()),
        name: name.map(Into::into),
        home,
        owner,
        has_one_id,
    })?)
}

impl ContainerUser {
    /// With `counts_alone`, it needs a user namespace that no other container shares.
    pub(super) fn find(
        engine: &Engine,
        image: &Image,
        folder: &SessionFolder,
        context: &Context,
        counts_alone: bool,
    ) -> Result<Self> {
        let cache = engine.cache(context, &format!("user {} of {}", image.user(), image.id));
        let known = fs::read(&cache).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let Description { ids, name, home, owner, has_one_id } =
            known.map_or_else(|| describe(engine, image, folder, &cache), Ok)?;

        let workspace = context.workspace.root.metadata()?;
        let on_host = User::with_no_stand_in(workspace.uid(), workspace.gid());
        let (own, is_rootless) = ((on_host.uid, on_host.gid), owner == 0 && !on_host.replaces_root);
        let (inside, mut flags) = match (image.engine(), is_rootless) {
            (EngineName::Podman, true) if ids == (0, 0) && !counts_alone => (ids, Vec::new()),
            (EngineName::Podman, true) if has_one_id => (ids, vec!["--uidmap=0:0:1".into(), "--gidmap=0:0:1".into()]),
            (EngineName::Podman, true) => (ids, vec![format!("--userns=keep-id:uid={},gid={}", ids.0, ids.1)]),
            (EngineName::Podman, false) if ids == own => (ids, Vec::new()),
            (EngineName::Podman, false) => {
                (ids, [swapping("uidmap", ids.0, own.0), swapping("gidmap", ids.1, own.1)].concat())
            }
            // Docker cannot map ids for one container.
            (EngineName::Docker, true) => ((0, 0), Vec::new()),
            (EngineName::Docker, false) => (own, vec!["--userns=host".into()]),
        };
        let is_foreign = inside.0 != ids.0;
        flags.push(if inside == ids {
            format!("--user={}", image.user())
        } else {
            format!("--user={}:{}", inside.0, inside.1)
        });
        let name = name.filter(|name| !is_foreign || name != "root").unwrap_or_else(|| context.user.clone());
        Ok(Self { on_host, ids: inside, name, home: home.filter(|_| !is_foreign), is_foreign, flags, cache })
    }

    /// The engine may have been set up anew.
    pub(super) fn forget(&self) {
        let _ = fs::remove_file(&self.cache);
    }
}

fn describe(engine: &Engine, image: &Image, folder: &SessionFolder, cache: &Path) -> Result<Description> {
    let output = engine
        .run(image, folder, &["--userns=host".into(), format!("--user={}", image.user())], "describe")?
        .output()
        .context("cannot run the engine")?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "cannot start the container: {}\n{:.4000}\n{}",
        output.status,
        said.trim(),
        runtime::LaunchStep::StartContainer.advice()
    );
    let description = serde_json::from_slice(&output.stdout).context("cannot read who the image's user is")?;
    ledger::replace_private(cache, &output.stdout)?;
    Ok(description)
}

/// Every id stands for itself, but for these two.
fn swapping(flag: &str, inside: u32, on_host: u32) -> Vec<String> {
    let (low, high) = (inside.min(on_host), inside.max(on_host));
    let mut ranges = vec![(0, 0, low), (inside, on_host, 1), (high + 1, high + 1, MAPPED_IDS.saturating_sub(high + 1))];
    ranges.extend(if low == high {
        Vec::new()
    } else {
        vec![(on_host, inside, 1), (low + 1, low + 1, high - low - 1)]
    });
    ranges
        .iter()
        .filter(|(.., count)| *count > 0)
        .map(|(from, to, count)| format!("--{flag}={from}:{to}:{count}"))
        .collect()
}
