//! One file for each subcommand, and the arguments that several of them share.

pub mod agent;
pub mod allow;
pub mod apply;
pub mod attach;
mod confirm;
pub mod contained;
pub mod diff;
pub mod doctor;
pub mod exec;
pub mod explain;
pub mod identity;
pub mod init;
pub mod learn;
pub mod live;
pub mod log;
pub mod login;
pub mod manual;
pub mod mcp;
mod mode;
pub mod policy;
pub mod profile;
pub mod prune;
pub mod report;
pub mod review;
pub mod run;
pub mod serve;
pub mod sessions;
pub mod timeline;
pub mod trust;
pub mod undo;
pub mod upload;
pub mod verify;

use std::ffi::OsString;

use anyhow::{Result, ensure};
use clap::Args;
use ledger::SessionLog;
use profiles::{Flags, Span};
use session::context::{Context, variable};
use session::control::{Client, ControlCall, Registry, RunningSession};
use session::proposals::Stores;
use session::timeline::open::Extent;
use session::timeline::selection::{ByDefault, Selection, find_session};

#[derive(Args, Default)]
pub struct ProfileChoice {
    /// Add a built-in profile or a profile file. It is merged on top of `default` and any in $STOCKADE_PROFILE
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
    /// Allow reading from a host. Add =write to allow any request, =postgres, =mysql or =redis for a database, or
    /// =tunnel for any protocol. Add =private if its name resolves to a private address.
    /// '*' allows reading any public host, which also lets data leave inside a URL
    #[arg(long = "host", value_name = "HOST[:PORT][=ACCESS]")]
    hosts: Vec<String>,
    /// Audit mode: let most actions pass, and only record what the rules would have refused or asked about
    #[arg(long)]
    audit: bool,
}

impl GrantChoice {
    fn stores(&self, context: Context) -> Result<Stores> {
        Ok(Stores::new(context, self.profile.names()?, self.flags()))
    }

    fn flags(&self) -> Flags {
        Flags { hosts: self.hosts.clone(), audit: self.audit, ..Flags::default() }
    }
}

#[derive(Args)]
pub struct SessionChoice {
    /// A session's name or id. The start or end of an id is enough. By default, this workspace's latest session
    session: Option<String>,
}

#[derive(Args)]
pub struct ChangeChoice {
    /// A session's name or id, by default this workspace's latest. Add paths to limit the command to those files
    #[arg(value_name = "SESSION|PATH")]
    words: Vec<OsString>,
}

impl ChangeChoice {
    fn find(&self, since: Option<Span>, checkpoint: Option<&String>) -> Result<(Selection, Extent)> {
        let extent = since.map(|age| Extent::Since(age.0)).or(checkpoint.cloned().map(Extent::From));
        let by_default = if extent.is_some() { ByDefault::WithTimeline } else { ByDefault::Latest };
        Ok((Selection::find(&self.words, by_default)?, extent.unwrap_or_default()))
    }
}

impl SessionChoice {
    /// The copy of a log that the user has named in place of a session.
    fn file(&self) -> Option<&str> {
        self.session.as_deref().filter(|name| name.contains('/') || name.ends_with(".jsonl"))
    }

    fn find(&self, context: &Context) -> Result<SessionLog> {
        find_session(context, self.session.as_deref())
    }
}

/// Those of this workspace, or `all`. There is at least one.
fn recorded_sessions(context: &Context, all: bool) -> Result<Vec<SessionLog>> {
    let (mut sessions, here) = (context.state.ledger().sessions()?, context.workspace.root.to_string_lossy());
    sessions.retain(|session| all || session.start().is_some_and(|(_, start)| start.workspace == here));
    ensure!(
        !sessions.is_empty(),
        "no session has run in {here}\nTo include the sessions of every workspace, add --all."
    );
    Ok(sessions)
}

#[derive(Args)]
pub struct RunningChoice {
    /// A session's name or id. The start or end of an id is enough. By default, the one running in this workspace
    session: Option<String>,
}

impl RunningChoice {
    fn find(&self, context: &Context) -> Result<RunningSession> {
        Registry::find(context, self.session.as_deref())
    }

    fn call(&self, call: &ControlCall) -> Result<Client> {
        Client::call(&self.find(&Context::current()?)?, call)
    }
}
