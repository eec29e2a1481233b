//! Makes, starts and removes the session's containers.

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use policy::docker::CONTAINER;
use serde_json::{Value, json};

use super::exchange::{Exchange, Reply};
use crate::engine::{EngineName, EngineRequest, SESSION_LABEL};
use crate::error::{Error, Result, UnlessMissing};
use crate::state::{
    Container, DEFAULT_NETWORK, Link, MAX_CONTAINERS, MountKind, State, check_name, entries, network_mode, texts,
};
use crate::{BindSource, Containers, mounts, ports, random_id, settings};

const STOP_SECONDS: i64 = 10;
const NO_UDP: &str = "Stockade publishes only TCP ports. Containers can still reach each other over UDP.";

impl Exchange<'_> {
    pub fn create_container(&self) -> Result<Reply> {
        let (request, allowed) = self.body(CONTAINER)?;
        settings::check_powers(&request["HostConfig"])?;
        let image = self.image(request["Image"].as_str().unwrap_or_default())?;
        let token = random_id()?;
        let name = match self.parameter("name").trim_start_matches('/') {
            "" => format!("container-{:.8}", random_id()?),
            name => check_name(name).map(|()| name.to_owned())?,
        };
        self.containers.make_room(&name)?;
        self.containers.default_network()?;
        let container = plan(&mut self.containers.state(), (name, token.clone()), request, &image)?;
        let made = self.check_and_make(&container, &allowed);
        let id = made.inspect_err(|_| self.containers.state().containers.retain(|own| own.token != token))?;
        let has_udp = container.ports.iter().any(|port| port.published.is_some() && port.protocol != "tcp");
        Ok(Reply::Json(201, json!({"Id": id, "Warnings": Vec::from_iter(has_udp.then_some(NO_UDP))})))
    }

    fn check_and_make(&self, container: &Container, allowed: &Value) -> Result<String> {
        let mut details = vec![container.name.clone(), container.request["Image"].as_str().unwrap_or_default().into()];
        let mut binds = Vec::new();
        for mount in &container.mounts {
            if let MountKind::Bind { source, creates } = &mount.kind {
                binds.push(self.containers.bind_source(source, mount.is_writable, *creates)?);
                details.push(format!("--bind={}", source.display()));
            }
        }
        let words = details.iter().chain(&container.entrypoint).chain(&container.command);
        self.permit_for(self.action(&Vec::from_iter(words.map(String::as_str))))?;
        for mount in &container.mounts {
            if let MountKind::Volume { name, .. } = &mount.kind {
                self.volume_or_new(name, &json!({}))?;
            }
        }
        self.containers.make(container, allowed, &binds)
    }

    pub fn start_container(&self) -> Result<Reply> {
        let container = self.container()?;
        self.containers.start(&container, self.repeated(&container.id, &[])?).map(Reply::Empty)
    }

    pub fn restart_container(&self) -> Result<Reply> {
        let container = self.container()?;
        self.containers.start(&container, self.with_grace(&container)?).map(Reply::Empty)
    }

    pub fn stop_container(&self) -> Result<Reply> {
        Ok(Reply::Empty(self.with_grace(&self.container()?)?.send()?.status))
    }

    /// Unless it is given a time, podman kills at once.
    fn with_grace(&self, container: &Container) -> Result<EngineRequest<'_>> {
        let usual = container.request["StopTimeout"].as_i64().unwrap_or(STOP_SECONDS).to_string();
        Ok(self.repeated(&container.id, &["signal"])?.with("t", self.parameters("t").next().unwrap_or(&usual)))
    }

    /// Podman 4 says 0 of each container that it has removed. Its events have the true status.
    pub fn wait_for_container(&self) -> Result<Reply> {
        let (id, engine) = (self.container()?.id, self.containers.engine()?);
        let (since, reply) =
            (humantime::format_rfc3339(SystemTime::now()).to_string(), self.repeated(&id, &["condition"])?.send()?);
        if engine.name != EngineName::Podman || self.parameter("condition") != "removed" {
            return Ok(Reply::Stream(reply));
        }
        self.begin_messages()?;
        let relayed = self.each_message(reply, |mut answer| {
            let filters = json!({"container": [id], "event": ["died"]}).to_string();
            let ends = engine.get("/events").with("since", &since).with("stream", "false");
            let last = ends.with("filters", &filters).send()?.messages().last().unwrap_or_default();
            if let Some(Ok(status)) = last["Actor"]["Attributes"]["exitCode"].as_str().map(str::parse::<i64>) {
                answer["StatusCode"] = status.into();
            }
            Ok(self.write_line(&answer)?)
        });
        Ok(relayed.map_or(Reply::Done, |()| Reply::Done))
    }

    pub fn rename_container(&self) -> Result<Reply> {
        let (container, name) = (self.container()?, self.parameter("name").trim_start_matches('/'));
        check_name(name).and_then(|()| self.containers.make_room(name))?;
        let mut state = self.containers.state();
        check_free(&state, name)?;
        state.with_token(&container.token).into_iter().for_each(|own| own.name = name.into());
        self.containers.gate.name_containers(state.names());
        Ok(Reply::Empty(204))
    }

    pub fn remove_container(&self) -> Result<Reply> {
        self.containers.remove(&self.container()?, self.is_set("force"), self.is_set("v")).map(|()| Reply::Empty(204))
    }

    pub fn prune_containers(&self) -> Result<Reply> {
        let filters = self.filters(&[])?;
        let is_due =
            |container: &&Container| container.namespaces().is_none() && filters.admit(&container.labels, |_, _| true);
        let due = Vec::from_iter(self.containers.state().visible().filter(is_due).cloned());
        let removed = due.iter().filter(|container| self.containers.remove(container, false, false).is_ok());
        Ok(Reply::ok(
            json!({"ContainersDeleted": Vec::from_iter(removed.map(|container| &container.id)), "SpaceReclaimed": 0}),
        ))
    }
}

