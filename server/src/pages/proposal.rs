//! One proposal: all that a reviewer needs, and then the form that decides it.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::response::{Redirect, Response};
use axum::{Extension, Form};
use ledger::ProposalState::{Approved, Done, Failed, Pending, Unknown};
use ledger::wire::{RulingRequest, StepRequest};
use ledger::{Proposal, random_hex};
use maud::{Markup, html};
use serde::Deserialize;
use views::plain;
use views::sheet::{Quote, Sheet, describe_step};

use super::{inbox, layout};
use crate::access::Caller;
use crate::app::{Authenticated, SharedState};
use crate::db::now;
use crate::error::{Forbidden, Result};
use crate::store::{proposals, transitions};

#[derive(Deserialize)]
pub struct ProposalPageQuery {
    #[serde(default)]
    reveal: bool,
}

#[derive(Deserialize)]
pub struct DecisionForm {
    choice: FormChoice,
    digest: String,
    /// A form that is sent twice counts once.
    nonce: String,
    /// When the page was made.
    shown: i64,
    comment: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum FormChoice {
    Approve,
    Reject,
    Done,
    Failed,
}

pub async fn page(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Path(id): Path<String>,
    Query(ProposalPageQuery { reveal }): Query<ProposalPageQuery>,
) -> Result<Response> {
    let own = Arc::clone(&caller);
    let read = app.read(move |db, site| {
        let stored = proposals::get(db, &own, &id)?;
        let payload =
            proposals::payload(db, &stored)?.map(|payload| Ok(payload.payload_of(&stored.proposal)?)).transpose();
        let earlier =
            proposals::precedents(db, &own, &stored)?.into_iter().map(|earlier| earlier.shown_to(site, &own)).collect();
        let is_own = stored.owner == own.id;
        let sheet = Sheet::new(stored.shown_to(site, &own), payload, earlier, reveal)?;
        Ok((content(&sheet, form(&sheet.proposal, &own, is_own)?), id))
    });
    let (content, id) = read.await?;
    Ok(layout::page(Some(&caller), &id, content))
}

fn content(sheet: &Sheet, form: Markup) -> Markup {
    let Proposal { id, state, digest, metadata, steps, team, .. } = &sheet.proposal;
    let details = html! {
        p.crumb { span.tag.(state) { (state) } " " (id) @if let Some(team) = team { " in " (team.project) } }
        h1.call { (plain(&sheet.title())) }
        @if *state == Unknown {
            p.alert role="alert" { "This was sent, and nobody knows whether it took effect. The same call is blocked until a reviewer checks the destination and records the outcome here." }
        }
        @if sheet.earlier.iter().any(|earlier| earlier.state == Unknown) {
            p.alert role="alert" { "An earlier call to the same target may have taken effect. See below." }
        }
        @if let Some(next) = next_step(&sheet.proposal) { p.alert { (next) } }
        dl {
            @for (label, text) in sheet.rows() { dt { (label) } dd { (plain(&text)) } }
            dt { "Session" }
            dd { a href={ "/sessions/" (ledger::TokenKey::escape(&metadata.session).replace('/', "%2F")) } { (plain(&metadata.session)) } }
            dt { "Digest" }
            dd { code { (digest) } }
        }
        @for part in sheet.quotes() { (quote(id, &part)) }
        @if !sheet.earlier.is_empty() {
            h2 { "Earlier, for the same target" }
            (inbox::list(&sheet.earlier))
        }
        @if steps.iter().skip(1).any(|step| step.unverified.is_none()) {
            h2 { "So far" }
            ol.timeline {
                @for step in steps.iter().filter(|step| step.unverified.is_none()) {
                    li class=(step.state) { (layout::time(&step.at)) p { (layout::lines(&describe_step(step))) } }
                }
            }
        }
    };
    html! { div #live data-live { (details) } (form) }
}

/// For one that no session may be waiting for.
fn next_step(Proposal { id, state, metadata, .. }: &Proposal) -> Option<Markup> {
    let command = html! { code { "stockade review execute " (id) } };
    match (state, metadata.form) {
        (Pending | Approved, ledger::Form::Edit) => Some(html! {
            @if *state == Approved { "This edit is approved, and not yet applied. " } @else { "Approving this edit does not apply it at once. " }
            "The next session in " (plain(&metadata.workspace)) " applies it, on the machine that sent it. To apply it sooner, run " (command) " there."
        }),
        (Approved, ledger::Form::Network | ledger::Form::Push) => Some(
            html! { "If its session is no longer waiting, it runs when the session tries again, or when someone runs " (command) "." },
        ),
        (Approved, _) => Some(html! { "If its session is no longer waiting, it runs when the session tries again." }),
        _ => None,
    }
}

fn quote(id: &str, Quote { title, text, is_diff, is_masked }: &Quote) -> Markup {
    // The gate indents the diff of a push.
    let class =
        |line: &str| match line.strip_prefix("  ").filter(|_| title.contains("gate")).unwrap_or(line).chars().next() {
            Some('+') => Some("added"),
            Some('-') => Some("removed"),
            Some('@') => Some("hunk"),
            _ => None,
        };
    html! {
        h2 { (plain(title)) }
        @if *is_masked { p { "Part of this looks like a secret, and is masked. " a href={ "/proposals/" (id) "?reveal=true" } { "Reveal it" } } }
        @if *is_diff {
            pre { @for line in text.split_terminator('\n') { span class=[class(line)] { (shown(line)) "\n" } } }
        } @else if !text.is_empty() {
            pre { @for line in text.split_terminator('\n') { (shown(line)) "\n" } }
        }
    }
}

fn shown(line: &str) -> String {
    plain(&line.replace('\t', "    "))
}

fn form(proposal: &Proposal, caller: &Caller, is_own: bool) -> Result<Markup> {
    let may_decide = proposal.team.as_ref().is_some_and(|team| team.may_decide);
    let may_reject = may_decide || is_own || caller.is_administrator();
    let choices: &[_] = match proposal.state {
        Pending if inbox::is_theirs(proposal, caller) => &[("approve", "Approve, once"), ("reject", "Reject")],
        Pending | Approved if may_reject => &[("reject", "Reject")],
        Unknown if may_decide => &[("done", "It took effect"), ("failed", "It did not")],
        _ => &[],
    };
    let note = match proposal.state {
        Pending | Unknown if !may_decide => format!("This is not yours to decide: it needs {}.", proposal.needs()),
        Pending if !inbox::is_theirs(proposal, caller) => {
            "You have approved this. It still needs another reviewer's approval.".into()
        }
        _ => String::new(),
    };
    let nonce = random_hex(16)?;
    Ok(html! {
        div #decide data-live={ (choices.len()) (proposal.state) (note) } {
            @if !note.is_empty() { p.empty { (plain(&note)) } }
            @if !choices.is_empty() {
                form.decide method="post" action={ "/proposals/" (proposal.id) } {
                    (layout::csrf(caller))
                    input type="hidden" name="digest" value=(proposal.digest);
                    input type="hidden" name="nonce" value=(nonce);
                    input type="hidden" name="shown" value=(now());
                    label for="comment" { "Comment, for the record and for the agent" }
                    textarea #comment name="comment" rows="2" maxlength="4000" {}
                    @for (choice, label) in choices { button class=(choice) name="choice" value=(choice) { (label) } }
                }
            }
        }
    })
}

pub async fn decide(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Path(id): Path<String>,
    Form(form): Form<DecisionForm>,
) -> Result<Redirect> {
    let DecisionForm { choice, digest, nonce, shown, comment } = form;
    // After the back button, another choice is another act.
    let nonce = format!("{nonce} {}", choice as u8);
    let comment = comment.map(|text| text.trim().replace("\r\n", "\n")).filter(|text| !text.is_empty());
    let changed = app.write(move |db, site| match choice {
        FormChoice::Approve | FormChoice::Reject => {
            let reading_ms = now().saturating_sub(shown).try_into().ok();
            transitions::rule(
                db,
                site,
                &caller,
                &id,
                RulingRequest { nonce, approves: choice == FormChoice::Approve, digest, comment, reading_ms },
            )
        }
        FormChoice::Done | FormChoice::Failed => {
            if proposals::get(db, &caller, &id)?.authority_of(site, &caller).is_none() {
                return Err(Forbidden::NotAReviewer.into());
            }
            let to = if choice == FormChoice::Done { Done } else { Failed };
            let note = Some(ledger::Step::resolution(comment));
            let request = StepRequest {
                nonce,
                from: Unknown,
                to,
                note,
                executor: None,
                executing_seconds: None,
                unverified: None,
            };
            transitions::advance(db, site, &caller, &id, request)
        }
    });
    Ok(Redirect::to(&format!("/proposals/{}#decided", changed.await?.proposal.id)))
}
