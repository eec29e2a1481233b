//! `stockade profile`: list, show, check, schema.

use anyhow::Result;
use clap::{Args, Subcommand};
use profiles::{BUILT_IN, Loaded};
use serde_json::json;
use session::authoring;
use session::context::Context;
use session::output::{plain, plain_lines, print};

use super::GrantChoice;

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
    let names = authoring::check(&context, &loaded)?;
    Ok(print(format!("{}: valid", plain(&names.join(", "))))?)
}