fn check_free(state: &State, name: &str) -> Result<()> {
    match state.containers.iter().find(|other| !name.is_empty() && other.name == name) {
        Some(other) => Err(Error::Conflict(format!(
            "Conflict. The container name \"/{name}\" is already in use by container \"{}\". Remove or rename that one.",
            other.id
        ))),
        None => Ok(()),
    }
}

/// Enters it in `state`, which takes its name, its address and its ports.
pub fn plan(
    state: &mut State,
    (name, token): (String, String),
    mut request: Value,
    image: &Value,
) -> Result<Container> {
    check_free(state, &name)?;
    let config = &image["Config"];
    let (link, networks) = networks_of(&request, state)?;
    let (entrypoint, command) = match (texts(&request["Entrypoint"]), texts(&request["Cmd"])) {
        (entrypoint, command) if entrypoint == [""] => (Vec::new(), command),
        (entrypoint, command) if !entrypoint.is_empty() => (entrypoint, command),
        (_, command) => {
            (texts(&config["Entrypoint"]), if command.is_empty() { texts(&config["Cmd"]) } else { command })
        }
    };
    if entrypoint.is_empty() && command.is_empty() && !name.is_empty() {
        return Err(Error::Invalid("No command specified. Give one, since the image has none.".into()));
    }
    let address = state.free_address()?;
    let endpoints = entries(&request["NetworkingConfig"]["EndpointsConfig"]).map(|(_, endpoint)| endpoint);
    let mut extra = texts(&request["HostConfig"]["ExtraHosts"]);
    for link in endpoints.chain([&request["HostConfig"]]).flat_map(|holder| texts(&holder["Links"])) {
        let (other, alias) = link.split_once(':').unwrap_or((&link, &link));
        extra.push(format!("{}:{}", alias.rsplit('/').next().unwrap_or(alias), state.container(other)?.address));
    }
    if !extra.is_empty() {
        request["HostConfig"]["ExtraHosts"] = extra.into();
    }
    let labels =
        entries(&config["Labels"]).chain(entries(&request["Labels"])).filter(|(name, _)| *name != SESSION_LABEL);
    let container = Container {
        id: String::new(),
        image_id: image["Id"].as_str().unwrap_or_default().into(),
        labels: labels.map(|(name, value)| (name.clone(), value.clone())).collect(),
        ports: ports::of(&request, config, state)?,
        mounts: mounts::of(&request, config, state)?,
        health_check: request.get("Healthcheck").unwrap_or(&config["Healthcheck"]).clone(),
        arrival: None,
        arrivals: 0,
        watched: Vec::new(),
        name,
        token,
        address,
        request,
        entrypoint,
        command,
        link,
        networks,
    };
    state.containers.push(container.clone());
    Ok(container)
}

