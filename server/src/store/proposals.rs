//! A proposal's row: reading it, finding others, and saving it.

use ledger::wire::Page;
use ledger::{
    Placement, Proposal, ProposalMetadata, ProposalState, Ruling, StoredPayload, digest, machine, unix_millis,
};
use serde::Deserialize;
use serde_json::json;

use super::search::{self, Conditions};
use crate::access::{ApprovalPolicy, Caller};
use crate::db::{SqlParameters, SqlRow, SqlValue, Transaction, now, values};
use crate::error::{NoReviewers, Result, ServerError};
use crate::site::Site;

const COLUMNS: &str = "project, number, owner, claimant, nonces, document";
pub const OPEN: &str = "state IN ('pending', 'approved', 'executing', 'unknown')";

#[derive(Clone)]
pub struct StoredProposal {
    pub project: String,
    pub number: i64,
    pub owner: String,
    pub claimant: String,
    pub nonces: Vec<String>,
    pub proposal: Proposal,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ProposalQuery {
    pub project: Option<String>,
    pub state: Option<ProposalState>,
    /// Leave out those that have ended.
    pub open: bool,
    /// The start of an id.
    pub id: Option<String>,
    pub corrects: Option<String>,
    /// Words of its id, call, sender or workspace.
    pub q: Option<String>,
    pub person: Option<String>,
    pub session: Option<String>,
    pub day: Option<String>,
    pub rule: Option<String>,
    pub newest_first: bool,
    pub cursor: Option<i64>,
    pub limit: Option<usize>,
}

/// Holds off every other change to a proposal until this transaction ends. Returns the revision for one change.
pub fn lock(db: &mut Transaction) -> Result<i64> {
    db.one_row("UPDATE revision SET value = value + 1 RETURNING value", &[])?.int("value")
}

/// What stands for these in a column to search by.
pub fn key(parts: &[&str]) -> String {
    digest(json!(parts).to_string().as_bytes())
}

pub fn target_key(project: &str, metadata: &ProposalMetadata) -> String {
    let (resource, workspace) = machine::target(metadata);
    key(&[project, resource, workspace.unwrap_or_default()])
}

pub fn bare_call_key(project: &str, metadata: &ProposalMetadata) -> String {
    key(&[project, metadata.bare_call()])
}

pub fn place_key(project: &str, owner: &str, metadata: &ProposalMetadata) -> String {
    key(&[project, owner, &metadata.workspace])
}

pub fn select(db: &mut Transaction, condition: &str, values: &[SqlValue]) -> Result<Vec<StoredProposal>> {
    let stored = |row: &SqlRow| {
        Ok(StoredProposal {
            project: row.text("project")?.into(),
            number: row.int("number")?,
            owner: row.text("owner")?.into(),
            claimant: row.text("claimant")?.into(),
            nonces: row.json("nonces")?,
            proposal: row.json("document")?,
        })
    };
    db.rows(&format!("SELECT {COLUMNS} FROM proposals WHERE {condition}"), values)?.iter().map(stored).collect()
}

pub fn get(db: &mut Transaction, caller: &Caller, id: &str) -> Result<StoredProposal> {
    let found = select(db, "id = $1", values![id])?.pop().filter(|stored| caller.sees(&stored.project, &stored.owner));
    found.ok_or_else(|| ServerError::not_found("proposal", id))
}

/// All but its cursor.
fn conditions(caller: &Caller, query: &ProposalQuery) -> Result<Conditions> {
    let mut conditions = Conditions::of(caller, query.project.as_deref());
    if query.open {
        conditions.and(|_| OPEN.into());
    }
    if let Some(start) = &query.id {
        // An id goes on in hex, all of which sorts before `g`.
        conditions.and(|parameters| {
            format!("id >= {} AND id < {}", parameters.add(start), parameters.add(format!("{start}g")))
        });
    }
    conditions.equal("state", query.state.map(|state| state.to_string()));
    conditions.equal("corrects", query.corrects.as_ref().map(|id| key(&[id])));
    conditions.equal("sender", query.person.as_ref());
    conditions.equal("session", query.session.as_ref());
    conditions.line("rules", query.rule.as_ref());
    conditions.words(query.q.as_ref())?;
    conditions.day("day", query.day.as_ref(), "-").map(|()| conditions)
}

pub fn search(db: &mut Transaction, caller: &Caller, query: &ProposalQuery) -> Result<Page<StoredProposal>> {
    let mut conditions = conditions(caller, query)?;
    let (beyond, order) = if query.newest_first { ("<", "DESC") } else { (">", "ASC") };
    if let Some(number) = query.cursor {
        conditions.and(|parameters| format!("number {beyond} {}", parameters.add(number)));
    }
    let limit = query.limit.unwrap_or(100).clamp(1, 500);
    let found = select(
        db,
        &format!("{} ORDER BY number {order} LIMIT {}", conditions.text(), limit + 1),
        &conditions.parameters.0,
    )?;
    Ok(super::paged(found, limit, |last| last.number.to_string()))
}

/// Likewise, as the caller sees them, and with their `total`.
pub fn shown_page(db: &mut Transaction, site: &Site, caller: &Caller, query: &ProposalQuery) -> Result<Page<Proposal>> {
    let Page { items, next, .. } = search(db, caller, query)?;
    let total = Some(conditions(caller, query)?.total(db, "proposals", "count(*)")?);
    Ok(Page { items: items.into_iter().map(|stored| stored.shown_to(site, caller)).collect(), next, total })
}

/// Oldest first.
pub fn all_open(db: &mut Transaction, caller: &Caller) -> Result<Vec<StoredProposal>> {
    let conditions = conditions(caller, &ProposalQuery { open: true, ..ProposalQuery::default() })?;
    select(db, &format!("{} ORDER BY number", conditions.text()), &conditions.parameters.0)
}

/// For a few of those that an earlier version has stored. Returns whether there may be more.
pub fn fill_in_search_columns(db: &mut Transaction) -> Result<bool> {
    let older = select(db, "day = '' LIMIT 200", &[])?;
    older.iter().try_for_each(|stored| stored.save_search_columns(db)).map(|()| !older.is_empty())
}

/// Those that the caller may see.
pub fn precedents(db: &mut Transaction, caller: &Caller, later: &StoredProposal) -> Result<Vec<StoredProposal>> {
    machine::precedents(|state, limit| {
        let mut parameters = SqlParameters::default();
        let scope = caller.scope(None, &mut parameters);
        let state = state.map(|state| format!("AND state = {}", parameters.add(state.to_string()))).unwrap_or_default();
        let target = parameters.add(target_key(&later.project, &later.proposal.metadata));
        let number = parameters.add(later.number);
        let earlier = format!("target = {target} AND number < {number} ORDER BY number DESC LIMIT {limit}");
        select(db, &format!("{scope} {state} AND {earlier}"), &parameters.0)
    })
}

/// `None` once it has been deleted.
pub fn payload(db: &mut Transaction, stored: &StoredProposal) -> Result<Option<StoredPayload>> {
    let id = &stored.proposal.id;
    let row = db.row("SELECT parcel FROM payloads WHERE proposal = $1", values![id])?;
    row.map(|row| Ok(serde_json::from_str(&db.unseal(id, row.text("parcel")?)?)?)).transpose()
}

impl AsRef<Proposal> for StoredProposal {
    fn as_ref(&self) -> &Proposal {
        &self.proposal
    }
}

impl StoredProposal {
    pub fn sender(&self) -> &str {
        self.proposal.team.as_ref().map_or("", |team| &team.sender)
    }

