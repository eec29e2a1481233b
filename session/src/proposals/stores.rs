//! Where proposals are looked for: on this machine, and then at the team's server.

use std::sync::Arc;

use anyhow::{Result, bail};
use broker::Team;
use ledger::{Filter, Proposal, Proposals};
use profiles::{Flags, Loaded, ServerSettings};

use crate::context::Context;
use crate::output::{quietly, say};
use crate::review::origin::Source;

pub struct Stores {
    pub context: Context,
    names: Vec<String>,
    flags: Flags,
    team: std::cell::OnceCell<Option<Arc<Team>>>,
}

impl Stores {
    /// `names` and `flags` give the user's own profile, which may name a server.
    pub fn new(context: Context, names: Vec<String>, flags: Flags) -> Self {
        Self { context, names, flags, team: Default::default() }
    }

    /// The profile of whoever runs this. A team's proposal is carried out under it, since its own is on another machine.
    pub fn own_profile(&self) -> Result<(Context, Loaded, Source)> {
        let loaded = quietly(|| self.context.load(&self.names, &self.flags))?;
        let source = Source::of(&self.context, &self.names, &self.flags, &loaded);
        let mut context = Context::at(self.context.directory.clone())?;
        context.admit_git_folders(&loaded);
        Ok((context, loaded, source))
    }

    fn local(&self) -> Result<Option<Proposals>> {
        Ok(self.context.state.ledger().existing_proposals()?.map(|store| Box::new(store) as Proposals))
    }

    /// The profile's, or else the one that this user last logged in to. With no `project`, the profile's counts.
    pub fn server(&self, project: Option<&str>) -> Result<Option<Arc<Team>>> {
        let (loaded, state) = (quietly(|| self.context.load_unchecked(&self.names))?, &self.context.state.root);
        let named = loaded.profile.server.clone();
        let project = project.or(named.as_ref().map(ServerSettings::project)).map(str::to_owned);
        let server = named.map_or_else(|| Team::last_login(state), |named| Ok(Some(named)))?;
        Ok(server.map(|server| Team::new(ServerSettings { project, ..server }, &loaded, state)).transpose()?)
    }

    fn team(&self) -> Result<Option<Proposals>> {
        if self.team.get().is_none() {
            let _ = self.team.set(self.server(None)?);
        }
        Ok(self.team.get().into_iter().flatten().next().map(Team::proposals))
    }

    /// By its id, or the start of it.
    pub fn find(&self, id: &str) -> Result<(Proposals, Proposal)> {
        let start = format!("p-{}", id.trim().to_lowercase().trim_start_matches("p-"));
        for open in [Self::local, Self::team].into_iter().filter(|_| start.len() > 2) {
            let Some(mut store) = open(self)? else { continue };
            match &store.matching(&start)?[..] {
                [] => {}
                [only] => return Ok((store, only.clone())),
                _ => bail!("several proposals match {id:?}\nGive more of the id."),
            }
        }
        bail!(
            "there is no proposal {id:?}\n`stockade review list --all` lists them. For a team's, add -p with its profile, or log in."
        )
    }

    /// Oldest first. Each store is free again before `visit` is called.
    pub fn each(&self, all: bool, mut visit: impl FnMut(Proposal) -> Result<()>) -> Result<()> {
        let filter = Filter { only_open: !all };
        let list = |store: Option<Proposals>| {
            let mut found = Vec::new();
            let listed = store.map_or(Ok(()), |mut store| store.each(&filter, &mut |proposal| found.push(proposal)));
            listed.map(|()| found)
        };
        list(self.local()?)?.into_iter().try_for_each(&mut visit)?;
        match list(self.team()?) {
            // An old login must not stand in the way of someone who works alone today.
            Err(problem) if quietly(|| self.context.load_unchecked(&self.names))?.profile.server.is_none() => {
                say(&format!("the team's proposals are left out: {problem}"));
                Ok(())
            }
            listed => listed?.into_iter().try_for_each(visit),
        }
    }
}
