//! The inbox, which lists the open proposals with the reader's own first, and the history, which searches them all.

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
use views::report::grouped;
use views::report::tally::clipped;

use super::filters::{Field, Filters};
use super::layout;
use crate::access::Caller;
use crate::app::{AppState, Authenticated, SharedState};
use crate::error::Result;
use crate::lock;
use crate::store::change_feed::{ANY, MAX_WAIT};
use crate::store::proposals::{self, ProposalQuery};

const ROWS: usize = 50;

/// Each with whether the reader may decide those. `None` stands for either.
const PARTS: [(ProposalState, Option<bool>, &str); 6] = [
    (ProposalState::Unknown, Some(true), "Yours to settle: the outcome is unknown"),
    (ProposalState::Pending, Some(true), "Yours to decide"),
    (ProposalState::Unknown, Some(false), "Outcome unknown: somebody must look"),
    (ProposalState::Pending, Some(false), "Waiting for others"),
    (ProposalState::Approved, None, "Approved, and not yet run"),
    (ProposalState::Executing, None, "Running"),
];

#[derive(Deserialize)]
pub struct InboxQuery {
    #[serde(default)]
    seen: String,
}

pub async fn page(State(app): SharedState, Extension(caller): Authenticated) -> Result<Response> {
    let (_, list) = render_inbox(&app, &caller).await?;
    let (person, site) = (caller.person.as_ref(), app.site());
    let is_administrator = caller.is_administrator();
    let problem = lock(&app.reload_problem).clone();
    let content = html! {
        h1 { "Inbox" }
        @if let Some(note) = person.and_then(|person| person.note.as_ref()) { p.alert { (note) } }
        div #live data-live aria-live="polite" {
            @if caller.projects.keys().any(|project| caller.operates(&site, project)) {
                @if let Some(problem) = problem {
                    p.alert { "The changed configuration is not in force. " @if is_administrator { (layout::lines(&problem)) } @else { "The server's log says why." } }
                }
                @for warning in site.config.warnings().filter(|_| is_administrator) { p.alert { (layout::lines(warning)) } }
            }
            (list)
        }
    };
    Ok(layout::page(Some(&caller), "Inbox", content))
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

pub async fn history(State(app): SharedState, Extension(caller): Authenticated, filters: Filters) -> Result<Response> {
    let query = ProposalQuery { newest_first: true, limit: Some(ROWS), ..filters.parse()? };
    caller.check_project(&app.site(), query.project.as_ref())?;
    let own = Arc::clone(&caller);
    let Page { items, next, total } = app.read(move |db, site| proposals::shown_page(db, site, &own, &query)).await?;
    let fields = vec![
        Field::Text("q", "Id, call or folder"),
        Field::Text("person", "Person"),
        Field::Day,
        Field::Text("rule", "Rule"),
        Field::of_words("state", "Result", "any", ProposalState::ALL.map(word)),
    ];
    let total = total.unwrap_or_default();
    let content = html! {
        h1 { "History" }
        (filters.form(&caller, fields))
        div #live data-live {
            @match total {
                0 if filters.is_empty() => p.empty { "Nothing has been proposed." },
                0 => p.empty { "No proposal matches." },
                _ => p { b { (grouped(total)) } @if total == 1 { " proposal" } @else { " proposals" } },
            }
            (list(&items))
            (filters.footer(items.len() as u64, total, next.as_ref()))
        }
    };
    Ok(layout::page(Some(&caller), "History", content))
}

/// It waits for this reader's decision.
pub fn is_theirs(proposal: &Proposal, caller: &Caller) -> bool {
    let has_approved = proposal.rulings().any(|ruling| ruling.proof == policy::Proof::Team(caller.id.clone()));
    proposal.team.as_ref().is_some_and(|team| team.may_decide)
        && (proposal.state == ProposalState::Unknown || !has_approved)
}

/// The list, and a tag that changes with it.
async fn render_inbox(app: &Arc<AppState>, caller: &Arc<Caller>) -> Result<(String, Markup)> {
    let caller = Arc::clone(caller);
    app.read(move |db, site| {
        let open = Vec::from_iter(proposals::all_open(db, &caller)?.into_iter().map(|stored| stored.shown_to(site, &caller)));
        let part = |(state, whose, _): &(ProposalState, Option<bool>, _)| {
            Vec::from_iter(open.iter().filter(|one| one.state == *state && whose.is_none_or(|own| own == is_theirs(one, &caller))))
        };
        let found = PARTS.each_ref().map(part);
        let parts = html! {
            @if caller.projects.is_empty() {
                p.empty {
                    "You belong to no project. Ask an administrator to add one of your groups to one"
                    @if let Some(email) = caller.person.as_ref().and_then(|person| person.email.as_ref()) { ", or your address, " (plain(email)) } "."
                }
            } @else if open.is_empty() {
                p.empty { "Nothing waits for review. New proposals appear here automatically." }
            }
            @for ((state, _, title), items) in PARTS.iter().zip(&found).filter(|(_, items)| !items.is_empty()) {
                section class=(state) {
                    h2 { (title) " (" (grouped(items.len() as u64)) ")" }
                    (list(items.iter().copied().take(ROWS)))
                    @if items.len() > ROWS { p.cut { "These are the oldest " (ROWS) ". " a href={ "/proposals?state=" (state) } { "See all" } } }
                }
            }
        };
        let tag = ledger::digest(parts.0.as_bytes());
        Ok((tag.clone(), html! { div data-tag=(tag) data-count=(found[0].len() + found[1].len()) { (parts) } }))
    })
    .await
}

pub fn list<'p>(proposals: impl IntoIterator<Item = &'p Proposal>) -> Markup {
    let short = |text: &str| plain(&ledger::mask(&clipped(text)));
    html! {
        ul.cards {
            @for proposal in proposals {
                @let action = &proposal.metadata.action;
                li class=(proposal.state) {
                    a.row.main id=(proposal.id) href={ "/proposals/" (proposal.id) } {
                        b { (short(&proposal.title())) }
                        span { (short(&proposal.metadata.effect)) }
                        small {
                            span.tag { (proposal.state) }
                            @if let Some(progress) = views::sheet::progress(proposal) { span.tag { (progress) } }
                            span.tag.(word(action.environment)) { (word(action.environment)) }
                            span.tag { "tier " (action.tier) }
                            code { (proposal.id) } ", "
                            @if let Some(team) = &proposal.team { (team.project) ", from " (plain(&team.sender)) ", " }
                            @if let Some(first) = proposal.steps.first() { (layout::time(&first.at)) }
                        }
                        @for decision in views::sheet::decisions(proposal) { small { (short(&decision.replace("\r\n", " ").replace('\n', " "))) } }
                    }
                }
            }
        }
    }
}
