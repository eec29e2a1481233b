//! Lists and inspects containers: their state is the engine's, and all else is as the client asked for it.

use runtime::CONTAINER_FOLDER;
use runtime::containers::{GATEWAY, PREFIX_LENGTH, hardware_address};
use serde_json::{Value, json};

use super::exchange::{Exchange, Reply};
use super::filters::name_matches;
use super::system::chosen;
use crate::error::{Error, Result, UnlessMissing};
use crate::state::{Container, Mount, State, entries, network_mode, texts};

const FILTERS: &[&str] = &["id", "name", "status", "network", "volume", "ancestor", "health", "exited"];
#[rustfmt::skip]
const CONFIG: &[&str] = &[
    "Hostname", "Domainname", "User", "AttachStdin", "AttachStdout", "AttachStderr", "Tty", "OpenStdin", "StdinOnce", "WorkingDir",
    "Healthcheck", "StopSignal", "StopTimeout",
];

pub fn hardware_text(container: &Container) -> String {
    hardware_address(container.address).map(|byte| format!("{byte:02x}")).join(":")
}

fn endpoints(container: &Container, state: &State) -> Value {
    let endpoint = |(name, aliases): (&String, &Vec<String>)| {
        let id = state.network(name).map_or("", |network| &network.id);
        let settings = json!({
            "NetworkID": id, "EndpointID": container.id, "Aliases": aliases, "DNSNames": container.names_on(name), "Gateway": GATEWAY,
            "IPAddress": container.address, "IPPrefixLen": PREFIX_LENGTH, "MacAddress": hardware_text(container),
        });
        (name.clone(), settings)
    };
    container.networks.iter().map(endpoint).collect()
}

impl Exchange<'_> {
    pub fn list_containers(&self) -> Result<Reply> {
        let (filters, listed) = (self.filters(FILTERS)?, self.containers.refresh()?);
        let limit = self.parameter("limit").parse().ok().filter(|limit| *limit > 0);
        let takes_all = self.is_set("all") || limit.is_some() || self.parameter("filters").contains("\"status\"");
        let state = self.containers.state();
        let entry = |container: &Container| {
            let found = listed.get(&container.id)?;
            let [phase, status] = ["State", "Status"].map(|key| found[key].as_str().unwrap_or_default());
            let is_running = ["running", "paused", "restarting"].contains(&phase);
            let is_wanted = filters.admit(&container.labels, |name, value| match name {
                "id" => container.id.starts_with(value),
                "name" => name_matches(value, &container.name),
                "status" => phase == value,
                "network" => state.network(value).is_ok_and(|network| container.networks.contains_key(&network.name)),
                "volume" => container.has_volume(value),
                "ancestor" => container.request["Image"] == value || container.image_id.ends_with(value),
                _ => status.contains(&format!("({value})")),
            });
            let own = json!({
                "Names": [format!("/{}", container.name)], "Image": container.request["Image"], "Labels": container.labels,
                "Command": ([&container.entrypoint[..], &container.command].concat().join(" ")),
                "Ports": if is_running { container.listed_ports() } else { json!([]) },
                "HostConfig": {"NetworkMode": network_mode(&container.request)},
                "NetworkSettings": {"Networks": endpoints(container, &state)},
                "Mounts": Vec::from_iter(container.mounts.iter().filter_map(Mount::described)),
            });
            (is_wanted && (takes_all || is_running))
                .then(|| chosen(found, &["Id", "ImageID", "Created", "State", "Status"], &own))
        };
        Ok(Reply::ok(state.visible().rev().filter_map(entry).take(limit.unwrap_or(usize::MAX)).collect()))
    }

    pub fn inspect_container(&self) -> Result<Reply> {
        let container = self.container()?;
        let found = self.repeated(&container.id, &[])?.read().unless_missing()?;
        let mut found = found.ok_or_else(|| Error::Missing("container", self.name.into()))?;
        // It is the host's.
        found["State"]["Pid"] = u8::from(found["State"]["Running"] == true).into();
        let Container { request, entrypoint, command, .. } = &container;
        let ports = container.inspected_ports();
        let mut variables = texts(&found["Config"]["Env"]);
        variables.retain(|entry| !entry.contains(CONTAINER_FOLDER));
        let config = json!({
            "Image": request["Image"], "Entrypoint": Some(entrypoint).filter(|words| !words.is_empty()), "Cmd": command, "Env": variables,
            "Labels": container.labels, "ExposedPorts": Value::from_iter(entries(&ports).map(|(name, _)| (name.clone(), json!({})))),
        });
        let defaults = json!({
            "NetworkMode": network_mode(request), "AutoRemove": false, "PortBindings": {}, "RestartPolicy": {"Name": "no"},
            "LogConfig": {"Type": "json-file", "Config": {}},
        });
        let host =
            entries(&defaults).chain(entries(&request["HostConfig"])).map(|(key, value)| (key.clone(), value.clone()));
        let words = [&entrypoint[..], command].concat();
        let own = json!({
            "Name": format!("/{}", container.name), "Path": words.first(), "Args": words.get(1..), "Platform": "linux",
            "Config": chosen(&found["Config"], CONFIG, &config), "HostConfig": Value::from_iter(host),
            "Mounts": Vec::from_iter(container.mounts.iter().filter_map(Mount::described)),
            "NetworkSettings": {
                "Ports": if found["State"]["Running"] == true { ports } else { json!({}) },
                "Gateway": GATEWAY, "IPAddress": container.address, "Networks": endpoints(&container, &self.containers.state()),
            },
        });
        Ok(Reply::ok(chosen(&found, &["Id", "Created", "State", "Image", "RestartCount", "Driver"], &own)))
    }
}
