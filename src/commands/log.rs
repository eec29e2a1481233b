//! `stockade log`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ledger::{Event, Record, SessionLog};
use policy::Verdict;
use profiles::ResourceKind;
use serde_json::json;
use session::context::Context;
use session::follow::{Followed, LogFollower};
use session::output::{plain, print, print_json};
use session::proposals::audit::story;
use views::fold::{Folder, RecordFilter, Shown};
use views::sheet::headline;

use super::{GrantChoice, SessionChoice};

/// Under `--follow`, a run of commands is shown once it has paused for this long.
const PAUSE_THAT_ENDS_A_RUN: Duration = Duration::from_millis(500);

const VERDICTS: [&str; 3] = ["allow", "review", "deny"];
const KINDS: [&str; 10] =
    ["host", "command", "source", "secret", "ref", "data", "database", "tool", "ci_config", "iam_policy"];

#[derive(Args)]
#[command(
    after_help = "Give a proposal's id, which starts with p-, in place of a session to see that proposal's history.\n\
    Give a file, such as a CI job's artifact, to show the log in it."
)]
pub struct Arguments {
    #[command(flatten)]
    session: SessionChoice,
    /// Keep showing records as they are written, until the session ends
    #[arg(short, long)]
    follow: bool,
    /// Show only the decisions with one of these verdicts
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(VERDICTS).try_map(|word| serde_json::from_value::<Verdict>(word.into())))]
    verdict: Vec<Verdict>,
    /// Show only the decisions about one of these kinds of resource
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(KINDS).try_map(|word| serde_json::from_value::<ResourceKind>(word.into())))]
    kind: Vec<ResourceKind>,
    /// Show every record. By default, a run of ordinary commands is folded into one line
    #[arg(long)]
    all: bool,
    /// Print the records as they are stored, one JSON object per line
    #[arg(long)]
    json: bool,
}

struct Printer<'a> {
    arguments: &'a Arguments,
    is_terminal: bool,
    folder: Folder,
    damaged: usize,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let context = Context::current()?;
    if let Some(id) = arguments.session.session.as_ref().filter(|id| id.starts_with("p-")) {
        ensure!(
            !arguments.follow && arguments.verdict.is_empty() && arguments.kind.is_empty(),
            "--follow, --verdict and --kind are for a session's log\nLeave them out, or name a session."
        );
        return show_story(context, id, arguments.json);
    }
    let session = match arguments.session.file() {
        Some(path) => SessionLog { id: path.into(), path: path.into() },
        None => arguments.session.find(&context)?,
    };
    let mut printer =
        Printer { arguments, is_terminal: io::stdout().is_terminal(), folder: Folder::default(), damaged: 0 };
    if arguments.follow {
        follow(&session, &mut printer)?;
    } else {
        for line in session.lines()? {
            printer.line(&line?)?;
        }
    }
    printer.flush()?;
    let damaged = printer.damaged;
    ensure!(
        damaged == 0,
        "the log is damaged: {damaged} lines of the log are not records\nTo find the first, run `stockade verify {}`.",
        session.id
    );
    Ok(())
}

fn follow(session: &SessionLog, printer: &mut Printer<'_>) -> Result<()> {
    let mut follower =
        LogFollower::open(&session.path).with_context(|| format!("cannot follow {}", session.path.display()))?;
    loop {
        match follower.read((!printer.folder.is_empty()).then_some(PAUSE_THAT_ENDS_A_RUN))? {
            Followed::Line(line) => printer.line(&line)?,
            Followed::Quiet => printer.flush()?,
            Followed::End => return Ok(()),
        }
    }
}

impl Printer<'_> {
    fn line(&mut self, line: &[u8]) -> io::Result<()> {
        let Arguments { verdict, kind, all, json, .. } = self.arguments;
        let text = || String::from_utf8_lossy(line.trim_ascii_end());
        let Ok(record) = serde_json::from_slice::<Record>(line) else {
            self.damaged += 1;
            return Ok(());
        };
        match () {
            () if !(RecordFilter { verdicts: verdict, kinds: kind }).matches(&record) => Ok(()),
            () if *json && self.is_terminal => print_json(text()),
            () if *json => print(text()),
            () if *all || kind.contains(&ResourceKind::Command) => show(&margin(&record), &record),
            () => self.folder.push(record).iter().try_for_each(show_folded),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.folder.flush().iter().try_for_each(show_folded)
    }
}

fn show_folded(shown: &Shown) -> io::Result<()> {
    match shown {
        Shown::Record(record) => show(&margin(record), record),
        Shown::Fold(first, summary) => print(format!("{} {:<7} {summary}", plain(&margin(first)), "allow")),
    }
}

fn margin(record: &Record) -> String {
    format!("{:>4} {:8}", record.seq, record.time.get(11..19).unwrap_or_default())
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
