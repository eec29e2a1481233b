//! What the session believes the engine to have: its containers under their own names, its networks and its tags.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use policy::docker::ImageReference;
use runtime::containers::{GATEWAY, Namespaces, SetupFailure};
use serde_json::Value;

use crate::error::{Error, Result};

pub const MAX_CONTAINERS: usize = 128;
/// Of networks, of tags, of new volumes, and of the commands and removed containers that are remembered.
pub const MAX_ENTRIES: usize = 1024;
pub const DEFAULT_NETWORK: &str = "bridge";

#[derive(Default)]
pub struct State {
    /// The oldest first.
    pub containers: Vec<Container>,
    /// Their last events may still be on the way.
    pub removed: Vec<Container>,
    pub networks: Vec<Network>,
    /// Each with the id of its image.
    pub tags: BTreeMap<ImageReference, String>,
    /// Each command of `docker exec`, with its container's id and its words.
    pub commands: Vec<(String, String, Vec<String>)>,
    /// The named volumes that this session has made.
    pub own_volumes: BTreeSet<String>,
    /// By a pause of the session.
    pub paused: Vec<String>,
    pub is_finished: bool,
}

#[derive(Clone)]
pub struct Container {
    /// Empty while the engine is making it.
    pub id: String,
    /// Empty for one of Stockade's own, which the session does not see.
    pub name: String,
    /// By this its shim is known.
    pub token: String,
    pub address: Ipv4Addr,
    /// As the client asked for it.
    pub request: Value,
    pub image_id: String,
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
    pub labels: Value,
    /// The client's, or else the image's.
    pub health_check: Value,
    pub link: Link,
    /// By name, each with this container's aliases there.
    pub networks: BTreeMap<String, Vec<String>>,
    pub ports: Vec<Port>,
    pub mounts: Vec<Mount>,
    /// How its last start went. Each start counts.
    pub arrival: Option<Result<Arc<Namespaces>, SetupFailure>>,
    pub arrivals: u64,
    /// Those of its binds that are the host's own and writable, by their target.
    pub watched: Vec<(PathBuf, PathBuf)>,
}

#[derive(Clone)]
pub struct Mount {
    pub target: PathBuf,
    pub is_writable: bool,
    pub kind: MountKind,
}

#[derive(Clone)]
pub enum MountKind {
    /// With `creates`, a source that is missing becomes a folder.
    Bind {
        source: PathBuf,
        creates: bool,
    },
    Volume {
        name: String,
        copies: bool,
    },
    Tmpfs {
        options: String,
    },
}

#[derive(Clone)]
pub struct Port {
    pub inside: u16,
    /// `tcp` or `udp`.
    pub protocol: String,
    /// `None` if it is only exposed.
    pub published: Option<u16>,
}

#[derive(Clone, PartialEq)]
pub enum Link {
    Bridge,
    None,
    /// It has the network of the container with this id.
    Shared(String),
}

#[derive(Clone)]
pub struct Network {
    pub id: String,
    pub name: String,
    pub labels: Value,
    pub is_internal: bool,
    pub created: String,
}

impl Container {
    pub fn namespaces(&self) -> Option<&Arc<Namespaces>> {
        self.arrival.as_ref()?.as_ref().ok().filter(|namespaces| namespaces.is_running())
    }

    fn short_id(&self) -> &str {
        &self.id[..self.id.len().min(12)]
    }

    pub fn hostname(&self) -> &str {
        self.request["Hostname"].as_str().unwrap_or(self.short_id())
    }

    pub fn has_volume(&self, volume: &str) -> bool {
        self.mounts.iter().any(|mount| matches!(&mount.kind, MountKind::Volume { name, .. } if name == volume))
    }

    /// By which others on that network find it.
    pub fn names_on(&self, network: &str) -> Vec<String> {
        let own = [&self.name[..], self.short_id(), self.hostname()].map(String::from);
        let aliases = self.networks.get(network).into_iter().flatten().cloned();
        own.into_iter().chain(aliases).filter(|name| !name.is_empty()).collect()
    }
}

