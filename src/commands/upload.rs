//! `stockade upload`.

use anyhow::{Context as _, Result};
use broker::Team;
use clap::Args;
use profiles::Flags;
use session::context::Context;
use session::output::{counted, print, say};

use super::ProfileChoice;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    profile: ProfileChoice,
    /// Also those that it has had, as after a restore from a backup
    #[arg(long)]
    all: bool,
}

/// Exits with 1 if any log was not sent whole.
pub fn run(Arguments { profile, all }: &Arguments) -> Result<u8> {
    let context = Context::current()?;
    let loaded = context.load(&profile.names()?, &Flags::default())?;
    let team =
        Team::of(&loaded, &context.state.root)?.context("the profile has no [server]\nName one that has, with -p.")?;
    let (sent, failed): (Vec<_>, Vec<_>) =
        team.upload_earlier(*all)?.into_iter().partition(|(_, result)| result.is_ok());
    for (session, result) in &failed {
        if let Err(failure) = result {
            say(&format!("{session} is not sent: {failure}"));
        }
    }
    print(format!("Sent {}.", counted(sent.len(), "log")))?;
    Ok((!failed.is_empty()).into())
}
