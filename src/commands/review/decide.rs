//! `stockade review approve` and `reject`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use ledger::{Form, Proposal, ProposalState, Proposals, Ruling, Step};
use policy::Proof;

use super::Stores;
use crate::commands::confirm::types_yes;
use session::context::Context;
use session::output::{plain, print};
use session::review::{ruling, signature};
use views::sheet::Sheet;

#[derive(Args)]
pub struct Arguments {
    /// A proposal's id, or its start
    id: String,
    /// The digest that `review show` gave. Away from a terminal, an approval needs it
    #[arg(long)]
    digest: Option<String>,
    /// Decide as the holder of this SSH key
    #[arg(long, value_name = "FILE", conflicts_with = "signature")]
    key: Option<PathBuf>,
    /// Or hand in a signature that was made elsewhere
    #[arg(long, value_name = "FILE")]
    signature: Option<PathBuf>,
    /// For the record, and for the agent
    #[arg(long)]
    comment: Option<String>,
}

pub struct Decision<'a> {
    pub approves: bool,
    pub key: Option<&'a Path>,
    pub signature: Option<String>,
    pub comment: Option<String>,
    pub reading: Duration,
}

/// Exits with 1 if the user declines.
pub fn run(
    stores: &Stores,
    Arguments { id, digest, key, signature, comment }: Arguments,
    approves: bool,
) -> Result<u8> {
    let (mut store, proposal) = stores.find(&id)?;
    let (id, mut reading) = (&proposal.id, proposal.steps.first().map(Step::age).unwrap_or_default());
    let read = |path: PathBuf| profiles::read_text(&path).with_context(|| format!("cannot read {}", path.display()));
    let signature = signature.map(read).transpose()?;
    if let Some(digest) = digest {
        proposal.check_digest(&digest).map_err(anyhow::Error::msg)?;
    } else if approves && signature.is_none() && proposal.state == ProposalState::Pending {
        let advice = format!("Read it with `stockade review show {id}`, and give the digest from there.");
        ensure!(
            io::stdin().is_terminal() && io::stdout().is_terminal(),
            "away from a terminal, an approval needs --digest\n{advice}"
        );
        print(Sheet::of(&mut store, proposal.clone(), false)?.lines().join("\n"))?;
        let shown = Instant::now();
        if !types_yes("Approve this, once?")? {
            print("Not approved.")?;
            return Ok(1);
        }
        reading = shown.elapsed();
    }
    decide(stores, &mut store, &proposal, Decision { approves, key: key.as_deref(), signature, comment, reading })
}

/// An edit that is approved is applied at once. Returns 1 if that fails.
pub fn decide(stores: &Stores, store: &mut Proposals, proposal: &Proposal, decision: Decision<'_>) -> Result<u8> {
    let Decision { approves, key, signature, comment, reading } = decision;
    let Proposal { id, metadata, .. } = proposal;
    if approves {
        store.payload(proposal)?;
    }
    ensure!(
        proposal.team.is_none() || (key.is_none() && signature.is_none()),
        "a team's server knows you by your login, and not by a key\nLeave the key out."
    );
    let (proof, signature) = proof(&stores.context, proposal, &proposal.signed_text(approves), key, signature)?;
    let decided = store.rule(id, Ruling { signature, comment, ..ruling(proposal, approves, proof, reading) })?;
    let so_far: Vec<_> = decided.rulings().map(|ruling| ruling.reviewer.as_str()).collect();
    Ok(print(plain(&match decided.state {
        ProposalState::Approved if metadata.form == Form::Edit && proposal.team.is_some() => {
            format!("{id} is approved. Where it was proposed, `stockade review execute {id}` applies it.")
        }
        ProposalState::Approved if metadata.form == Form::Edit => return super::carry_out::execute(stores, id),
        ProposalState::Approved if metadata.form != Form::Network => format!(
            "{id} is approved, for {}. If it is held it goes on now; otherwise a retry runs it.",
            humantime::format_duration(metadata.approved_for)
        ),
        ProposalState::Pending => {
            format!("{id} is still pending: it needs {}, and has that of {}.", metadata.authority, so_far.join(", "))
        }
        ProposalState::Approved => format!(
            "{id} is approved, for {}. A held call goes on now; otherwise a retry or `stockade review execute {id}` runs it.",
            humantime::format_duration(metadata.approved_for)
        ),
        state => format!("{id} is {state}."),
    }))
    .map(|()| 0)?)
}

/// Who says `text`: the holder of `key` or the maker of `signature`, or else this user. Returns the signature too.
pub fn proof(
    context: &Context,
    proposal: &Proposal,
    text: &str,
    key: Option<&Path>,
    signature: Option<String>,
) -> Result<(Proof, Option<String>)> {
    let here = &context.workspace.root;
    let Some(signature) = key.map(|key| signature::sign(here, key, text)).transpose()?.or(signature) else {
        return Ok((Proof::User(context.user.clone()), None));
    };
    let keys = proposal.metadata.authority.reviewers.iter().flat_map(|reviewer| &reviewer.proofs).filter_map(|proof| {
        match proof {
            Proof::Key(key) => Some(key.as_str()),
            _ => None,
        }
    });
    Ok((Proof::Key(signature::signer(here, keys, text, &signature)?.into()), Some(signature)))
}
