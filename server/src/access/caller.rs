//! A person or a workload that has proved itself, and the projects that it belongs to.

use std::collections::BTreeMap;

use crate::config::{ProjectConfig, Workload};
use crate::error::{Forbidden, Result, ServerError};
use crate::person::Person;
use crate::site::Site;

pub struct Caller {
    /// What it sends is its own by this. A workload's is its token's issuer and subject.
    pub id: String,
    pub name: String,
    /// With none, it is a workload.
    pub person: Option<Person>,
    /// Each with the names that its workloads have there.
    pub projects: BTreeMap<String, Vec<String>>,
    /// Its cookie or token.
    pub secret: String,
}

impl Caller {
    pub fn project<'a>(&self, site: &'a Site, name: &str) -> Result<&'a ProjectConfig> {
        let project = site.config.projects.get(name).filter(|_| self.projects.contains_key(name));
        project.ok_or_else(|| ServerError::not_found("project", name))
    }

    pub fn check_project(&self, site: &Site, name: Option<&String>) -> Result<()> {
        name.map_or(Ok(()), |name| self.project(site, name).map(drop))
    }

    /// Its projects, or only the one that is given.
    pub fn projects_within(&self, project: Option<&str>) -> impl Iterator<Item = &String> {
        self.projects.keys().filter(move |name| project.is_none_or(|only| only == *name))
    }

    pub fn only_project(&self) -> Option<&String> {
        self.projects.keys().next().filter(|_| self.projects.len() == 1)
    }

    pub fn is_administrator(&self) -> bool {
        self.person.as_ref().is_some_and(|person| person.is_administrator)
    }

    fn has_workload_that(&self, site: &Site, project: &str, may: fn(&Workload) -> bool) -> bool {
        let own = self.projects.get(project).into_iter().flatten();
        own.filter_map(|name| site.config.projects.get(project)?.workloads.get(name)).any(may)
    }

    /// Whether it may pause and stop every session of this project.
    pub fn operates(&self, site: &Site, project: &str) -> bool {
        match (&self.person, self.project(site, project)) {
            (Some(person), Ok(project)) => person.is_administrator || project.has_operator(person),
            (None, Ok(_)) => self.has_workload_that(site, project, |workload| workload.stop),
            (_, Err(_)) => false,
        }
    }

    /// Whether it may read every record of this project.
    pub fn check_export(&self, site: &Site, project: &str) -> Result<()> {
        self.project(site, project)?;
        let may = self.person.is_some() || self.has_workload_that(site, project, |workload| workload.export);
        if may { Ok(()) } else { Err(Forbidden::NoExport.into()) }
    }

    /// People see all of their projects, and a workload only its own.
    pub fn sees(&self, project: &str, owner: &str) -> bool {
        self.projects.contains_key(project) && (self.person.is_some() || self.id == owner)
    }

    /// The same as a condition on `project` and `owner`, within one project if that is given.
    pub fn scope(&self, project: Option<&str>, parameters: &mut crate::db::SqlParameters) -> String {
        let own: Vec<_> = self.projects_within(project).map(|name| parameters.add(name)).collect();
        let owner =
            if self.person.is_none() { format!(" AND owner = {}", parameters.add(&self.id)) } else { String::new() };
        if own.is_empty() { format!("1 = 0{owner}") } else { format!("project IN ({}){owner}", own.join(", ")) }
    }

    pub fn as_person(&self, action: &'static str) -> Result<&Person> {
        self.person.as_ref().ok_or_else(|| Forbidden::NotAPerson { action }.into())
    }

    /// Each of its forms holds this, which another site cannot know.
    pub fn form_token(&self) -> String {
        ledger::digest(format!("form {}", self.secret).as_bytes())
    }
}
