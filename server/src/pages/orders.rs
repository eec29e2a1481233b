//! The stop button, for one session and for all of a person or a project.

use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use ledger::wire::OrderAction::{self, Pause, Resume, Stop};
use maud::{Markup, html};
use policy::word;
use views::plain;

use super::filters::link;
use super::layout;
use crate::access::Caller;
use crate::app::{Authenticated, SharedState};
use crate::error::Result;
use crate::site::Site;
use crate::store::orders::{self, OrderReceipt, OrderRequest};
use crate::store::sessions::{SessionState, StoredSession};

pub fn for_one(site: &Site, caller: &Caller, session: &StoredSession) -> Markup {
    let may = caller.operates(site, &session.project) || session.owner == caller.id;
    let actions: &[_] = match (session.state, session.order.as_ref().map(|order| order.action)) {
        (SessionState::Ended | SessionState::Killed, _) | (_, Some(Stop)) => &[],
        _ if !may => &[],
        (_, Some(Pause)) => &[Resume, Stop],
        _ => &[Pause, Stop],
    };
    html! {
        div #orders data-live=(Vec::from_iter(actions.iter().map(word)).join(" ")) {
            @if !actions.is_empty() { (form(caller, &[("session", &session.id)], actions, "")) }
        }
    }
}

/// With neither, there is only a hint.
pub fn for_many(site: &Site, caller: &Caller, person: Option<&String>, project: Option<&String>) -> Markup {
    let project = project.or(caller.only_project());
    let operates = caller.projects_within(project.map(String::as_str)).any(|name| caller.operates(site, name));
    let whose = match (person, project) {
        _ if !operates && person != Some(&caller.name) => return html! {},
        (Some(person), Some(project)) => format!("of {} in {project}", plain(person)),
        (Some(person), None) => format!("of {}", plain(person)),
        (None, Some(project)) => format!("in {project}"),
        (None, None) => {
            return html! { p.cut { "To pause or stop many sessions at once, choose a person or a project." } };
        }
    };
    let named =
        [("person", person), ("project", project)].into_iter().filter_map(|(key, value)| Some((key, value?.as_str())));
    html! {
        details.orders {
            summary { "Pause or stop every session " (whose) }
            p { "This applies to all such sessions that have not ended. The list's other filters are ignored." }
            (form(caller, &Vec::from_iter(named), &[Pause, Resume, Stop], " all"))
        }
    }
}

fn form(caller: &Caller, named: &[(&str, &str)], actions: &[OrderAction], suffix: &str) -> Markup {
    html! {
        form.order method="post" action="/orders" {
            (layout::csrf(caller))
            @for (key, value) in named { input type="hidden" name=(key) value=(value); }
            // Enter in the field presses the first button, which must not be an order.
            button hidden disabled {}
            label { "Reason, for the record and for its user" input name="reason" maxlength="200"; }
            @for action in actions {
                @let label = match action { Pause => "Pause", Resume => "Resume", _ => "Stop" };
                button class=(word(action)) name="action" value=(word(action)) { (label) (suffix) }
            }
        }
    }
}

pub async fn give(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Form(request): Form<OrderRequest>,
) -> Result<Response> {
    let (action, session) = (request.action, request.session.clone());
    let named = [("person", &request.person), ("project", &request.project)];
    let list =
        link("/sessions", &Vec::from_iter(named.iter().filter_map(|(key, value)| Some((*key, value.as_deref()?)))));
    let own = caller.clone();
    let OrderReceipt { sessions, out_of_reach, too_old } =
        app.write(move |db, site| orders::give(db, site, &own, request)).await?;
    if let Some(id) = session {
        return Ok(Redirect::to(&format!("/sessions/{id}")).into_response());
    }
    let content = html! {
        h1 { "The order to " (word(action)) " is given" }
        p { "Sessions that it reaches now: " (sessions) "." }
        @if out_of_reach > 0 { p { "Sessions that are lost or killed, and will obey it if they reconnect: " (out_of_reach) "." } }
        @if too_old > 0 { p.alert { "Sessions that send no heartbeat, and so cannot receive it: " (too_old) ". If any still runs, stop it on its machine." } }
        p { a href=(list) { "See those sessions" } }
    };
    Ok(layout::page(Some(&caller), "Order", content))
}
