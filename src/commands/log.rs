//! `stockade log`.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use clap::Args;
use ledger::{Event, Record};
use serde_json::json;
use session::context::Context;
use session::output::{plain, print, print_json};
use session::proposals::audit::story;
use views::sheet::headline;

use super::{GrantChoice, SessionChoice};

#[derive(Args)]
#[command(after_help = "Given a proposal's id, which starts with p-, it tells that proposal's story.")]
pub struct Arguments {
    #[command(flatten)]
    session: SessionChoice,
    /// Print the records as they are stored, one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let context = Context::current()?;
    if let Some(id) = arguments.session.session.as_ref().filter(|id| id.starts_with("p-")) {
        return show_story(context, id, arguments.json);
    }
    let session = arguments.session.find(&context)?;
    let (mut damaged, is_terminal) = (0, io::stdout().is_terminal());
    for line in session.lines()? {
        let line = line?;
        let text = || String::from_utf8_lossy(line.trim_ascii_end());
        match serde_json::from_slice::<Record>(&line) {
            Ok(_) if arguments.json && is_terminal => print_json(text())?,
            Ok(_) if arguments.json => print(text())?,
            Ok(record) => {
                show(&format!("{:>4} {:8}", record.seq, record.time.get(11..19).unwrap_or_default()), &record)?
            }
            Err(_) => damaged += 1,
        }
    }
    ensure!(damaged == 0, "{damaged} lines of the log are not records\nRun `stockade verify {}`.", session.id);
    Ok(())
}

fn show_story(context: Context, id: &str, json: bool) -> Result<()> {
    let ledger = context.state.ledger();
    let (mut store, proposal) = GrantChoice::default().stores(context)?.find(id)?;
    if !json {
        print(headline(&proposal))?;
    }
    for record in story(&ledger, &proposal) {
        match (&record.event, json) {
            (Event::Review(_), true) => print_json(json!(record.event))?,
            (_, true) => print_json(json!(record))?,
            _ => show(&record.time.get(..19).unwrap_or_default().replace('T', " "), &record)?,
        }
    }
    for correction in store.corrections(&proposal)?.iter().filter(|_| !json) {
        print(format!("The agent says that this corrects it: {}", headline(correction)))?;
    }
    Ok(())
}

/// `margin` says when.
fn show(margin: &str, record: &Record) -> io::Result<()> {
    let (label, lines) = views::record::describe_record(record);
    print(format!("{} {label:<7} {}", plain(margin), lines.join(&format!("\n{:1$}", "", margin.len() + 9))))
}
