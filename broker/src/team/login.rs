//! A person's login, which a browser confirms and this machine then keeps outside every session.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use ledger::wire::{Caller, LoginOffer};
use profiles::Server;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::Call;
use super::{Failure, Team, keep, kept};

const FILE: &str = "login.json";
const ROUTE: &str = "/api/v1/login";
const POLL: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
struct Login {
    version: u32,
    url: String,
    ca: Option<PathBuf>,
    token: String,
    name: String,
}

impl Team {
    /// The server that this user last logged in to.
    pub fn last_login(state: &Path) -> Result<Option<Server>, Failure> {
        let files = std::fs::read_dir(state.join("servers"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|folder| folder.path().join(FILE));
        let latest = files.filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path))).max();
        let Some(Login { url, ca, .. }) = latest.map(|(_, path)| kept(&path)).transpose()?.flatten() else {
            return Ok(None);
        };
        Ok(Some(Server { url: url.parse().map_err(Failure::Local)?, project: None, ca, key: None }))
    }

    /// It is read for each call, so that a new login reaches running sessions.
    pub(super) fn login_token(&self) -> Result<Option<String>, Failure> {
        Ok(kept::<Login>(&self.folder().join(FILE))?.map(|login| login.token))
    }

    /// As whom this machine speaks now.
    pub(super) fn speaker(&self) -> Result<String, Failure> {
        Ok(kept::<Login>(&self.folder().join(FILE))?.map_or("a workload".into(), |login| login.name))
    }

    pub fn offer_login(self: &Arc<Self>) -> Result<LoginOffer, Failure> {
        self.wait_for(async |team| team.send_as(None, &Call::post(ROUTE, &json!({}))).await)
    }

    /// Returns once a person has typed the offer's code.
    pub fn await_login(self: &Arc<Self>, LoginOffer { token, seconds, .. }: LoginOffer) -> Result<Caller, Failure> {
        self.wait_for(async move |team| {
            let started = Instant::now();
            while started.elapsed().as_secs() < seconds {
                tokio::time::sleep(POLL).await;
                match team.send_as(Some(&token), &Call::get(ROUTE)).await {
                    Err(Failure::Answered { status: StatusCode::UNAUTHORIZED, .. } | Failure::Unreachable { .. }) => {}
                    Err(failure) => return Err(failure),
                    Ok(caller @ Caller { .. }) => {
                        let name = caller.name.clone();
                        let login =
                            Login { version: 1, url: team.url().into(), ca: team.settings.ca.clone(), token, name };
                        return keep(&team.folder().join(FILE), json!(login).to_string().as_bytes()).map(|()| caller);
                    }
                }
            }
            Err(Failure::Local("the code was not typed in time\nRun this again.".into()))
        })
    }

    pub fn caller(self: &Arc<Self>) -> Result<Caller, Failure> {
        self.wait_for(async |team| team.send(&Call::get(ROUTE)).await)
    }

    /// This machine forgets the login even if the server cannot be told. Returns whether there was one.
    pub fn log_out(self: &Arc<Self>) -> Result<bool, Failure> {
        let (Some(token), path) = (self.login_token()?, self.folder().join(FILE)) else { return Ok(false) };
        std::fs::remove_file(&path)
            .map_err(|cause| Failure::Local(format!("cannot remove {}: {cause}", path.display())))?;
        match self.wait_for(async move |team| {
            team.send_as::<Value>(Some(&token), &Call::new(Method::DELETE, ROUTE, "")).await
        }) {
            Ok(_) | Err(Failure::Answered { status: StatusCode::UNAUTHORIZED, .. }) => Ok(true),
            Err(failure) => Err(failure),
        }
    }
}
