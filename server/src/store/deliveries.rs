//! Queues a webhook's message with the change that it tells of. It carries a link, and nothing that can decide.

use ledger::ProposalState;
use policy::word;
use serde_json::json;

use super::proposals::StoredProposal;
use crate::db::{Transaction, now, values};
use crate::error::Result;
use crate::site::Site;

pub fn enqueue(db: &mut Transaction, site: &Site, stored: &StoredProposal) -> Result<()> {
    let StoredProposal { project, proposal, .. } = stored;
    if site.config.projects.get(project).is_none_or(|project| project.webhook.is_none()) {
        return Ok(());
    }
    let id = &proposal.id;
    let action = &proposal.metadata.action;
    let link = stored.link(site);
    let news = if proposal.state == ProposalState::Unknown { "has an unknown outcome" } else { "waits for review" };
    // Slack reads markup in `text`, so only Stockade's own words go there. The sandbox's are `plain_text`.
    let text = format!(
        "<{link}|{id}> {news}: {} in {project}, environment {}, tier {}",
        word(action.verb),
        word(action.environment),
        action.tier
    );
    let title = format!("{:.300}", views::plain(&ledger::mask(&proposal.title())));
    let body = json!({
        "version": 1,
        "event": proposal.state,
        "proposal": {"id": id, "project": project, "title": title, "sender": stored.sender(), "link": link},
        "text": text,
        "blocks": [
            {"type": "section", "text": {"type": "mrkdwn", "text": text}},
            {"type": "section", "text": {"type": "plain_text", "text": title, "emoji": false}},
        ],
    });
    db.run(
        "INSERT INTO deliveries VALUES ($1, $2, $3, $4, 0)",
        values![format!("{id}-{}", proposal.state), project, body.to_string(), now()],
    )
}
