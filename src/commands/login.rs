//! `stockade login` and `logout`.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use broker::Team;
use clap::Args;
use profiles::{ServerSettings, ServiceUrl};
use session::context::{Context, is_inside_a_session};
use session::output::{plain, print};

#[derive(Args)]
pub struct Arguments {
    /// The team's server. By default the profile's, or else that of the last login
    url: Option<ServiceUrl>,
    /// A PEM file of the authorities to trust for it, instead of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    #[command(flatten)]
    profile: super::ProfileChoice,
}

impl Arguments {
    fn team(self) -> Result<std::sync::Arc<Team>> {
        ensure!(!is_inside_a_session(), "a session cannot hold a login\nAsk the user to run this outside it.");
        let context = Context::current()?;
        let (loaded, state) = (context.load_unchecked(&self.profile.names()?)?, &context.state.root);
        // A damaged login is about to be replaced.
        let mut known = loaded.profile.server.clone().into_iter().chain(Team::last_login(state).ok().flatten());
        let server = match self.url {
            Some(url) => known.find(|known| known.url.as_str() == url.as_str()).unwrap_or(ServerSettings {
                url,
                project: None,
                ca: None,
                key: None,
            }),
            None => known.next().context("no server is known here\nGive its URL.")?,
        };
        context.state.create(state)?;
        Ok(Team::new(
            ServerSettings { ca: self.ca.map(std::path::absolute).transpose()?.or(server.ca), ..server },
            &loaded,
            state,
        )?)
    }
}

pub fn log_in(arguments: Arguments) -> Result<()> {
    let team = arguments.team()?;
    let offer = team.offer_login()?;
    print(plain(&format!("Open {} and type the code {}", offer.link, offer.code)))?;
    let caller = team.await_login(offer)?;
    print(plain(&format!("Logged in as {}. `stockade review` now shows the team's proposals too.", caller.name)))?;
    let Some(first) = caller.projects.first() else {
        return Ok(print("You belong to no project yet. Ask an administrator to add one of your groups to one.")?);
    };
    if session::context::managed::find()?.is_some() {
        return Ok(print(plain(&format!("Your projects: {}.", caller.projects.join(", "))))?);
    }
    print(plain(&format!(
        "Your projects: {}. For a session to use one, put this in its profile:",
        caller.projects.join(", ")
    )))?;
    let ca = team.settings.ca.as_ref().map(|path| format!("\nca = {path:?}")).unwrap_or_default();
    Ok(print(format!("\n[server]\nurl = {:?}\nproject = {first:?}{ca}", team.url()))?)
}

pub fn log_out(arguments: Arguments) -> Result<()> {
    let team = arguments.team()?;
    let had_login =
        team.log_out().context("this machine has forgotten the login, but it lasts at the server until it expires")?;
    Ok(print(plain(&format!(
        "{} {}.",
        if had_login { "Logged out of" } else { "Nobody was logged in to" },
        team.url()
    )))?)
}
