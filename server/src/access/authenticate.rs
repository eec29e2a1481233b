//! Turns a bearer token or a browser's cookie into a `Caller`, or refuses it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::logins::{self, LoginKind};
use super::{Caller, IssuerCache};
use crate::db::{DatabasePool, values};
use crate::error::{Result, Unauthenticated};
use crate::site::Site;

pub struct Authenticator<'a> {
    pub site: Arc<Site>,
    pub db: &'a Arc<DatabasePool>,
    pub issuers: &'a IssuerCache,
}

impl Authenticator<'_> {
    pub async fn by_token(&self, token: &str) -> Result<Caller> {
        match token.starts_with(logins::PREFIX) {
            true => self.by_login(LoginKind::Terminal, token).await,
            false => self.by_identity_token(token).await,
        }
    }

    /// For the routes of one running session. It must hear a stop and new rules, and send its log, even after its login
    /// has ended.
    pub async fn by_token_of_session(&self, token: &str, session: String) -> Result<Caller> {
        let refusal = match self.by_token(token).await {
            Ok(caller) => return Ok(caller),
            Err(refusal) => refusal,
        };
        let query = "SELECT owner, sender, project FROM sessions WHERE id = $1 AND listener = $2 AND status < 0";
        let listener = ledger::digest(token.as_bytes());
        let row = self.db.read(move |db| db.row(query, values![session, listener])).await?.ok_or(refusal)?;
        let (id, name) = (row.text("owner")?.into(), row.text("sender")?.into());
        let projects = BTreeMap::from([(row.text("project")?.into(), Vec::new())]);
        Ok(Caller { id, name, person: None, projects, secret: token.to_owned() })
    }

    pub async fn by_cookie(&self, secret: &str) -> Result<Caller> {
        self.by_login(LoginKind::Browser, secret).await
    }

    async fn by_login(&self, kind: LoginKind, secret: &str) -> Result<Caller> {
        let Site { config, url, .. } = self.site.as_ref();
        let wanted = secret.to_owned();
        let found = self.db.read(move |db| logins::find(db, kind, &wanted)).await?;
        let mut person = found.ok_or_else(|| Unauthenticated::LoginEnded { url: url.clone() })?;
        person.is_administrator |= person.is_in_any(&config.administrators);
        let own = config.projects.iter().filter(|(_, project)| person.is_administrator || project.has_member(&person));
        let projects = own.map(|(name, _)| (name.clone(), Vec::new())).collect();
        Ok(Caller {
            id: person.id.clone(),
            name: person.name.clone(),
            person: Some(person),
            projects,
            secret: secret.to_owned(),
        })
    }

    async fn by_identity_token(&self, token: &str) -> Result<Caller> {
        let Site { config, url, .. } = self.site.as_ref();
        // Unverified, it only chooses among the issuers that the configuration names.
        let claims: Value =
            jsonwebtoken::dangerous::insecure_decode(token).map(|token| token.claims).unwrap_or_default();
        let [issuer, subject] = ["iss", "sub"].map(|name| claims[name].as_str().unwrap_or_default());
        let mut projects: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (name, project) in &config.projects {
            for (workload, settings) in &project.workloads {
                if settings.issuer.as_str() == issuer.trim_end_matches('/') && settings.matches(&claims) {
                    self.issuers.verify(&settings.issuer, settings.given_keys.as_deref(), token, url).await?;
                    projects.entry(name.clone()).or_default().push(workload.clone());
                }
            }
        }
        let unknown = || Unauthenticated::UnknownWorkload { issuer: issuer.into(), subject: subject.into() };
        let workload = projects.values().flatten().next().ok_or_else(unknown)?;
        let id = json!(["workload", issuer, subject]).to_string();
        let name = format!("the workload {workload} ({subject})");
        Ok(Caller { id, name, person: None, projects, secret: token.to_owned() })
    }
}
