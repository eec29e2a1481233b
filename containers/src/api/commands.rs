//! `docker exec`.

use policy::docker::EXEC;
use serde_json::json;

use super::exchange::{Exchange, Reply};
use super::system::chosen;
use crate::error::{Error, Result};
use crate::settings::variables_with_values;
use crate::state::{MAX_ENTRIES, texts};

impl Exchange<'_> {
    /// The one that its path names: its id, its container's, and its words.
    pub fn command(&self) -> Result<(String, String, Vec<String>)> {
        let found = self.containers.state().commands.iter().find(|(id, ..)| id == self.name).cloned();
        found.ok_or_else(|| Error::Missing("exec instance", self.name.into()))
    }

    pub fn create_command(&self) -> Result<Reply> {
        let (container, (request, mut settings)) = (self.container()?, self.body(EXEC)?);
        let words = texts(&request["Cmd"]);
        if words.is_empty() {
            return Err(Error::Invalid("No exec command specified".into()));
        }
        self.permit_for(self.action(&Vec::from_iter(words.iter().map(String::as_str))))?;
        let shim = self.containers.settings.own_binary.words.iter().cloned();
        let shim = shim.chain(["contained", "enter", "--further", &container.token, "--"].map(String::from));
        // The shim is needed only as a watch.
        settings["Cmd"] = shim.filter(|_| !container.watched.is_empty()).chain(words.clone()).collect();
        settings["Env"] = variables_with_values(&request["Env"]).into();
        let made = self.repeated(&container.id, &[])?.json(&settings).read()?;
        let commands = &mut self.containers.state().commands;
        commands.drain(..commands.len().saturating_sub(MAX_ENTRIES));
        commands.push((made["Id"].as_str().unwrap_or_default().into(), container.id, words));
        Ok(Reply::Json(201, json!({"Id": made["Id"]})))
    }

    pub fn start_command(&self) -> Result<Reply> {
        let settings = chosen(&self.body(EXEC)?.1, &["Detach", "Tty", "ConsoleSize"], &json!({}));
        let (id, container, _) = self.command()?;
        if self.containers.state().container(&container)?.namespaces().is_none() {
            return Err(Error::Conflict(format!("Container {container} is not running")));
        }
        Ok(Reply::Stream(self.repeated(&id, &[])?.json(&settings).send()?))
    }

    pub fn inspect_command(&self) -> Result<Reply> {
        let (id, _, words) = self.command()?;
        let found = self.repeated(&id, &[])?.read()?;
        let own = json!({"ProcessConfig": {"entrypoint": words.first(), "arguments": words.get(1..), "tty": found["ProcessConfig"]["tty"]}});
        Ok(Reply::ok(chosen(
            &found,
            &["ID", "ContainerID", "Running", "ExitCode", "OpenStdin", "OpenStdout", "OpenStderr"],
            &own,
        )))
    }
}
