//! `stockade review execute` and `resolve`. Each is a session of its own, with a gate and a log but no command.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use broker::{Broker, Credentials};
use clap::Args;
use ledger::{Form, Proposal, ProposalState, Proposals, Step};
use profiles::Loaded;

use crate::changes::guarded;
use crate::context::Context;
use crate::keyring::keyring;
use crate::output::{plain, plain_lines, print, say};
use crate::review::office::first_line;
use crate::review::origin::{Source, reload};
use crate::review::sheet::told;
use crate::session::Errand;

#[derive(Args)]
pub struct Resolution {
    id: String,
    /// You have seen that it took effect
    #[arg(long, conflicts_with = "failed")]
    done: bool,
    /// You have seen that it did not
    #[arg(long)]
    failed: bool,
    /// Say so as the holder of this SSH key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// How you know, for the record
    #[arg(long)]
    comment: Option<String>,
}

/// Exits with 1 unless this carried it out.
pub fn execute(context: &Context, id: &str) -> Result<u8> {
    let (mut store, proposal) = super::find(context, id)?;
    let (id, state) = (&proposal.id, proposal.state);
    if state != ProposalState::Approved {
        say(&format!("{id} is {state}, and only an approved proposal runs\n`stockade log {id}` tells its story."));
        return Ok(1);
    }
    // Its facts say which profile to load, so they are checked first.
    let checked = store.payload(&proposal).map_err(anyhow::Error::from);
    let today = match checked.and_then(|payload| Ok((payload, reload(&proposal.facts.origin)?))) {
        Ok((payload, today)) => {
            let is_held = payload.is_some_and(|payload| {
                payload.needs_client || payload.headers.iter().any(|(name, _)| name == "upgrade")
            });
            let waiter = match proposal.facts.form {
                Form::Network if is_held => Some("a connection, which needs its client"),
                Form::Push if is_held => Some("a push over SSH or of over 1 MiB, which is not stored"),
                Form::Command | Form::Secret | Form::Statement | Form::Tool => Some("for a program inside a session"),
                Form::Network | Form::Push | Form::Edit => None,
            };
            waiter.map_or(Ok(()), |what| Err(anyhow!("{id} is {what}\nHave the session try again.")))?;
            today
        }
        Err(error) => {
            store.advance(id, state, Step::noting(ProposalState::Stale, first_line(error)))?;
            return tell_outcome(&mut store, id, None);
        }
    };
    if proposal.facts.form == Form::Edit {
        return tell_outcome(&mut store, id, guarded::apply_later(id, today)?);
    }
    let show = |bytes: &[u8]| match io::stdout().is_terminal() {
        _ if proposal.facts.form == Form::Push => {}
        true => drop(print(plain_lines(&String::from_utf8_lossy(bytes)))),
        false => drop(io::stdout().write_all(bytes)),
    };
    let problem = in_own_session("execute", &proposal, today, |broker| broker.execute(id, show))?;
    tell_outcome(&mut store, id, problem)
}

/// Exits with 1 if the outcome is still unknown.
pub fn resolve(context: &Context, Resolution { id, done, failed, key, comment }: Resolution) -> Result<u8> {
    let (mut store, proposal) = super::find(context, &id)?;
    let Proposal { id, state, facts, .. } = &proposal;
    ensure!(
        *state == ProposalState::Unknown,
        "{id} is {state}, so there is nothing to resolve\n`stockade log {id}` tells its story."
    );
    if done || failed {
        let text = format!("resolve {id} {}\n", proposal.digest);
        let proof = super::decide::proof(context, &proposal, &text, key.as_deref(), None)?.0;
        let has_people = facts.authority.reviewers.iter().any(|reviewer| !reviewer.is_automatic());
        let name = if has_people { facts.authority.admit(&proof).map_err(anyhow::Error::msg)? } else { &context.user };
        let note = format!("resolved by {name}{}", comment.map(|text| format!(": {text}")).unwrap_or_default());
        store.advance(
            id,
            *state,
            Step::noting(if done { ProposalState::Done } else { ProposalState::Failed }, note),
        )?;
    } else {
        store.payload(&proposal)?;
        if let Some(problem) =
            in_own_session("resolve", &proposal, reload(&facts.origin)?, |broker| broker.check_destination(id))?
        {
            say(&format!(
                "{id} is still unknown: {problem}\nLook at the destination yourself, then add --done or --failed."
            ));
            return Ok(1);
        }
    }
    print(plain(&latest(&store.get(id)?)))?;
    Ok(0)
}

fn latest(proposal: &Proposal) -> String {
    format!("{} is {}", proposal.id, proposal.steps.last().map(told).unwrap_or_default())
}

fn tell_outcome(store: &mut Proposals, id: &str, problem: Option<String>) -> Result<u8> {
    let proposal = store.get(id)?;
    let next = match (proposal.state, &problem) {
        (ProposalState::Unknown, _) => {
            format!("\nIt may have taken effect. Settle it with `stockade review resolve {id}`.")
        }
        (ProposalState::Stale, _) if proposal.facts.form == Form::Edit => {
            format!("\nIt will not be applied. `stockade review show {id} --reveal` still has its diff.")
        }
        (ProposalState::Stale, _) => "\nIt will never run. The same call makes a new proposal.".into(),
        (_, Some(problem)) => format!("\n{problem}"),
        _ => String::new(),
    };
    say(&format!("{}{next}", latest(&proposal)));
    Ok(u8::from(proposal.state != ProposalState::Done || problem.is_some()))
}

/// Returns the problem that `work` met, if any.
fn in_own_session(
    task: &str,
    proposal: &Proposal,
    (context, loaded, source): (Context, Loaded, Source),
    work: impl FnOnce(&Broker) -> Result<(), String>,
) -> Result<Option<String>> {
    let credentials = Credentials::load(&loaded, &keyring(&context, &loaded)?)?;
    if let Some(name) = proposal.facts.delivery.credential.as_ref().filter(|name| credentials.absent.contains(name)) {
        bail!("the key of the credential `{name}` is missing here\nRun this where the session's key can be read.");
    }
    let errand = Errand::start(&context, &loaded, source, credentials, &["review", task, &proposal.id])?;
    let problem = work(&errand.broker).err();
    errand.end(problem.is_none(), false).map(|()| problem)
}
