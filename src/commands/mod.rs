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
    /// Allow a host: for reading, with =write for any request, with =postgres, =mysql or =redis for a database, or
    /// with =tunnel for any protocol.
    /// =private lets its name lead to a private address. '*' reads any public host, and a URL can carry data out
    #[arg(long = "host", value_name = "HOST[:PORT][=ACCESS]")]
    hosts: Vec<String>,
    /// Record what the rules would have refused or asked about, and let it pass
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
    /// A session's name, its id, or the start or end of that. By default, this workspace's latest
    session: Option<String>,
}

#[derive(Args)]
pub struct ChangeChoice {
    /// A session's name, its id, or the start or end of that: by default this workspace's latest. Then any paths, to leave the rest out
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
    fn find(&self, context: &Context) -> Result<SessionLog> {
        find_session(context, self.session.as_deref())
    }
}

/// Those of this workspace, or `all`. There is at least one.
fn recorded_sessions(context: &Context, all: bool) -> Result<Vec<SessionLog>> {
    let (mut sessions, here) = (context.state.ledger().sessions()?, context.workspace.root.to_string_lossy());
    sessions.retain(|session| all || session.start().is_some_and(|(_, start)| start.workspace == here));
    ensure!(!sessions.is_empty(), "no session has run in {here}\nFor those of every workspace, add --all.");
    Ok(sessions)
}

#[derive(Args)]
pub struct RunningChoice {
    /// A running session's name, its id, or the start or end of that. By default, this workspace's only one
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
