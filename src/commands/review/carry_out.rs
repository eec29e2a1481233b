//! `stockade review execute` and `resolve`. Each is a session of its own, with a gate and a log but no command.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use broker::{Broker, Credentials};
use clap::Args;
use ledger::{Form, Proposal, ProposalState, Proposals, Step, StoreError};
use profiles::Loaded;

use super::Stores;
use session::changes::guarded;
use session::context::Context;
use session::headless::HeadlessSession;
use session::keyring::keyring;
use session::output::first_line;
use session::output::{plain, plain_lines, print, say};
use session::review::origin::{Source, reload};
use views::sheet::describe_step;

#[derive(Args)]
pub struct Resolution {
    /// A proposal's id, or its start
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
pub fn execute(stores: &Stores, id: &str) -> Result<u8> {
    let (mut store, proposal) = stores.find(id)?;
    let (id, state) = (&proposal.id, proposal.state);
    if state != ProposalState::Approved {
        say(&format!("{id} is {state}, and only an approved proposal runs\n`stockade log {id}` tells its story."));
        return Ok(1);
    }
    // Its facts say which profile to load, so they are checked first.
    let checked = match store.payload(&proposal) {
        Err(altered @ StoreError::Altered) => Err(anyhow!(altered)),
        payload => match (payload?, &proposal.team) {
            (payload, Some(_)) => Ok((payload, profile_for(stores, &proposal)?)),
            (payload, None) => reload(&proposal.metadata.origin).map(|today| (payload, today)),
        },
    };
    let today = match checked {
        Ok((payload, today)) => {
            let is_held = payload.is_some_and(|payload| !proposal.metadata.can_be_replayed(&payload));
            let waiter = match proposal.metadata.form {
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
    if proposal.metadata.form == Form::Edit {
        return tell_outcome(&mut store, id, guarded::apply_later(id, today)?);
    }
    let show = |bytes: &[u8]| match io::stdout().is_terminal() {
        _ if proposal.metadata.form == Form::Push => {}
        true => drop(print(plain_lines(&String::from_utf8_lossy(bytes)))),
        false => drop(io::stdout().write_all(bytes)),
    };
    let problem = in_own_session("execute", &proposal, today, |broker| broker.execute(id, show))?;
    tell_outcome(&mut store, id, problem)
}

/// Exits with 1 if the outcome is still unknown.
pub fn resolve(stores: &Stores, Resolution { id, done, failed, key, comment }: Resolution) -> Result<u8> {
    let (mut store, proposal) = stores.find(&id)?;
    let context = &stores.context;
    let Proposal { id, state, metadata, .. } = &proposal;
    ensure!(
        *state == ProposalState::Unknown,
        "{id} is {state}, so there is nothing to resolve\n`stockade log {id}` tells its story."
    );
    let settled = if done { ProposalState::Done } else { ProposalState::Failed };
    if let Some(team) = proposal.team.as_ref().filter(|_| done || failed) {
        ensure!(team.may_decide, "you have no authority over this\nIt needs {}.", metadata.authority);
        store.advance(id, *state, Step::noting(settled, Step::resolution(comment)))?;
    } else if done || failed {
        let text = format!("resolve {id} {}\n", proposal.digest);
        let proof = super::decide::proof(context, &proposal, &text, key.as_deref(), None)?.0;
        let has_people = metadata.authority.reviewers.iter().any(|reviewer| !reviewer.is_automatic());
        let name =
            if has_people { metadata.authority.admit(&proof).map_err(anyhow::Error::msg)? } else { &context.user };
        let note = format!("resolved by {name}{}", comment.map(|text| format!(": {text}")).unwrap_or_default());
        store.advance(id, *state, Step::noting(settled, note))?;
    } else {
        store.payload(&proposal)?;
        if let Some(problem) =
            in_own_session("resolve", &proposal, profile_for(stores, &proposal)?, |broker| broker.resolve_unknown(id))?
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

fn profile_for(stores: &Stores, proposal: &Proposal) -> Result<(Context, Loaded, Source)> {
    let Some(team) = &proposal.team else { return reload(&proposal.metadata.origin) };
    let own = stores.own_profile()?;
    ensure!(
        own.1.profile.server.as_ref().is_some_and(|server| server.project() == team.project),
        "{} runs under your own profile and credentials, and yours is not for the project {}\nAdd -p with the profile that its session had.",
        proposal.id,
        team.project
    );
    Ok(own)
}

fn latest(proposal: &Proposal) -> String {
    format!("{} is {}", proposal.id, proposal.steps.last().map(describe_step).unwrap_or_default())
}

fn tell_outcome(store: &mut Proposals, id: &str, problem: Option<String>) -> Result<u8> {
    let proposal = store.get(id)?;
    let next = match (proposal.state, &problem) {
        (ProposalState::Unknown, _) => {
            format!("\nIt may have taken effect. Settle it with `stockade review resolve {id}`.")
        }
        (ProposalState::Stale, _) if proposal.metadata.form == Form::Edit => {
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
    work: impl FnOnce(&Broker) -> Result<(), broker::ReviewError>,
) -> Result<Option<String>> {
    let keyring = keyring(&context, &loaded)?;
    let credentials = Credentials::load(&loaded, &keyring)?;
    if let Some(name) = proposal.metadata.delivery.credential.as_ref().filter(|name| credentials.absent.contains(name))
    {
        bail!("the key of the credential `{name}` is missing here\nRun this where the session's key can be read.");
    }
    let headless =
        HeadlessSession::start(&context, &loaded, source, &keyring, credentials, &["review", task, &proposal.id])?;
    let problem = work(headless.broker()).err().map(|error| error.to_string());
    headless.end(problem.is_none(), false).map(|()| problem)
}
