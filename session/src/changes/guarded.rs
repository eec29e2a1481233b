//! The finished change to guarded files is one proposal. Until that is approved, the files are as they were.

use anyhow::{Context as _, Result, anyhow};
use broker::{Authorizer, Escalation, Request, Requester, ReviewRequest, Staleness};
use ipc::{Presence, Refusal};
use ledger::{Form, Payload, Proposal, ProposalState};
use policy::LocalCall;
use profiles::{Environment, Loaded, ResourceKind, Verb};
use workspace::{Edits, Journal, Role};

use super::diff::unified;
use crate::context::Context;
use crate::context::trusted::TrustRecord;
use crate::headless::HeadlessSession;
use crate::output::{counted, say};
use crate::review::origin::Source;

pub fn find(context: &Context, journal: &mut Journal, until: Option<i64>) -> Result<Edits> {
    journal.settle_for_good(until).context("cannot write the journal")?;
    let mut edits = Edits::of_session(journal, &context.workspace, until)?;
    edits.open.retain(|edit| !TrustRecord::is_own_and_trusted(context, edit.path()));
    tell_of_commits(context, &edits);
    Ok(edits)
}

pub fn tell_of_commits(context: &Context, edits: &Edits) {
    if !edits.committed.is_empty() {
        say(&format!(
            "the session committed changes to guarded files, which nobody has reviewed\n{}A push of them from a session needs review. Read them before you push them yourself.",
            context.listed(&edits.committed)
        ));
    }
    if !edits.merging.is_empty() {
        say(&format!(
            "these guarded files are part of an unfinished merge or rebase, and nobody has reviewed their changes\n{}They stay as they are, so that git can go on. Read them before you commit them.",
            context.listed(&edits.merging)
        ));
    }
}

/// Proposes them, and leaves the files as they were, unless an approval comes by the time that `ask` returns.
pub fn settle(
    context: &Context,
    authorizer: &Authorizer,
    edits: &Edits,
    journal: &mut Journal,
    ask: impl FnOnce(&str),
) -> Result<()> {
    let id = match propose(context, authorizer, edits) {
        Ok(None) => return Ok(()),
        Ok(Some(id)) => id,
        Err(refusal) => return put_beside(context, edits, journal, &format!("{refusal:#}")),
    };
    edits.put(|edit| &edit.old, journal)?;
    ask(&id);
    let added = edits.added(&context.workspace);
    if !apply_if_approved(context, authorizer, &id, journal)? && !added.is_empty() {
        say(&format!(
            "git's index still holds the unreviewed edit of\n{}To remove it from the index, use `git restore --staged`.",
            context.listed(&added)
        ));
    }
    Ok(())
}

/// `None` if it needs no review.
pub fn propose(context: &Context, authorizer: &Authorizer, edits: &Edits) -> Result<Option<String>> {
    if edits.open.is_empty() {
        return Ok(None);
    }
    let body = edits.to_bytes().context("the edit cannot be proposed")?;
    let names: Vec<_> = edits.open.iter().map(|edit| context.shown(edit.path())).collect();
    let is_iam = names.iter().any(|name| name.split(['/', '.', '-']).any(|word| word == "iam" || word == "policy"));
    let kind = if is_iam { ResourceKind::IamPolicy } else { ResourceKind::CiConfig };
    let mut local = LocalCall::new(Verb::Write, kind, names.join(", "), 2);
    (local.action.environment, local.action.branch) = (Environment::Unspecified, context.workspace.branch());

    let mut evidence: String =
        edits.open.iter().zip(&names).map(|(edit, name)| unified(name, edit.old.as_ref(), edit.new.as_ref())).collect();
    let mentions = edits.mentions(&context.workspace);
    if !mentions.is_empty() {
        evidence += &format!(
            "\nAs a hint of its reach, these tracked files name a changed file:\n{}",
            context.listed(&mentions)
        );
    }
    let effect = format!("{} in the workspace, as below", counted(names.len(), "guarded file") + " changed");
    let draft = ReviewRequest::local(Form::Edit, effect, &body, evidence).with_body(body);
    match authorizer.authorize(Request::Local(local), Escalation::Propose(draft, &SetAside(context))) {
        Ok(_) => Ok(None),
        Err(Refusal::Denied { proposal: Some(id), .. }) => {
            if authorizer.proposal(&id).is_ok_and(|proposal| proposal.team.is_some()) {
                super::set_aside::remember(context, &id);
            }
            Ok(Some(id))
        }
        Err(refusal) => Err(anyhow!(refusal.brief())),
    }
}

