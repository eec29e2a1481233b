//! The session's volumes. The engine has each under the workspace's prefix, and a named one lasts for later sessions.

use policy::docker::VOLUME;
use profiles::ResourceKind;
use serde_json::{Value, json};

use super::exchange::{Exchange, Reply};
use super::filters::{is_true, name_matches};
use crate::engine::SESSION_LABEL;
use crate::error::{Error, Result, UnlessMissing};
use crate::mounts::is_anonymous;
use crate::random_id;
use crate::state::{check_name, check_room};

/// It holds the client's labels, as JSON. Under their own names, the user's Compose would take the volume for its own.
const LABELS: &str = "dev.stockade.labels";

impl Exchange<'_> {
    /// As the session sees it. `None` if it is not the session's.
    fn described(&self, volume: &Value) -> Option<Value> {
        let name = volume["Name"].as_str()?.strip_prefix(&self.containers.engine.get()?.volume_prefix)?;
        let labels =
            volume["Labels"][LABELS].as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(json!({}));
        Some(json!({
            "Name": name, "Driver": "local", "Mountpoint": "", "CreatedAt": volume["CreatedAt"], "Labels": labels, "Scope": "local", "Options": {},
        }))
    }

    fn volume(&self, name: &str) -> Result<Value> {
        let (engine, missing) = (self.containers.engine()?, || Error::Missing("volume", name.into()));
        check_name(name).map_err(|_| missing())?;
        let found = engine.get(&engine.volume_path(name)).read().unless_missing()?;
        found.and_then(|volume| self.described(&volume)).ok_or_else(missing)
    }

    pub fn volume_or_new(&self, name: &str, labels: &Value) -> Result<Value> {
        if let Some(volume) = self.volume(name).unless_missing()? {
            return Ok(volume);
        }
        let (engine, mut own) = (self.containers.engine()?, json!({LABELS: labels.to_string()}));
        if is_anonymous(name) {
            own[SESSION_LABEL] = self.containers.settings.session.as_str().into();
        } else {
            let volumes = &mut self.containers.state().own_volumes;
            check_room(volumes.len(), "new volumes").map(|()| volumes.insert(name.into()))?;
        }
        let made = engine
            .post("/volumes/create")
            .json(&json!({"Name": format!("{}{name}", engine.volume_prefix), "Labels": own}))
            .read();
        // Two containers may be made at once.
        made.ok().and_then(|volume| self.described(&volume)).map_or_else(|| self.volume(name), Ok)
    }

    fn volumes(&self, known_filters: &[&str]) -> Result<Vec<Value>> {
        let filters = self.filters(known_filters)?;
        self.containers.refresh()?;
        let listed = self.containers.engine()?.get("/volumes").read()?;
        let all = listed["Volumes"].as_array().into_iter().flatten().filter_map(|volume| self.described(volume));
        let is_wanted = |volume: &Value| {
            let own = volume["Name"].as_str().unwrap_or_default();
            filters.admit(&volume["Labels"], |name, value| match name {
                "name" => name_matches(value, own),
                "dangling" => is_true(value) != self.is_in_use(own),
                _ => true,
            })
        };
        Ok(all.filter(is_wanted).collect())
    }

    fn is_in_use(&self, volume: &str) -> bool {
        self.containers.state().containers.iter().any(|container| container.has_volume(volume))
    }

    pub fn list_volumes(&self) -> Result<Reply> {
        Ok(Reply::ok(json!({"Volumes": self.volumes(&["name", "dangling", "driver"])?, "Warnings": []})))
    }

    pub fn inspect_volume(&self) -> Result<Reply> {
        self.volume(self.name).map(Reply::ok)
    }

    pub fn create_volume(&self) -> Result<Reply> {
        let (request, _) = self.body(VOLUME)?;
        if request["Driver"].as_str().is_some_and(|driver| driver != "local") {
            return Err(Error::refused(
                "A volume cannot have a driver, since a driver could reach beyond the session. Leave it out.",
            ));
        }
        let name =
            request["Name"].as_str().map_or_else(random_id, |name| check_name(name).map(|()| name.to_owned()))?;
        self.permit_for(self.action(&[&name]))?;
        Ok(Reply::Json(201, self.volume_or_new(&name, request.get("Labels").unwrap_or(&json!({})))?))
    }

    pub fn remove_volume(&self, name: &str) -> Result<()> {
        self.volume(name)?;
        let mut call = self.action(&Vec::from_iter(self.name.is_empty().then_some(name)));
        call.action.own = is_anonymous(name) || self.containers.state().own_volumes.contains(name);
        (call.action.kind, call.action.reversible) = (ResourceKind::Data, false);
        call.action.tier = if call.action.own { 1 } else { 3 };
        call.remedy = format!(
            "An earlier session made this volume. Use another name, or ask the user to run `docker volume rm {}{name}` outside. \
             To be asked each time, put \"delete-data\" in `ask` under [review].",
            self.containers.engine()?.volume_prefix
        );
        self.permit_for(call)?;
        let engine = self.containers.engine()?;
        engine.delete(&engine.volume_path(name)).send()?;
        self.containers.state().own_volumes.remove(name);
        Ok(())
    }

    /// What the rules refuse stays.
    pub fn prune_volumes(&self) -> Result<Reply> {
        let takes_named = self.filters(&["all"])?.is_on("all");
        let all = self.volumes(&["all"])?;
        let names = all.iter().filter_map(|volume| volume["Name"].as_str());
        let due = names.filter(|name| (takes_named || is_anonymous(name)) && !self.is_in_use(name));
        let removed = Vec::from_iter(due.filter(|name| self.remove_volume(name).is_ok()));
        Ok(Reply::ok(json!({"VolumesDeleted": removed, "SpaceReclaimed": 0})))
    }
}
