//! `stockade allow` and `stockade revoke`.

use anyhow::Result;
use clap::{ArgGroup, Args};
use session::control::{ControlCall, GrantRequest, Notes};
use session::output::say;

use super::RunningChoice;

#[derive(Args)]
#[command(group(ArgGroup::new("grants").required(true).multiple(true)))]
pub struct Allow {
    #[command(flatten)]
    session: RunningChoice,
    /// Allow a host: for reading, with =write for any request, with =postgres, =mysql or =redis for a database, or
    /// with =tunnel for any protocol
    #[arg(long = "host", value_name = "HOST[:PORT][=ACCESS]", group = "grants")]
    hosts: Vec<String>,
    /// Show a file or folder, read-only
    #[arg(long, value_name = "PATH", group = "grants")]
    read: Vec<String>,
    /// Make a file or folder writable
    #[arg(long, value_name = "PATH", group = "grants")]
    write: Vec<String>,
    /// Offer a port of the session on the host's 127.0.0.1
    #[arg(long, value_name = "[HOST_PORT:]PORT", group = "grants")]
    publish: Vec<String>,
    /// Add the hosts, credentials, paths and ports of a built-in profile or a file
    #[arg(short = 'p', long = "profile", value_name = "PROFILE", group = "grants")]
    profiles: Vec<String>,
    /// Add them to stockade.toml too, for later sessions
    #[arg(long)]
    save: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("grants").required(true).multiple(true)))]
pub struct Revoke {
    #[command(flatten)]
    session: RunningChoice,
    /// Take a host away, and cut its connections. With =write, leave it to be read
    #[arg(long = "host", value_name = "HOST[:PORT][=write]", group = "grants")]
    hosts: Vec<String>,
    /// Take away a file or folder that is shown read-only
    #[arg(long, value_name = "PATH", group = "grants")]
    read: Vec<String>,
    /// Take away a file or folder that is writable
    #[arg(long, value_name = "PATH", group = "grants")]
    write: Vec<String>,
    /// Stop offering a port
    #[arg(long, value_name = "[HOST_PORT:]PORT", group = "grants")]
    publish: Vec<String>,
}

pub fn allow(Allow { session, hosts, read, write, publish, profiles, save }: Allow) -> Result<()> {
    send(&session, ControlCall::Allow, GrantRequest { hosts, read, write, publish, profiles, save, directory: None })
}

pub fn revoke(Revoke { session, hosts, read, write, publish }: Revoke) -> Result<()> {
    send(&session, ControlCall::Revoke, GrantRequest { hosts, read, write, publish, ..GrantRequest::default() })
}

fn send(session: &RunningChoice, call: fn(GrantRequest) -> ControlCall, request: GrantRequest) -> Result<()> {
    let request = GrantRequest { directory: Some(std::env::current_dir()?.into()), ..request };
    let Notes { notes } = session.call(&call(request))?.result()?;
    notes.iter().for_each(|note| say(note));
    Ok(())
}
