//! The finished change to guarded files is one proposal. Until that is approved, the files are as they were.

use anyhow::Result;
use broker::{Door, Inquiry};
use ledger::{Form, Payload, ProposalState};
use policy::LocalCall;
use profiles::{Environment, Loaded, ResourceKind, Verb};
use workspace::{Edits, Journal, Role};

use super::diff::unified;
use crate::context::Context;
use crate::headless::HeadlessSession;
use crate::output::{counted, say};
use crate::review::origin::Source;

pub fn find(context: &Context, journal: &Journal, until: Option<i64>) -> Result<Edits> {
    let edits = Edits::of_session(journal, &context.workspace, until)?;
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
}

/// Proposes them, and leaves the files as they were, unless an approval comes by the time that `ask` returns.
pub fn settle(
    context: &Context,
    door: &Door,
    edits: &Edits,
    journal: &mut Journal,
    ask: impl FnOnce(&str),
) -> Result<()> {
    let id = match propose(context, door, edits) {
        Ok(None) => return Ok(()),
        Ok(Some(id)) => id,
        Err(refusal) => return put_beside(context, edits, journal, &refusal),
    };
    edits.put(|edit| &edit.old, journal)?;
    ask(&id);
    let added = edits.added(&context.workspace);
    if !apply_if_approved(context, door, &id, journal)? && !added.is_empty() {
        say(&format!(
            "git's index still holds the unreviewed edit of\n{}`git restore --staged` takes it out.",
            context.listed(&added)
        ));
    }
    Ok(())
}

/// `None` if it needs no review.
pub fn propose(context: &Context, door: &Door, edits: &Edits) -> Result<Option<String>, String> {
    if edits.open.is_empty() {
        return Ok(None);
    }
    let body = edits.to_bytes().map_err(|cause| format!("the edit cannot be proposed: {cause}"))?;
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
    let inquiry = Inquiry { local, form: Form::Edit, effect, call: body.clone(), evidence, state_digest: None, body };
    Ok(door.propose(inquiry)?.map(|(_, proposal)| proposal.id))
}

/// Whether it did.
pub fn apply_if_approved(context: &Context, door: &Door, id: &str, journal: &mut Journal) -> Result<bool> {
    let is_approved = door.proposal(id).map_err(anyhow::Error::msg)?.state == ProposalState::Approved;
    Ok(is_approved && apply(context, door, id, journal).inspect_err(|problem| say(problem)).is_ok())
}

/// In a session of its own, so that it can be undone. Returns the problem, if any.
pub fn apply_later(id: &str, (context, loaded, source): (Context, Loaded, Source)) -> Result<Option<String>> {
    let header = super::header(&context, &loaded, &source, Role::Restore);
    let headless = HeadlessSession::without_credentials(&context, &loaded, source, &["review", "execute", id])?;
    let mut journal = context.journals().begin(&headless.id, header, u64::MAX);
    let problem = apply(&context, &headless.broker().door(), id, &mut journal).err();
    journal.finish(None)?;
    headless.end(problem.is_none(), false).map(|()| problem)
}

fn apply(context: &Context, door: &Door, id: &str, journal: &mut Journal) -> Result<(), String> {
    let edits = |payload: &Payload| {
        Edits::from_bytes(&payload.body).map_err(|cause| format!("its edit cannot be read: {cause}"))
    };
    let is_same = |payload: &Payload| {
        edits(payload)?.changed_file().map_or(Ok(()), |path| Err(format!("{} has changed since", context.shown(path))))
    };
    door.carry_out(id, is_same, |payload| {
        edits(payload)?
            .put(|edit| &edit.new, journal)
            .map(|()| "the edit is applied".into())
            .map_err(|error| error.to_string())
    })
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
