//! The settings with which the engine makes a container: those of the client's that give it nothing, and Stockade's own.

use std::path::{Path, PathBuf};

use runtime::CONTAINER_FOLDER;
use runtime::containers::GATEWAY;
use serde_json::{Map, Value, json};

use crate::engine::{Engine, EngineName, SESSION_LABEL};
use crate::error::{Error, Result};
use crate::state::{Container, Link, Mount, MountKind, entries, texts};
use crate::{BindSource, Containers};

/// What both engines give each container. A client may drop them all, and add one of these again.
#[rustfmt::skip]
const USUAL_CAPABILITIES: &[&str] = &[
    "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT",
];
const NAMESPACES: &[&str] = &["IpcMode", "PidMode", "UTSMode", "UsernsMode", "CgroupnsMode"];
/// Those of the container's own namespaces.
const SYSCTLS: &[&str] = &["net.", "kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."];
/// Podman would fill these in from the host, with any password in them.
const PROXY_VARIABLES: &[&str] = &["http_proxy", "https_proxy", "ftp_proxy", "no_proxy"];
/// The part of the session's folder that each container has at [`CONTAINER_FOLDER`].
pub const SHOWN: &str = "shown";
/// In the session's folder, for podman.
pub const FILTER: &str = "seccomp.json";
pub const AUTHORITIES: &str = "ca.pem";

/// Of the fields that pass only with some values.
pub fn check_powers(host: &Value) -> Result<()> {
    let refuse = |field: &str, value: &str| {
        Err(Error::refused(format!(
            "It sets HostConfig.{field} to {value:.60?}. A container gets no more power than the session. Leave that option out."
        )))
    };
    for field in ["CapAdd", "SecurityOpt", "GroupAdd"] {
        let is_harmless = |value: &str| match field {
            "CapAdd" => USUAL_CAPABILITIES.contains(&value.to_ascii_uppercase().trim_start_matches("CAP_")),
            "SecurityOpt" => ["no-new-privileges", "no-new-privileges:true", "no-new-privileges=true"].contains(&value),
            _ => value != "keep-groups",
        };
        texts(&host[field]).iter().find(|value| !is_harmless(value)).map_or(Ok(()), |value| refuse(field, value))?;
    }
    for (field, value) in
        NAMESPACES.iter().chain(&["VolumeDriver"]).filter_map(|field| Some((field, host[field].as_str()?)))
    {
        if !["private", "shareable", "local"].contains(&value) {
            return refuse(field, value);
        }
    }
    match entries(&host["Sysctls"]).find(|(name, _)| !SYSCTLS.iter().any(|start| name.starts_with(start))) {
        Some((name, _)) => refuse("Sysctls", name),
        None if host["NetworkMode"] == "host" => refuse("NetworkMode", "host"),
        None => Ok(()),
    }
}

/// Podman would take the host's value for one that has none.
pub fn variables_with_values(list: &Value) -> Vec<String> {
    texts(list).into_iter().filter(|entry| entry.contains('=')).collect()
}

fn read_only_bind(source: &Path, target: &Path) -> Value {
    json!({"Type": "bind", "Source": source, "Target": target, "ReadOnly": true})
}

impl Containers {
    /// For any container: no network, and Stockade's own binary as the entry point. `folder` is the one that it is shown.
    pub(crate) fn bare_settings(&self, image: &str, folder: &str, words: &[&str]) -> Value {
        let binary = &self.settings.own_binary;
        let folder = read_only_bind(&self.settings.folder.join(folder), CONTAINER_FOLDER.as_ref());
        let files = binary.files.iter().map(|(source, target)| read_only_bind(source, target));
        json!({
            "Image": image,
            "Entrypoint": binary.words[..1],
            "Cmd": Vec::from_iter(binary.words[1..].iter().map(String::as_str).chain(["contained"]).chain(words.iter().copied())),
            "Labels": {SESSION_LABEL: self.settings.session},
            "HostConfig": {
                "NetworkMode": "none",
                "Mounts": Vec::from_iter([folder].into_iter().chain(files)),
                // SELinux would need the user's files labelled anew.
                "SecurityOpt": ["label=disable"],
            },
        })
    }

