//! What waits for a person, as it changes; and all that has been proposed.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, State};
use axum::response::{Html, Response};
use ledger::wire::Page;
use ledger::{Proposal, ProposalState};
use maud::{Markup, html};
use policy::word;
use serde::Deserialize;
use views::plain;

use super::frame;
use crate::access::Caller;
use crate::app::{App, Known, Shared};
use crate::db::Transaction;
use crate::fault::Result;
use crate::store::news::{MAX_WAIT, News};
use crate::store::proposals::{self, Search};

const ROWS: usize = 50;

const PARTS: [(ProposalState, &str); 4] = [
    (ProposalState::Unknown, "Outcome unknown: somebody must look"),
    (ProposalState::Pending, "Waiting for review"),
    (ProposalState::Approved, "Approved, and not yet run"),
    (ProposalState::Executing, "Running"),
];

#[derive(Deserialize)]
pub struct Seen {
    #[serde(default)]
    seen: String,
}

pub async fn page(State(app): Shared, Extension(caller): Known) -> Result<Response> {
    let (_, list) = look(&app, &caller).await?;
    Ok(frame::page(Some(&caller), "Inbox", html! { h1 { "Inbox" } div #live aria-live="polite" { (list) } }))
}

/// Answers once the list is no longer the one that was seen.
pub async fn live(
    State(app): Shared,
    Extension(caller): Known,
    Query(Seen { seen }): Query<Seen>,
) -> Result<Html<String>> {
    let (_, list) = News::wait(&app, "", MAX_WAIT, || look(&app, &caller), |(tag, _)| *tag != seen).await?;
    Ok(Html(list.into_string()))
}

pub async fn history(
    State(app): Shared,
    Extension(caller): Known,
    Query(Search { state, cursor, .. }): Query<Search>,
) -> Result<Response> {
    let (own, search) =
        (Arc::clone(&caller), Search { state, cursor, newest_first: true, limit: Some(ROWS), ..Search::default() });
    let Page { items, next } = app.read(move |db, app| found(db, app, &own, &search)).await?;
    let path = state.map_or("/proposals?".into(), |state| format!("/proposals?state={state}&"));
    let content = html! {
        h1 { "History" @if let Some(state) = state { ": " (state) } }
        @if items.is_empty() { p.empty { "Nothing has been proposed." } }
        (list(&items))
        (frame::more(&path, next.as_ref(), "Earlier"))
    };
    Ok(frame::page(Some(&caller), "History", content))
}

fn found(db: &mut Transaction, app: &App, caller: &Caller, search: &Search) -> Result<Page<Proposal>> {
    let Page { items, next } = proposals::search(db, caller, search)?;
    Ok(Page { items: items.into_iter().map(|stored| stored.shown_to(app, caller)).collect(), next })
}

/// The list, and a tag that changes with it.
async fn look(app: &Arc<App>, caller: &Arc<Caller>) -> Result<(String, Markup)> {
    let caller = Arc::clone(caller);
    app.read(move |db, app| {
        let search = |state| Search { state: Some(state), limit: Some(ROWS), ..Search::default() };
        let pages = PARTS.iter().map(|(state, _)| found(db, app, &caller, &search(*state))).collect::<Result<Vec<_>>>()?;
        let parts = html! {
            @if caller.projects.is_empty() {
                p.empty { "You belong to no project. Ask an administrator to add one of your groups to one." }
            } @else if pages.iter().all(|page| page.items.is_empty()) {
                p.empty { "Nothing waits. New proposals appear here by themselves." }
            }
            @for ((state, title), Page { items, next }) in PARTS.iter().zip(&pages).filter(|(_, page)| !page.items.is_empty()) {
                section class=(state) {
                    h2 { (title) }
                    (list(items))
                    @if next.is_some() { p { a href={ "/proposals?state=" (state) } { "These are the oldest " (ROWS) ". See all" } } }
                }
            }
        };
        let (tag, count) = (ledger::digest(parts.0.as_bytes()), pages.iter().take(2).map(|page| page.items.len()).sum::<usize>());
        Ok((tag.clone(), html! { div data-tag=(tag) data-count=(count) { (parts) } }))
    })
    .await
}

pub fn list(proposals: &[Proposal]) -> Markup {
    html! {
        ul.cards {
            @for proposal in proposals {
                @let action = &proposal.metadata.action;
                li class=(proposal.state) {
                    a.row id=(proposal.id) href={ "/proposals/" (proposal.id) } {
                        b { (plain(&format!("{:.300}", ledger::mask(&proposal.title())))) }
                        span { (plain(&format!("{:.300}", ledger::mask(&proposal.metadata.effect)))) }
                        small {
                            span.tag { (proposal.state) }
                            span.tag.(word(action.environment)) { (word(action.environment)) }
                            span.tag { "tier " (action.tier) }
                            @if let Some(team) = &proposal.team { (team.project) ", from " (plain(&team.sender)) ", " }
                            @if let Some(first) = proposal.steps.first() { (frame::time(&first.at)) }
                        }
                        @if let Some(decision) = views::sheet::decision(proposal) { small { (plain(&format!("{decision:.300}"))) } }
                    }
                }
            }
        }
    }
}