/// Whether it did.
pub fn apply_if_approved(context: &Context, authorizer: &Authorizer, id: &str, journal: &mut Journal) -> Result<bool> {
    let is_approved = authorizer.proposal(id)?.state == ProposalState::Approved;
    Ok(is_approved
        && apply(context, authorizer, id, journal).inspect_err(|problem| say(&format!("{problem:#}"))).is_ok())
}

/// In a session of its own, so that it can be undone. Returns the problem, if any.
pub fn apply_later(id: &str, context: &Context, loaded: &Loaded, source: Source) -> Result<Option<String>> {
    let header = super::header(context, loaded, &source, Role::Restore);
    let headless = HeadlessSession::without_credentials(context, loaded, source, &["review", "execute", id])?;
    let mut journal = context.journals().begin(&headless.id, header, u64::MAX);
    let problem =
        apply(context, headless.broker().authorizer(), id, &mut journal).err().map(|error| format!("{error:#}"));
    journal.finish(None)?;
    headless.end(problem.is_none(), false).map(|()| problem)
}

fn apply(context: &Context, authorizer: &Authorizer, id: &str, journal: &mut Journal) -> Result<()> {
    let mut permit = authorizer.redeem(id, &SetAside(context))?;
    let approval = permit.take_approval().context("its approval is missing")?;
    let put = |edits: Edits| Ok(edits.put(|edit| &edit.new, journal).map(|()| edits.is_rebased)?);
    let applied = applicable(context, approval.payload()).and_then(put);
    match &applied {
        Ok(false) => approval.settle(ProposalState::Done, "the edit is applied"),
        Ok(true) => {
            approval.settle(ProposalState::Done, "the edit is applied, and merged with later changes to its files")
        }
        Err(error) => approval.settle(ProposalState::Failed, &error.to_string()),
    }
    applied.map(drop)
}

pub fn edits_in(payload: &Payload) -> Result<Edits> {
    Edits::from_bytes(&payload.body).map_err(|cause| anyhow!("its edit cannot be read: {cause}"))
}

fn applicable(context: &Context, payload: &Payload) -> Result<Edits> {
    edits_in(payload)?
        .rebased()
        .map_err(|path| anyhow!("{} has changed since, and the edit no longer fits", context.shown(&path)))
}

/// An edit never waits for its reviewer. It is set aside, and applied if an approval comes.
struct SetAside<'a>(&'a Context);

impl Requester for SetAside<'_> {
    fn presence(&self) -> Presence {
        Presence::Gone
    }

    fn check_state(&self, _: &Proposal, payload: &Payload) -> Result<(), Staleness> {
        applicable(self.0, payload).map(drop).map_err(|error| Staleness::Reported(error.into()))
    }
}

/// With no proposal to keep the edit in, each file's new version goes beside it.
pub fn put_beside(context: &Context, edits: &Edits, journal: &mut Journal, why: &str) -> Result<()> {
    let changed = edits.open.iter().filter(|edit| edit.new.is_some());
    let aside = changed.map(|edit| workspace::quarantine(edit.path(), journal)).collect::<Result<Vec<_>, _>>()?;
    edits.put(|edit| &edit.old, journal)?;
    say(&format!(
        "{}\nThe guarded files are as they were. The session's versions are beside them:\n{}",
        why.trim_end(),
        context.listed(&aside)
    ));
    Ok(())
}
