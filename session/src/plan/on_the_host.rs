//! Adapts a plan to `--isolation landlock`, where nothing can be mounted and each path is the host's own.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use runtime::{Access, Content, Mount, Owner};

use super::generated::{FOLDER, GIT_CONFIG, KNOWN_HOSTS, SSH_CONFIG};
use super::{Environment, Ingredients, View, host_mount, keys};
use crate::output::command_line;
use crate::session_folder::SessionFolder;

/// The host's own, in place of those that are written for a session. With `resolv.conf` and `nsswitch.conf` left
/// out, the C library asks 127.0.0.1, which the watch leads to the gate's resolver.
const SETTINGS: &[&str] = &["/etc/passwd", "/etc/group", "/etc/hosts", "/etc/ssl/certs"];

/// Returns what a built-in profile would provide, and this mode cannot.
pub(super) fn adapt(
    ingredients: &Ingredients<'_>,
    folder: &SessionFolder,
    home: &Path,
    view: &mut View,
    environment: &mut Environment,
) -> Result<Vec<PathBuf>> {
    let Ingredients { context, loaded, .. } = ingredients;
    for secret in keys::all_paths(&loaded.profile, context).iter().chain([&context.state.root]) {
        if secret.canonicalize().is_ok_and(|real| view.access(&real).is_some()) {
            bail!(
                "{} must stay outside, and --isolation landlock cannot mask it\nMove it out of the workspace, the grants and the system's folders.",
                secret.display()
            );
        }
    }
    let (own, temporary) = (folder.make_folder("own")?, folder.make_folder("tmp")?);
    let moved = |bytes: &[u8]| replace(bytes, FOLDER.as_bytes(), own.as_os_str().as_encoded_bytes());
    let (mut mounts, mut unprovided) = (ingredients.links_to_grants(home, view), Vec::new());
    // Sessions share the home, so its links must lead to what outlasts each of them.
    let provided = home.with_added_extension("provided");
    for Mount { at, content } in &view.0 {
        match content {
            Content::Host { source, .. } => mounts.push(Mount { at: source.clone(), content: content.clone() }),
            Content::Processes => mounts.push(Mount { at: at.clone(), content: Content::Processes }),
            Content::File(bytes)
                if at.starts_with(FOLDER)
                    || [GIT_CONFIG, KNOWN_HOSTS, SSH_CONFIG].iter().any(|name| at == Path::new(name)) =>
            {
                folder
                    .write(Path::new("own").join(at.strip_prefix(FOLDER).or(at.strip_prefix("/"))?), &moved(bytes))?;
            }
            Content::File(_) => unprovided.extend(loaded.profile.files.provide.contains_key(at).then(|| at.clone())),
            Content::Link(target) => {
                let file = view.0.iter().find(|file| file.at == *target).map(|file| &file.content);
                if let (Some(Content::File(bytes)), Ok(name)) = (file, at.strip_prefix(&context.home)) {
                    let kept = keep(&provided, bytes).with_context(|| format!("cannot provide {}", at.display()))?;
                    mounts.push(host_mount(&kept, Access::Read, Owner::Session));
                    mounts.push(Mount { at: home.join(name), content: Content::Link(kept) });
                }
            }
            Content::Temporary { .. } | Content::Terminals | Content::Image(_) => {}
        }
    }
    let settings = SETTINGS.iter().filter_map(|path| Path::new(path).canonicalize().ok());
    mounts.extend(settings.map(|path| host_mount(&path, Access::Read, Owner::System)));
    mounts.extend([
        host_mount(&own, Access::Read, Owner::Session),
        host_mount(&temporary, Access::Write, Owner::Session),
    ]);
    view.0 = mounts;

    environment.values_mut().for_each(|value| *value = OsString::from_vec(moved(value.as_encoded_bytes())));
    let [git_config, known_hosts, aliases] = [GIT_CONFIG, KNOWN_HOSTS, SSH_CONFIG].map(|path| own.join(&path[1..]));
    let mut ssh = vec!["ssh".into(), "-o".into(), format!("GlobalKnownHostsFile={}", known_hosts.display())];
    ssh.extend(aliases.exists().then(|| format!("-F{}", aliases.display())));
    let ssh = command_line(&ssh);
    let places = [("HOME", home.into()), ("TMPDIR", temporary.into()), ("GIT_CONFIG_SYSTEM", git_config.into())];
    for (name, value) in places.into_iter().chain(known_hosts.exists().then(|| ("GIT_SSH_COMMAND", ssh.into()))) {
        if !loaded.profile.env.set.keys().any(|set| set.as_str() == name) {
            environment.insert(name.into(), value);
        }
    }
    Ok(unprovided)
}

fn keep(folder: &Path, content: &[u8]) -> std::io::Result<PathBuf> {
    let path = folder.join(ledger::digest(content));
    if !path.exists() {
        fs::create_dir_all(folder)?;
        ledger::replace_private(&path, content)?;
        fs::set_permissions(&path, Permissions::from_mode(0o444))?;
    }
    Ok(path)
}

fn replace(mut bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::new();
    while let Some(at) = bytes.windows(old.len()).position(|window| window == old) {
        replaced.extend([&bytes[..at], new].concat());
        bytes = &bytes[at + old.len()..];
    }
    [replaced, bytes.to_vec()].concat()
}
