//! How every session begins and ends, with a command or without: its first record, and its last words.

use broker::Proxies;
use ledger::{Form, Layers, Proposal, ProposalState, Start};
use policy::Actor;
use profiles::Loaded;

use crate::output::say;

const MAX_PROPOSALS_TOLD: usize = 5;

pub fn start_record(
    actor: &Actor,
    loaded: &Loaded,
    layers: Layers,
    command: Vec<String>,
    rules_digest: String,
    proxies: &Proxies,
) -> Start {
    Start {
        version: Start::VERSION,
        stockade: env!("CARGO_PKG_VERSION").into(),
        actor: actor.user.clone(),
        workspace: actor.workspace.clone(),
        command: ledger::mask_words(&command),
        profiles: actor.profiles.clone(),
        profile_digest: ledger::digest(format!("{}\n", loaded.table().to_string().trim_end()).as_bytes()),
        rules_digest,
        layers,
        grants: policy::grants_of(&loaded.profile.hosts),
        parent_proxies: proxies.urls.clone(),
        published: loaded.profile.network.publish.iter().map(|port| port.on_host).collect(),
    }
}

/// Whatever the command's status, since these wait for the user.
pub fn report_open_proposals(open: &[Proposal]) {
    for proposal in open.iter().take(MAX_PROPOSALS_TOLD) {
        let Proposal { id, state, .. } = proposal;
        let next = match state {
            ProposalState::Pending if proposal.metadata.form == Form::Edit => {
                format!(
                    "The edit is set aside there, and the files are as they were. `stockade review approve {id}` applies it."
                )
            }
            ProposalState::Pending | ProposalState::Approved
                if proposal.metadata.form != Form::Network && proposal.metadata.form != Form::Edit =>
            {
                "Once it is approved, with `stockade review`, a retry runs it.".into()
            }
            ProposalState::Pending => {
                format!("Decide it with `stockade review`. Then retry, or run `stockade review execute {id}`.")
            }
            ProposalState::Approved => format!("Carry it out with `stockade review execute {id}`."),
            _ => format!("It may have taken effect. Settle it with `stockade review resolve {id}`."),
        };
        let page = proposal.team.as_ref().map(|team| format!("\n{}", team.link)).unwrap_or_default();
        say(&format!("{id} is {state}: {}\n{next}{page}", ledger::mask(&proposal.title())));
    }
    if open.len() > MAX_PROPOSALS_TOLD {
        say("there are more in `stockade review list`");
    }
}

/// Once the log has its end.
pub fn finish_upload(upload: Option<broker::Upload>) {
    if let Some(Err(failure)) = upload.map(broker::Upload::finish) {
        let cause = crate::output::first_line(failure.into());
        say(&format!(
            "the team's server lacks part of this log: {cause}\nThe next session on this machine sends the rest, and so does `stockade upload`."
        ));
    }
}