impl State {
    pub fn visible(&self) -> impl DoubleEndedIterator<Item = &Container> {
        self.containers.iter().filter(|container| !container.name.is_empty() && !container.id.is_empty())
    }

    pub fn running(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|container| container.namespaces().is_some())
    }

    /// By its name, or the start of its id.
    pub fn container(&self, name: &str) -> Result<&Container> {
        let name = name.trim_start_matches('/');
        let mut by_id = self.visible().filter(|container| !name.is_empty() && container.id.starts_with(name));
        let found =
            self.visible().find(|container| container.name == name).or(by_id.next().filter(|_| by_id.next().is_none()));
        found.ok_or_else(|| Error::Missing("container", name.into()))
    }

    pub fn now_or_once(&self, id: &Value) -> Option<Container> {
        let mut all = self.containers.iter().chain(&self.removed).filter(|container| !container.name.is_empty());
        all.find(|container| id == container.id.as_str()).cloned()
    }

    pub fn with_token(&mut self, token: &str) -> Option<&mut Container> {
        self.containers.iter_mut().find(|container| container.token == token)
    }

    pub fn network(&self, name: &str) -> Result<&Network> {
        let name = if name == "default" { DEFAULT_NETWORK } else { name };
        let by_id = || self.networks.iter().find(|network| !name.is_empty() && network.id.starts_with(name));
        self.networks
            .iter()
            .find(|network| network.name == name)
            .or_else(by_id)
            .ok_or_else(|| Error::Missing("network", name.into()))
    }

    pub fn free_address(&self) -> Result<Ipv4Addr> {
        let mut all = (1..=MAX_CONTAINERS as u32).map(|number| Ipv4Addr::from_bits(GATEWAY.to_bits() + number));
        all.find(|address| self.containers.iter().all(|container| container.address != *address)).ok_or_else(|| {
            Error::refused(format!("A session can have at most {MAX_CONTAINERS} containers. Remove some."))
        })
    }

    pub fn forget(&mut self, token: &str) -> Option<Container> {
        let mut gone = self.containers.remove(self.containers.iter().position(|container| container.token == token)?);
        gone.arrival = None;
        self.removed.drain(..self.removed.len().saturating_sub(MAX_CONTAINERS));
        self.removed.push(gone.clone());
        Some(gone)
    }

    /// For each container's address, the names that it can look up. Of two with one name, one that runs counts.
    pub fn names(&self) -> HashMap<Ipv4Addr, HashMap<String, Ipv4Addr>> {
        let mut peers = Vec::from_iter(self.containers.iter().filter(|container| container.link == Link::Bridge));
        peers.sort_by_key(|container| container.namespaces().is_some());
        let known_to = |asker: &Container| {
            let shared = asker.networks.keys().flat_map(|network| {
                let members = peers.iter().filter(|peer| peer.networks.contains_key(network));
                members.flat_map(|peer| {
                    peer.names_on(network).into_iter().map(|name| (name.to_ascii_lowercase(), peer.address))
                })
            });
            (asker.address, shared.collect())
        };
        peers.iter().map(|asker| known_to(asker)).collect()
    }
}

/// Of a container, a volume or a network.
pub fn check_name(name: &str) -> Result<()> {
    let is_sound = name.len() <= 200
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
    is_sound.then_some(()).ok_or_else(|| {
        Error::Invalid(format!("{name:.200?} is not a valid name. Use up to 200 letters, digits and `_.-`."))
    })
}

pub fn check_room(count: usize, what: &str) -> Result<()> {
    (count < MAX_ENTRIES)
        .then_some(())
        .ok_or_else(|| Error::refused(format!("A session can have at most {MAX_ENTRIES} {what}. Remove some.")))
}

pub fn network_mode(request: &Value) -> &str {
    request["HostConfig"]["NetworkMode"].as_str().unwrap_or(DEFAULT_NETWORK)
}

/// The texts of a list that may be absent.
pub fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(|item| Some(item.as_str()?.to_owned())).collect()
}

/// The entries of a table that may be absent.
pub fn entries(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}