fn networks_of(request: &Value, state: &State) -> Result<(Link, BTreeMap<String, Vec<String>>)> {
    let mode = network_mode(request);
    if let Some(other) = mode.strip_prefix("container:") {
        return Ok((Link::Shared(state.container(other)?.id.clone()), BTreeMap::new()));
    }
    if mode == "none" || request["NetworkDisabled"] == true {
        return Ok((Link::None, BTreeMap::new()));
    }
    let mut networks = BTreeMap::new();
    for (name, endpoint) in entries(&request["NetworkingConfig"]["EndpointsConfig"]) {
        networks.insert(state.network(name)?.name.clone(), texts(&endpoint["Aliases"]));
    }
    if networks.is_empty() || !["default", DEFAULT_NETWORK].contains(&mode) {
        networks.entry(state.network(mode)?.name.clone()).or_default();
    }
    Ok((Link::Bridge, networks))
}

impl Containers {
    /// Returns its id.
    pub(crate) fn make(
        self: &std::sync::Arc<Self>,
        container: &Container,
        allowed: &Value,
        binds: &[BindSource],
    ) -> Result<String> {
        self.network()?;
        let engine = self.engine()?;
        let name = format!("stockade-{}-{}-{:.6}", self.settings.session, container.name, random_id()?);
        let settings = self.settings_of(engine, container, allowed, binds)?;
        let container = Container { id: engine.create_container(&name, &settings)?, ..container.clone() };
        self.write_hosts(&container)?;
        let mut state = self.state();
        state.with_token(&container.token).into_iter().for_each(|own| own.id.clone_from(&container.id));
        self.gate.name_containers(state.names());
        Ok(container.id)
    }

    pub(crate) fn remove(&self, container: &Container, kills: bool, with_volumes: bool) -> Result<()> {
        let (engine, id) = (self.engine()?, &container.id);
        if kills && container.namespaces().is_some() {
            // Podman would wait for it to stop.
            let _ = engine.post(&format!("/containers/{id}/kill")).send();
        }
        engine.delete(&format!("/containers/{id}")).with("force", &kills.to_string()).send().unless_missing()?;
        self.forget(container, with_volumes);
        Ok(())
    }

    fn forget(&self, container: &Container, with_volumes: bool) {
        self.state().forget(&container.token);
        for mount in container.mounts.iter().filter(|_| with_volumes) {
            if let (MountKind::Volume { name, .. }, Some(engine)) = (&mount.kind, self.engine.get())
                && mounts::is_anonymous(name)
            {
                // Another container may have it too. It goes at the end anyway.
                let _ = engine.delete(&engine.volume_path(name)).send();
            }
        }
    }

    /// What the engine says of each container, by its id. Those that it has removed by itself are forgotten.
    pub(crate) fn refresh(&self) -> Result<HashMap<String, Value>> {
        let known = Vec::from_iter(self.state().visible().cloned());
        if known.is_empty() {
            return self.engine().map(|_| HashMap::new());
        }
        let listed = self
            .engine()?
            .get("/containers/json")
            .with("all", "1")
            .with_label(SESSION_LABEL, &self.settings.session)
            .read()?;
        let entries = listed.as_array().into_iter().flatten();
        let by_id =
            HashMap::from_iter(entries.filter_map(|entry| Some((entry["Id"].as_str()?.to_owned(), entry.clone()))));
        known.iter().filter(|container| !by_id.contains_key(&container.id)).for_each(|gone| self.forget(gone, true));
        Ok(by_id)
    }

    fn make_room(&self, name: &str) -> Result<()> {
        let state = self.state();
        let is_tight = state.containers.len() >= MAX_CONTAINERS / 2 || check_free(&state, name).is_err();
        drop(state);
        if is_tight { self.refresh().map(drop) } else { Ok(()) }
    }
}
