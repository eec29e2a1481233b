//! One file for each subcommand, and the arguments that several of them share.

pub mod apply;
mod chosen;
mod confirm;
pub mod contained;
pub mod diff;
pub mod doctor;
pub mod explain;
pub mod identity;
pub mod init;
pub mod learn;
pub mod log;
pub mod login;
pub mod manual;
pub mod mcp;
mod mode;
pub mod profile;
pub mod prune;
pub mod report;
pub mod review;
pub mod run;
pub mod serve;
pub mod sessions;
mod story;
pub mod trust;
pub mod undo;
pub mod upload;
pub mod verify;

use anyhow::{Context as _, Result, bail};
use clap::Args;
use ledger::SessionLog;
use profiles::Flags;

use session::context::{Context, variable};

#[derive(Args, Default)]
pub struct ProfileChoice {
    /// A built-in profile or a file, merged on top of `default` and of those in $STOCKADE_PROFILE
    #[arg(short = 'p', long = "profile", value_name = "PROFILE")]
    profiles: Vec<String>,
}

impl ProfileChoice {
    fn names(&self) -> Result<Vec<String>> {
        let listed = variable("STOCKADE_PROFILE")?.unwrap_or_default();
        let listed = listed.split([',', '\n']).map(str::trim).filter(|name| !name.is_empty());
        Ok(listed.map(str::to_owned).chain(self.profiles.clone()).collect())
    }
}

#[derive(Args, Default)]
pub struct GrantChoice {
    #[command(flatten)]
    profile: ProfileChoice,
    /// Allow a host: for reading, with =write for any request, or with =tunnel for any protocol
    #[arg(long = "host", value_name = "HOST[:PORT][=write|=tunnel]")]
    hosts: Vec<String>,
}

impl GrantChoice {
    fn flags(&self) -> Flags {
        Flags { hosts: self.hosts.clone(), ..Flags::default() }
    }
}

#[derive(Args)]
pub struct SessionChoice {
    /// A session's id, or its start or end. By default, this workspace's latest
    session: Option<String>,
}

impl SessionChoice {
    fn find(&self, context: &Context) -> Result<SessionLog> {
        let mut sessions = context.state.ledger().sessions()?;
        let Some(wanted) = &self.session else {
            let here = context.workspace.root.to_string_lossy();
            // A log whose start is damaged may be this workspace's, and must not be passed over in silence.
            let is_here = |session: &SessionLog| session.start().is_none_or(|(_, start)| start.workspace == here);
            let missing =
                || format!("no session has run in {here}\n`stockade sessions` lists those of every workspace.");
            return sessions.into_iter().rfind(is_here).with_context(missing);
        };
        sessions.retain(|session| session.id.starts_with(wanted) || session.id.ends_with(wanted));
        if sessions.len() > 1 {
            bail!("{} sessions match {wanted:?}\nGive more of the id.", sessions.len());
        }
        sessions.pop().with_context(|| format!("there is no session {wanted:?}\n`stockade sessions` lists them."))
    }
}
