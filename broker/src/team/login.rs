//! A person's login, which a browser confirms and this machine then keeps outside every session.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use ledger::wire::{CallerInfo, LoginOffer};
use profiles::ServerSettings;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::request::ApiRequest;
use super::{Team, TeamError, read_state, write_state};

const FILE: &str = "login.json";
const ROUTE: &str = "/api/v1/login";
const POLL: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub(super) struct StoredLogin {
    version: u32,
    url: String,
    ca: Option<PathBuf>,
    pub token: String,
    pub name: String,
}

impl Team {
    /// The server that this user last logged in to.
    pub fn last_login(state: &Path) -> Result<Option<ServerSettings>, TeamError> {
        let files = std::fs::read_dir(state.join("servers"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|folder| folder.path().join(FILE));
        let latest = files.filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path))).max();
        let Some(StoredLogin { url, ca, .. }) = latest.map(|(_, path)| read_state(&path)).transpose()?.flatten() else {
            return Ok(None);
        };
        Ok(Some(ServerSettings { url: url.parse().map_err(TeamError::InvalidUrl)?, project: None, ca, key: None }))
    }

    /// It is read for each call, so that a new login reaches running sessions.
    pub(super) fn stored_login(&self) -> Result<Option<StoredLogin>, TeamError> {
        read_state(&self.folder().join(FILE))
    }

    pub fn offer_login(self: &Arc<Self>) -> Result<LoginOffer, TeamError> {
        self.block_on(async |team| team.send_as(None, &ApiRequest::post(ROUTE, &json!({}))).await)
    }

    /// Returns once a person has typed the offer's code.
    pub fn await_login(
        self: &Arc<Self>,
        LoginOffer { token, seconds, .. }: LoginOffer,
    ) -> Result<CallerInfo, TeamError> {
        self.block_on(async move |team| {
            let started = Instant::now();
            while started.elapsed().as_secs() < seconds {
                tokio::time::sleep(POLL).await;
                match team.send_as(Some(&token), &ApiRequest::get(ROUTE)).await {
                    Err(
                        TeamError::Refused { status: StatusCode::UNAUTHORIZED, .. } | TeamError::Unreachable { .. },
                    ) => {}
                    Err(error) => return Err(error),
                    Ok(caller @ CallerInfo { .. }) => {
                        let name = caller.name.clone();
                        let login = StoredLogin {
                            version: 1,
                            url: team.url().into(),
                            ca: team.settings.ca.clone(),
                            token,
                            name,
                        };
                        return write_state(&team.folder().join(FILE), json!(login).to_string().as_bytes())
                            .map(|()| caller);
                    }
                }
            }
            Err(TeamError::LoginTimeout)
        })
    }

    pub fn caller(self: &Arc<Self>) -> Result<CallerInfo, TeamError> {
        self.block_on(async |team| team.send(&ApiRequest::get(ROUTE)).await)
    }

    /// This machine forgets the login even if the server cannot be told. Returns whether there was one.
    pub fn log_out(self: &Arc<Self>) -> Result<bool, TeamError> {
        let Some(StoredLogin { token, .. }) = self.stored_login()? else { return Ok(false) };
        let path = self.folder().join(FILE);
        std::fs::remove_file(&path).map_err(|cause| TeamError::Remove { path, cause })?;
        match self.block_on(async move |team| {
            team.send_as::<Value>(Some(&token), &ApiRequest::new(Method::DELETE, ROUTE, "")).await
        }) {
            Ok(_) | Err(TeamError::Refused { status: StatusCode::UNAUTHORIZED, .. }) => Ok(true),
            Err(error) => Err(error),
        }
    }
}