    pub fn approval_policy(&self, site: &Site) -> Result<ApprovalPolicy, NoReviewers> {
        ApprovalPolicy::over(
            &self.proposal.metadata,
            site.config.projects.get(&self.project).ok_or(NoReviewers::ProjectGone)?,
        )
    }

    /// The authority by which this caller may decide it, as a ruling names that.
    pub fn authority_of(&self, site: &Site, caller: &Caller) -> Option<String> {
        self.approval_policy(site).ok()?.admit(caller, &self.owner).cloned()
    }

    /// By the configuration as it is now.
    pub fn quorum(&self, site: &Site) -> impl Fn(&[&Ruling]) -> bool + use<> {
        let policy = self.approval_policy(site);
        let owner = self.owner.clone();
        move |rulings| policy.as_ref().is_ok_and(|policy| policy.is_met_by(rulings.iter().copied(), &owner))
    }

    pub fn link(&self, site: &Site) -> String {
        format!("{}/proposals/{}", site.url, self.proposal.id)
    }

    pub fn shown_to(self, site: &Site, caller: &Caller) -> Proposal {
        let may_decide = self.authority_of(site, caller).is_some();
        let team = Placement {
            project: self.project.clone(),
            sender: self.sender().into(),
            link: self.link(site),
            may_decide,
            needs: self
                .approval_policy(site)
                .ok()
                .filter(|_| !self.proposal.state.has_ended())
                .map(|policy| policy.described(self.sender())),
        };
        Proposal { team: Some(team), ..self.proposal }
    }

    /// None of these ever changes.
    pub fn save_search_columns(&self, db: &mut Transaction) -> Result<()> {
        let Proposal { id, metadata, steps, .. } = &self.proposal;
        let day = steps.first().and_then(|step| step.at.get(..10)).unwrap_or("unknown");
        let words = search::words([
            id,
            self.sender(),
            &ledger::masked_start(&self.proposal.title(), 1000),
            &metadata.workspace,
            &metadata.session,
        ]);
        let (session, rules) = (
            format!("{:.64}", views::plain(&metadata.session)),
            search::lines(metadata.rules.iter().map(String::as_str)),
        );
        let statement =
            "UPDATE proposals SET day = $2, session = $3, sender = $4, words = $5, rules = $6 WHERE id = $1";
        db.run(statement, values![id, day, session, self.sender(), words, rules])
    }

    pub fn save(&self, db: &mut Transaction) -> Result<()> {
        let Self { project, number, owner, claimant, nonces, proposal } = self;
        let metadata = &proposal.metadata;
        let row = values![
            &proposal.id,
            project,
            *number,
            lock(db)?,
            now(),
            proposal.state.to_string(),
            proposal.deadline.map_or(0, unix_millis),
            owner,
            claimant,
            target_key(project, metadata),
            place_key(project, owner, metadata),
            key(&[project, owner, &metadata.workspace, &metadata.call]),
            bare_call_key(project, metadata),
            machine::corrected(proposal).map(|id| key(&[id])).unwrap_or_default(),
            json!(nonces).to_string(),
            serde_json::to_string(proposal)?,
        ];
        let statement = "INSERT INTO proposals VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, '', '', '', '', '')
            ON CONFLICT (id) DO UPDATE
            SET revision = $4, changed = $5, state = $6, deadline = $7, claimant = $9, corrects = $14, nonces = $15, document = $16";
        db.run(statement, row)
    }
}