    /// `allowed` are the client's fields that pass as they are. `binds` has one for each of the container's.
    pub(crate) fn settings_of(
        &self,
        engine: &Engine,
        container: &Container,
        allowed: &Value,
        binds: &[BindSource],
    ) -> Result<Value> {
        let Container { token, request, entrypoint, command, .. } = container;
        let program = entrypoint.iter().chain(command).map(String::as_str);
        let words = Vec::from_iter(["enter", token, "--"].into_iter().chain(program));
        let mut settings = self.bare_settings(&container.image_id, SHOWN, &words);
        let (own_host, asked) = (settings["HostConfig"].take(), &request["HostConfig"]);
        let mut host = Map::from_iter(
            entries(&allowed["HostConfig"]).chain(entries(&own_host)).map(|(key, value)| (key.clone(), value.clone())),
        );
        entries(allowed).for_each(|(key, value)| settings[key] = value.clone());
        settings["Env"] = self.variables(&request["Env"]).into();

        let (mut mounts, mut tmpfs, mut volumes) =
            (own_host["Mounts"].as_array().cloned().unwrap_or_default(), Map::new(), Vec::new());
        let mut binds = binds.iter();
        let mut is_watched = false;
        let placeholder = if engine.name == EngineName::Podman { "size=1m,notmpcopyup" } else { "size=1m" };
        for Mount { target, is_writable, kind } in &container.mounts {
            let place = target.to_string_lossy().into_owned();
            match kind {
                MountKind::Tmpfs { options } => drop(tmpfs.insert(place, options.as_str().into())),
                MountKind::Volume { name, copies } => {
                    let options =
                        [if *is_writable { "rw" } else { "ro" }, if *copies { "" } else { ",nocopy" }].concat();
                    volumes.push(format!("{}{name}:{place}:{options}", engine.volume_prefix));
                }
                // The engine only makes the mount point. It is never told a path that the session could swap for a link.
                MountKind::Bind { .. } => {
                    let Some(source) = binds.next() else { continue };
                    is_watched |= source.is_writable && source.is_the_hosts;
                    match source.is_folder {
                        true => drop(tmpfs.insert(place, placeholder.into())),
                        false => mounts.push(read_only_bind(&self.settings.folder.join("blank"), target)),
                    }
                }
            }
        }
        for (name, source) in [
            ("/etc/hosts", self.write_hosts(container)?),
            ("/etc/resolv.conf", self.settings.folder.join("resolv.conf")),
        ] {
            if container.mounts.iter().all(|mount| mount.target != Path::new(name)) {
                mounts.push(read_only_bind(&source, name.as_ref()));
            }
        }

        let added = texts(&asked["CapAdd"]).into_iter().chain(is_watched.then(|| "SYS_PTRACE".into()));
        let limits = [asked["PidsLimit"].as_u64(), self.settings.limits.processes.map(u64::from)];
        let mut dropped = texts(&allowed["HostConfig"]["CapDrop"]);
        if !dropped.iter().any(|name| name.eq_ignore_ascii_case("all")) {
            // A device in a bind mount would work on the host.
            dropped.push("MKNOD".into());
        }
        let filter = format!("seccomp={}", self.settings.folder.join(FILTER).display());
        let filter = Vec::from_iter((engine.name == EngineName::Podman).then_some(filter));
        let own = json!({
            "Mounts": mounts, "Tmpfs": tmpfs, "Binds": volumes, "CapAdd": Vec::from_iter(added), "CapDrop": dropped,
            "SecurityOpt": ([texts(&own_host["SecurityOpt"]), texts(&asked["SecurityOpt"]), filter].concat()),
            "Sysctls": asked["Sysctls"], "GroupAdd": asked["GroupAdd"], "PidsLimit": limits.into_iter().flatten().min(),
            "NetworkMode": if let Link::Shared(id) = &container.link { format!("container:{id}") } else { "none".into() },
        });
        host.extend(entries(&own).map(|(key, value)| (key.clone(), value.clone())));
        settings["HostConfig"] = host.into();
        Ok(settings)
    }

    fn variables(&self, asked: &Value) -> Vec<String> {
        let trust = self.settings.trust_variables.iter().map(|name| format!("{name}={CONTAINER_FOLDER}/{AUTHORITIES}"));
        let proxies = PROXY_VARIABLES.iter().flat_map(|name| [name.to_string(), name.to_ascii_uppercase()]);
        let proxies = proxies.filter(|name| std::env::var_os(name).is_some()).map(|name| format!("{name}="));
        let asked = variables_with_values(asked);
        let is_free = |own: &String| asked.iter().all(|entry| entry.split('=').next() != own.split('=').next());
        trust.chain(proxies).filter(is_free).chain(asked.clone()).collect()
    }

    pub(crate) fn write_hosts(&self, container: &Container) -> Result<PathBuf> {
        let own = if container.link == Link::Bridge { container.address } else { std::net::Ipv4Addr::LOCALHOST };
        let mut text = format!(
            "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n{own}\t{}\n",
            container.hostname()
        );
        for entry in texts(&container.request["HostConfig"]["ExtraHosts"]) {
            let (name, address) = entry.split_once([':', '=']).unwrap_or_default();
            text += &format!("{}\t{name}\n", address.replace("host-gateway", &GATEWAY.to_string()));
        }
        // A build's steps share this file, and find the authorities in it.
        if container.name.is_empty() {
            text += &self.settings.authorities;
        }
        self.write(&format!("hosts-{}", container.address), text.as_bytes())
    }
}
