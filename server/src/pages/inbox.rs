//! The inbox, which lists the open proposals and updates itself, and the history, which lists them all.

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

use super::layout;
use crate::access::Caller;
use crate::app::{AppState, Authenticated, SharedState};
use crate::db::Transaction;
use crate::error::Result;
use crate::site::Site;
use crate::store::change_feed::{ANY, MAX_WAIT};
use crate::store::proposals::{self, ProposalQuery};

const ROWS: usize = 50;

const PARTS: [(ProposalState, &str); 4] = [
    (ProposalState::Unknown, "Outcome unknown: somebody must look"),
    (ProposalState::Pending, "Waiting for review"),
    (ProposalState::Approved, "Approved, and not yet run"),
    (ProposalState::Executing, "Running"),
];

#[derive(Deserialize)]
pub struct InboxQuery {
    #[serde(default)]
    seen: String,
}

pub async fn page(State(app): SharedState, Extension(caller): Authenticated) -> Result<Response> {
    let (_, list) = render_inbox(&app, &caller).await?;
    Ok(layout::page(Some(&caller), "Inbox", html! { h1 { "Inbox" } div #live aria-live="polite" { (list) } }))
}

/// Answers once the list is no longer the one that was seen.
pub async fn live(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Query(InboxQuery { seen }): Query<InboxQuery>,
) -> Result<Html<String>> {
    let (_, list) = app.changes.wait(ANY, MAX_WAIT, || render_inbox(&app, &caller), |(tag, _)| *tag != seen).await?;
    Ok(Html(list.into_string()))
}

pub async fn history(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Query(ProposalQuery { state, cursor, .. }): Query<ProposalQuery>,
) -> Result<Response> {
    let own = Arc::clone(&caller);
    let search = ProposalQuery { state, cursor, newest_first: true, limit: Some(ROWS), ..ProposalQuery::default() };
    let Page { items, next } = app.read(move |db, site| find(db, site, &own, &search)).await?;
    let path = state.map_or("/proposals?".into(), |state| format!("/proposals?state={state}&"));
    let content = html! {
        h1 { "History" @if let Some(state) = state { ": " (state) } }
        @if items.is_empty() { p.empty { "Nothing has been proposed." } }
        (list(&items))
        (layout::more(&path, next.as_ref(), "Earlier"))
    };
    Ok(layout::page(Some(&caller), "History", content))
}

fn find(db: &mut Transaction, site: &Site, caller: &Caller, search: &ProposalQuery) -> Result<Page<Proposal>> {
    let Page { items, next } = proposals::search(db, caller, search)?;
    Ok(Page { items: items.into_iter().map(|stored| stored.shown_to(site, caller)).collect(), next })
}

/// The list, and a tag that changes with it.
async fn render_inbox(app: &Arc<AppState>, caller: &Arc<Caller>) -> Result<(String, Markup)> {
    let caller = Arc::clone(caller);
    app.read(move |db, site| {
        let search = |state| ProposalQuery { state: Some(state), limit: Some(ROWS), ..ProposalQuery::default() };
        let pages = PARTS.iter().map(|(state, _)| find(db, site, &caller, &search(*state))).collect::<Result<Vec<_>>>()?;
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
        let tag = ledger::digest(parts.0.as_bytes());
        let count: usize = pages.iter().take(2).map(|page| page.items.len()).sum();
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
                            @if let Some(first) = proposal.steps.first() { (layout::time(&first.at)) }
                        }
                        @if let Some(decision) = views::sheet::decision(proposal) { small { (plain(&format!("{decision:.300}"))) } }
                    }
                }
            }
        }
    }
}
