//! Automatic reviewers: programs of the host that read a proposal as JSON, and print a decision.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use ledger::{Proposal, ProposalState, Proposals, Step};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use policy::{Proof, Reviewer};
use profiles::Review;
use serde::Deserialize;

use super::origin::Source;
use crate::keyring::host_command;
use crate::output::first_line;
use views::sheet::Sheet;

const MAX_OUTPUT: u64 = 64 << 10;

#[derive(Deserialize)]
struct Reply {
    decision: ProgramVerdict,
    comment: Option<String>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ProgramVerdict {
    Approve,
    Reject,
    Pass,
}

/// In turn, until one decides. Whatever goes wrong, the proposal stays pending, and a person sees why.
pub fn ask_each(mut store: Proposals, review: &Review, source: &Source, proposal: &Proposal) {
    if !may_be_asked(&mut store, proposal) {
        let note = "no program was asked: a call to this target was rejected by a person, or may have run";
        return drop(store.advance(&proposal.id, ProposalState::Pending, Step::noting(ProposalState::Pending, note)));
    }
    let is_a_client = |name: &str| review.reviewers.get(name).is_some_and(|settings| settings.sdk);
    let is_a_program = |reviewer: &Reviewer| reviewer.is_automatic() && !is_a_client(&reviewer.name);
    for reviewer in proposal.metadata.authority.reviewers.iter().filter(|reviewer| is_a_program(reviewer)) {
        let Err(error) = ask(review, source, &mut store, &proposal.id, &reviewer.name) else { return };
        let note =
            format!("the automatic reviewer {} passed it on: {:.500}", reviewer.name, ledger::mask(&first_line(error)));
        let _ = store.advance(&proposal.id, ProposalState::Pending, Step::noting(ProposalState::Pending, note));
    }
}

/// Not if a person has rejected a call to the same target, or if one may have run.
pub fn may_be_asked(store: &mut Proposals, proposal: &Proposal) -> bool {
    let is_a_persons = |earlier: &Proposal| match earlier.state {
        ProposalState::Rejected => {
            earlier.rulings().any(|ruling| !ruling.approves && !matches!(ruling.proof, Proof::Automatic(_)))
        }
        state => state == ProposalState::Unknown,
    };
    store.precedents(proposal).is_ok_and(|earlier| !earlier.iter().any(is_a_persons))
}

/// Records the decision of the automatic reviewer `name`. Returns the proposal as it then is.
pub fn rule(
    store: &mut Proposals,
    proposal: &Proposal,
    name: &str,
    approves: bool,
    comment: Option<String>,
    reading: Duration,
) -> Result<Proposal> {
    let ruling = super::ruling(proposal, approves, Proof::Automatic(name.into()), reading);
    Ok(store.rule(&proposal.id, ledger::Ruling { comment: comment.as_deref().map(shortened), ..ruling })?)
}

fn shortened(comment: &str) -> String {
    format!("{:.1000}", ledger::mask(comment))
}

fn ask(review: &Review, source: &Source, store: &mut Proposals, id: &str, name: &str) -> Result<()> {
    let settings = review.reviewers.get(name).context("it is not in the profile")?;
    let (proposal, started) = (store.get(id)?, Instant::now());
    let input = Sheet::of(store, proposal.clone(), false)?.json().to_string() + "\n";
    let output = run(
        host_command(settings.command.as_deref().unwrap_or_default(), source.workspace(), &source.writable)?,
        &input,
        settings.timeout(),
    )?;
    let Reply { decision, comment } = serde_json::from_str(&output).context("its output is no decision")?;
    ensure!(decision != ProgramVerdict::Pass, comment.as_deref().map_or_else(|| "it gave no reason".into(), shortened));
    rule(store, &proposal, name, decision == ProgramVerdict::Approve, comment, started.elapsed()).map(drop)
}

/// Its streams are files, so that neither side can stall the other.
fn run(mut command: Command, input: &str, time_limit: Duration) -> Result<String> {
    let (mut stdin, stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind())?;
    let mut child =
        command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).process_group(0).spawn()?;
    let (started, is_flooding) =
        (Instant::now(), |file: &File| file.metadata().is_ok_and(|status| status.len() > MAX_OUTPUT));
    let status = loop {
        let status = child.try_wait()?;
        let floods = is_flooding(&stdout) || is_flooding(&stderr);
        if let (Some(status), false) = (status, floods) {
            break status;
        }
        if floods || started.elapsed() > time_limit {
            if status.is_none() {
                killpg(Pid::from_raw(child.id().try_into()?), Signal::SIGKILL)?;
                child.wait()?;
            }
            ensure!(!floods, "it printed more than 64 KiB");
            bail!("it gave no answer in {}", humantime::format_duration(time_limit));
        }
        std::thread::sleep(Duration::from_millis(5));
    };
    let text = |mut file: File| file.rewind().and_then(|()| std::io::read_to_string(file));
    ensure!(status.success(), "it ended with {status}: {}", text(stderr)?.lines().last().unwrap_or_default());
    Ok(text(stdout)?)
}
