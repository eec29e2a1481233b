//! A pull is a read of a registry, and a push is a write. The engine makes each, with a login that the session never has.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine as _};
use broker::Request;
use ipc::NetworkCall;
use policy::docker::ImageReference;
use policy::{Finding, Http, RequestPath};
use profiles::HostName;
use serde_json::{Value, json};

use super::exchange::{Exchange, Reply};
use super::images::{bare, parse};
use crate::engine::EngineReply;
use crate::error::{Error, Result, UnlessMissing};

const HELPER_TIMEOUT: Duration = Duration::from_secs(30);

impl Exchange<'_> {
    pub fn pull(&self) -> Result<Reply> {
        if self.parameter("fromImage").is_empty() {
            return Err(Error::refused("An archive cannot be imported. Make the image with `docker build`."));
        }
        let reference = parse(self.parameter("fromImage"), self.parameter("tag"))?;
        if self.image(&reference.familiar()).unless_missing()?.is_some() {
            self.permit_for(self.action(&[&reference.familiar()]))?;
            let status = format!(
                "{} is there already. Stockade does not pull it again, since that could move the user's tag",
                reference.familiar()
            );
            return Ok(Reply::ok(json!({"status": status})));
        }
        self.relay_progress(self.begin_pull(&reference)?)
    }

    fn relay_progress(&self, progress: EngineReply) -> Result<Reply> {
        self.begin_messages()?;
        self.conclude(self.each_message(progress, |message| Ok(self.write_line(&message)?)))
    }

    pub fn begin_pull(&self, reference: &ImageReference) -> Result<EngineReply> {
        let login = self.permit_registry("GET", reference)?;
        let request = self.containers.engine()?.post("/images/create").with("fromImage", &reference.repository());
        request.with("tag", &reference.version).header("X-Registry-Auth", &login).send()
    }

    /// The engine pushes only by a tag of its own, so for that long it has one.
    pub fn push(&self) -> Result<Reply> {
        let (reference, engine) = (parse(self.name, self.parameter("tag"))?, self.containers.engine()?);
        let (image, repository) = (self.image(&reference.familiar())?, reference.repository());
        let users = engine.get(&format!("/images/{reference}/json")).read().unless_missing()?;
        if users.as_ref().is_some_and(|users| users["Id"] != image["Id"]) {
            return Err(Error::refused("The user has another image with that tag. Push this one under a new tag."));
        }
        let login = self.permit_registry("PUT", &reference)?;
        if users.is_none() {
            let id = bare(&image["Id"]);
            let tag = |name: &str, version: &str| {
                engine.post(&format!("/images/{id}/tag")).with("repo", name).with("tag", version).send()
            };
            tag(&repository, &reference.version)?;
            // An image that loses its last tag is removed.
            let keeper = format!("localhost/stockade-{}", self.containers.settings.session);
            if image["RepoTags"].as_array().is_none_or(Vec::is_empty)
                || image["Config"]["Labels"].get(crate::engine::SESSION_LABEL).is_some()
            {
                tag(&keeper, id)?;
            }
        }
        let pushed = engine
            .post(&format!("/images/{repository}/push"))
            .with("tag", &reference.version)
            .header("X-Registry-Auth", &login)
            .send();
        let reply = pushed.and_then(|progress| self.relay_progress(progress));
        if users.is_none() {
            let _ = engine.delete(&format!("/images/{reference}")).with("noprune", "1").send();
        }
        reply
    }

    /// Returns the login, as the engine takes it.
    fn permit_registry(&self, method: &str, reference: &ImageReference) -> Result<String> {
        let faulty = || Error::Invalid(format!("invalid reference format: {reference}"));
        let (host, port) = HostName::with_port(&reference.domain).map_err(|_| faulty())?;
        let port = port.unwrap_or(443);
        let path = RequestPath::parse(&format!("/v2/{}/manifests/{}", reference.path, reference.version))
            .map_err(|_| faulty())?;
        let hosts = self.containers.gate.hosts();
        let entry = hosts.find(&host, port);
        // The engine dials, so this is the one look at the address.
        let is_by_name = !host.is_loopback() && host.ip().is_none();
        let admits_private = entry.is_some_and(|(_, entry)| entry.private || entry.address.is_some());
        // A name that is not listed must not even be looked up, since that could carry data out.
        let unpublic = || broker::unpublic_address_of(&host, admits_private).map(Finding::PrivateAddress);
        let finding = (is_by_name && entry.is_some()).then(unpublic).flatten();
        let http = Http {
            method: method.into(),
            path,
            query: None,
            content_type: None,
            upgrades: false,
            body: None,
            reads_state: false,
        };
        let call =
            NetworkCall { host: host.clone(), port, tls: true, http: Some(http), finding, operations: Vec::new() };
        let effect =
            format!("the engine {} {}", if method == "GET" { "pulls" } else { "pushes" }, reference.familiar());
        let permit = self.authorize(Request::Network(call), effect)?;

        let brokered = self.containers.gate.login_for(&permit).map_err(Error::failed)?;
        permit.let_through();
        let is_named = self.containers.gate.hosts().find(&host, port).is_some_and(|(pattern, _)| !pattern.is_any());
        let login = brokered.or_else(|| self.users_login(&reference.login_key()).filter(|_| is_named));
        let login = login.map_or(
            json!({}),
            |(user, password)| json!({"username": user, "password": password, "serveraddress": reference.login_key()}),
        );
        Ok(BASE64_URL_SAFE.encode(login.to_string()))
    }

    /// What `docker login` has stored.
    fn users_login(&self, key: &str) -> Option<(String, String)> {
        let config: Value = serde_json::from_slice(
            &std::fs::read(self.containers.settings.docker_folder.as_ref()?.join("config.json")).ok()?,
        )
        .ok()?;
        if let Some(stored) = config["auths"][key]["auth"].as_str().filter(|stored| !stored.is_empty()) {
            let decoded = String::from_utf8(BASE64_STANDARD.decode(stored).ok()?).ok()?;
            return decoded.split_once(':').map(|(user, password)| (user.into(), password.into()));
        }
        let helper = config["credHelpers"][key].as_str().or(config["credsStore"].as_str())?;
        let mut command = self.containers.session.host_command(&format!("docker-credential-{helper}"))?;
        command.arg("get");
        let answer: Value =
            serde_json::from_slice(&broker::run_host_program(command, key.as_bytes(), HELPER_TIMEOUT).ok()?).ok()?;
        Some((answer["Username"].as_str()?.into(), answer["Secret"].as_str()?.into()))
    }
}
