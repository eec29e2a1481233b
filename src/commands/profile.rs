//! `stockade profile`: list, show, check, schema.

use anyhow::Result;
use broker::{Credentials, Trust};
use clap::{Args, Subcommand};
use profiles::{BUILT_IN, Loaded};
use serde_json::json;

use super::GrantChoice;
use session::context::Context;
use session::keyring::keyring;
use session::output::{plain, plain_lines, print, say};
use session::plan::Grants;
use session::plan::rules::SessionRules;

#[derive(Subcommand)]
pub enum Arguments {
    /// List the built-in profiles
    List {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Print the profile that results from merging
    Show {
        #[command(flatten)]
        choice: Choice,
        /// Print it as JSON
        #[arg(long)]
        json: bool,
    },
    /// Check all that `run` would check, and run nothing
    Check(Choice),
    /// Print the JSON Schema of the profile format
    Schema {
        /// Print the Cedar schema for rules instead
        #[arg(long)]
        cedar: bool,
    },
}

#[derive(Args)]
pub struct Choice {
    #[command(flatten)]
    flagged: GrantChoice,
    /// The same as -p
    #[arg(value_name = "PROFILE")]
    bare: Vec<String>,
}

impl Choice {
    fn load(self, context: &Context) -> Result<Loaded> {
        let flags = self.flagged.flags();
        context.load(&[self.flagged.profile.names()?, self.bare].concat(), &flags)
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    match arguments {
        Arguments::List { json } => BUILT_IN.iter().try_for_each(|profile| match json {
            true => print(json!({"name": profile.name, "summary": profile.summary()})),
            false => print(format!("{:<13}{}", profile.name, profile.summary())),
        })?,
        Arguments::Show { choice, json } => {
            let table = choice.load(&Context::current()?)?.table();
            print(if json { serde_json::to_string(&table)? } else { plain_lines(&table.to_string()) })?;
        }
        Arguments::Check(choice) => check(choice)?,
        Arguments::Schema { cedar: true } => print(policy::SCHEMA.trim_end())?,
        Arguments::Schema { cedar: false } => print(format!("{:#}", profiles::schema()))?,
    }
    Ok(())
}

fn check(choice: Choice) -> Result<()> {
    let context = Context::current()?;
    let loaded = choice.load(&context)?;
    let actor = context.actor(&loaded)?;
    Grants::named(&context, &loaded)?;
    Trust::load(&loaded)?;
    let rules = SessionRules::read(&loaded, &actor, None)?.into_rules()?;
    let keyring = keyring(&context, &loaded)?;
    Credentials::check(&loaded, &keyring)?;

    // The identity is the machine's, and the profile may be meant for another.
    if let Err(error) = Credentials::identity(&loaded, &keyring) {
        say(&format!("note: `run` would stop here and now, at {error}"));
    }
    for id in rules.idle_permits() {
        say(&format!("note: the rule `{id}` is a permit, which widens nothing\nGrants belong in the profile."));
    }
    for name in loaded.profile.credentials.keys() {
        if !loaded.profile.hosts.iter().any(|(_, host)| host.credential.as_ref() == Some(name)) {
            say(&format!(
                "note: no host uses the credential `{name}`\nAdd credential = \"{name}\" to a table of [hosts]."
            ));
        }
    }
    Ok(print(format!("{}: valid", plain(&actor.profiles.join(", "))))?)
}
