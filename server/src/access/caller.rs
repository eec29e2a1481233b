//! A person or a workload that has proved itself, and the projects that it belongs to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::access::logins::{self, Kind};
use crate::app::App;
use crate::config::Project;
use crate::fault::{Fault, Result};

/// As of the login.
#[derive(Clone, Serialize, Deserialize)]
pub struct Person {
    /// `person:` and the provider's subject, or `link:` and a name.
    pub id: String,
    pub name: String,
    pub groups: Vec<String>,
    pub is_administrator: bool,
}

impl Person {
    pub fn by_link(name: &str, groups: Vec<String>, is_administrator: bool) -> Self {
        Self { id: format!("link:{name}"), name: name.to_owned(), groups, is_administrator }
    }
}

pub struct Caller {
    /// What it sends is its own by this. A workload's is its token's issuer and subject.
    pub id: String,
    pub name: String,
    /// With none, it is a workload.
    pub person: Option<Person>,
    /// Each with the names that its workloads have there.
    pub projects: BTreeMap<String, Vec<String>>,
    /// A person's cookie or token.
    pub secret: String,
}

impl Caller {
    pub async fn by_token(app: &App, token: &str) -> Result<Self> {
        match token.starts_with(logins::PREFIX) {
            true => Self::by_login(app, Kind::Terminal, token).await,
            false => Self::by_identity_token(app, token).await,
        }
    }

    pub async fn by_cookie(app: &App, secret: &str) -> Result<Self> {
        Self::by_login(app, Kind::Browser, secret).await
    }

    async fn by_login(app: &App, kind: Kind, secret: &str) -> Result<Self> {
        let (wanted, ended) =
            (secret.to_owned(), || format!("this login has ended\nRun `stockade login {}`.", app.url));
        let mut person =
            app.db.read(move |db| logins::find(db, kind, &wanted)).await?.ok_or_else(|| Fault::stranger(ended()))?;
        person.is_administrator |= app.config.administrators.iter().any(|group| person.groups.contains(group));
        let own = app
            .config
            .projects
            .iter()
            .filter(|(_, project)| person.is_administrator || project.has_member(&person.groups));
        let projects = own.map(|(name, _)| (name.clone(), Vec::new())).collect();
        Ok(Self {
            id: person.id.clone(),
            name: person.name.clone(),
            person: Some(person),
            projects,
            secret: secret.to_owned(),
        })
    }

    async fn by_identity_token(app: &App, token: &str) -> Result<Self> {
        // Unverified, it only chooses among the issuers that the configuration names.
        let claims: Value =
            jsonwebtoken::dangerous::insecure_decode(token).map(|token| token.claims).unwrap_or_default();
        let (issuer, subject) =
            (claims["iss"].as_str().unwrap_or_default(), claims["sub"].as_str().unwrap_or_default());
        let mut projects: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (name, project) in &app.config.projects {
            for (workload, settings) in &project.workloads {
                if settings.issuer.as_str() == issuer.trim_end_matches('/') && settings.matches(&claims) {
                    app.issuers.verify(app, &settings.issuer, settings.given_keys.as_deref(), token, &app.url).await?;
                    projects.entry(name.clone()).or_default().push(workload.clone());
                }
            }
        }
        let workload = projects.values().flatten().next().ok_or_else(|| {
            Fault::stranger(format!(
                "no workload has the issuer {issuer:.200?} and the claims of {subject:.200?}\n\
                 Add one to its project in the server's configuration."
            ))
        })?;
        let (id, name) =
            (json!(["workload", issuer, subject]).to_string(), format!("the workload {workload} ({subject})"));
        Ok(Self { id, name, person: None, projects, secret: String::new() })
    }

    pub fn project<'a>(&self, app: &'a App, name: &str) -> Result<&'a Project> {
        let project = app.config.projects.get(name).filter(|_| self.projects.contains_key(name));
        project.ok_or_else(|| Fault::missing("project", name))
    }

    /// People see all of their projects, and a workload only its own.
    pub fn sees(&self, project: &str, owner: &str) -> bool {
        self.projects.contains_key(project) && (self.person.is_some() || self.id == owner)
    }

    /// The same as a condition on `project` and `owner`, within one project if that is given.
    pub fn scope(&self, project: Option<&str>, bound: &mut crate::db::Bound) -> String {
        let own = self.projects.keys().filter(|name| project.is_none_or(|only| only == *name));
        let own: Vec<_> = own.map(|name| bound.add(name)).collect();
        let owner = if self.person.is_none() { format!(" AND owner = {}", bound.add(&self.id)) } else { String::new() };
        if own.is_empty() { format!("1 = 0{owner}") } else { format!("project IN ({}){owner}", own.join(", ")) }
    }

    pub fn as_person(&self, to: &str) -> Result<&Person> {
        self.person
            .as_ref()
            .ok_or_else(|| Fault::forbidden(format!("a workload cannot {to}\nA person can, after a login.")))
    }

    /// Each of its forms holds this, which another site cannot know.
    pub fn form_token(&self) -> String {
        ledger::digest(format!("form {}", self.secret).as_bytes())
    }
}
