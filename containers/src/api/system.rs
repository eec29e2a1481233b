//! What a client learns of the engine itself, and of what happens to the session's containers.

use serde_json::{Value, json};

use super::exchange::{Exchange, Reply};
use crate::engine::{API_VERSION, SESSION_LABEL};
use crate::error::Result;
use crate::state::entries;

#[rustfmt::skip]
const INFO: &[&str] = &[
    "Architecture", "CgroupVersion", "CpuCfsPeriod", "CpuCfsQuota", "Driver", "IndexServerAddress", "KernelVersion", "MemTotal",
    "MemoryLimit", "NCPU", "OSType", "OperatingSystem", "PidsLimit", "ServerVersion", "SwapLimit", "SystemTime",
];
const VERSION: &[&str] = &["Version", "Os", "Arch", "KernelVersion", "GoVersion", "GitCommit", "BuildTime"];

pub fn ping() -> Reply {
    Reply::Text(
        vec![("api-version", API_VERSION), ("builder-version", "1"), ("ostype", "linux"), ("swarm", "inactive")],
        "OK",
    )
}

/// These keys of the engine's, and then Stockade's `own`.
pub fn chosen(all: &Value, keys: &[&str], own: &Value) -> Value {
    let kept = entries(all).filter(|(key, _)| keys.contains(&key.as_str()));
    kept.chain(entries(own)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl Exchange<'_> {
    pub fn version(&self) -> Result<Reply> {
        let own = json!({"ApiVersion": API_VERSION, "MinAPIVersion": "1.24", "Platform": {"Name": "through Stockade"}});
        Ok(Reply::ok(chosen(&self.containers.engine()?.get("/version").read()?, VERSION, &own)))
    }

    pub fn info(&self) -> Result<Reply> {
        let all = self.containers.engine()?.get("/info").read()?;
        let state = self.containers.state();
        let running = state.visible().filter(|container| container.namespaces().is_some()).count();
        let own = json!({
            "Name": "stockade", "Containers": state.visible().count(), "ContainersRunning": running, "Labels": [], "Runtimes": {},
            "Swarm": {"LocalNodeState": "inactive"}, "SecurityOptions": [],
        });
        Ok(Reply::ok(chosen(&all, INFO, &own)))
    }

    pub fn events(&self) -> Result<Reply> {
        let filters = self.filters(&["type", "event", "container", "image"])?;
        let request =
            self.repeated("", &["since", "until"])?.with_label(SESSION_LABEL, &self.containers.settings.session);
        let events = request.send()?;
        self.begin_messages()?;
        let relayed = self.each_message(events, |mut event| {
            let Some(container) = self.containers.state().now_or_once(&event["Actor"]["ID"]) else { return Ok(()) };
            let (image, action) = (&container.request["Image"], event["Action"].as_str().unwrap_or_default());
            // The rest of it is a command, as the shim has it.
            let action =
                action.split(": ").next().filter(|start| start.starts_with("exec_")).unwrap_or(action).to_owned();
            let is_wanted = filters.admit(&container.labels, |name, value| match name {
                "type" => value == "container",
                "event" => action.split(':').next() == Some(value),
                "image" => image == value,
                _ => container.name == value || container.id.starts_with(value),
            });
            let mut attributes =
                chosen(&event["Actor"]["Attributes"], &["exitCode", "signal", "execID"], &container.labels);
            (attributes["name"], attributes["image"]) = (container.name.into(), image.clone());
            (event["Actor"]["Attributes"], event["from"]) = (attributes, image.clone());
            (event["Action"], event["status"]) = (action.clone().into(), action.into());
            Ok(if is_wanted { self.write_line(&event) } else { Ok(()) }?)
        });
        Ok(relayed.map_or(Reply::Done, |()| Reply::Done))
    }
}
