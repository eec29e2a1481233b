//! A proposal's row: reading it, finding others, and saving it.

use std::time::SystemTime;

use ledger::wire::Page;
use ledger::{Form, Placement, Proposal, ProposalState, StoredPayload, digest};
use serde::Deserialize;
use serde_json::json;

use crate::access::{Caller, Mandate};
use crate::app::App;
use crate::db::{Bound, Row, Transaction, Value, now, values};
use crate::fault::{Fault, Result};

const COLUMNS: &str = "project, number, owner, claimant, nonces, document";
pub const OPEN: &str = "state IN ('pending', 'approved', 'executing', 'unknown')";

#[derive(Clone)]
pub struct Stored {
    pub project: String,
    pub number: i64,
    pub owner: String,
    pub claimant: String,
    pub nonces: Vec<String>,
    pub proposal: Proposal,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    pub project: Option<String>,
    pub state: Option<ProposalState>,
    /// Leave out those that have ended.
    pub open: bool,
    /// The start of an id.
    pub id: Option<String>,
    pub corrects: Option<String>,
    pub newest_first: bool,
    pub cursor: Option<i64>,
    pub limit: Option<usize>,
}

/// Holds off every other change to a proposal until this transaction ends. Returns the revision for one change.
pub fn lock(db: &mut Transaction) -> Result<i64> {
    let row = db.row("UPDATE revision SET value = value + 1 RETURNING value", &[])?;
    row.map(|row| row.int(0)).ok_or_else(|| Fault::unavailable("its database", "the table `revision` is empty"))
}

/// What stands for these in a column to search by.
pub fn key(parts: &[&str]) -> String {
    digest(json!(parts).to_string().as_bytes())
}

pub fn select(db: &mut Transaction, condition: &str, values: &[Value]) -> Result<Vec<Stored>> {
    let stored = |row: &Row| {
        let [project, owner, claimant] = [0, 2, 3].map(|column| row.text(column).to_owned());
        Ok(Stored { project, number: row.int(1), owner, claimant, nonces: row.json(4)?, proposal: row.json(5)? })
    };
    db.rows(&format!("SELECT {COLUMNS} FROM proposals WHERE {condition}"), values)?.iter().map(stored).collect()
}

pub fn get(db: &mut Transaction, caller: &Caller, id: &str) -> Result<Stored> {
    let found = select(db, "id = $1", values![id])?.pop().filter(|stored| caller.sees(&stored.project, &stored.owner));
    found.ok_or_else(|| Fault::missing("proposal", id))
}

pub fn search(db: &mut Transaction, caller: &Caller, search: &Search) -> Result<Page<Stored>> {
    let mut bound = Bound::default();
    let mut conditions = vec![caller.scope(search.project.as_deref(), &mut bound)];
    let (beyond, order) = if search.newest_first { ("<", "DESC") } else { (">", "ASC") };
    conditions.extend(search.open.then(|| OPEN.to_owned()));
    conditions.extend(search.state.map(|state| format!("state = {}", bound.add(state.to_string()))));
    conditions.extend(search.corrects.iter().map(|id| format!("corrects = {}", bound.add(key(&[id])))));
    // An id goes on in hex, all of which sorts before `g`.
    conditions.extend(
        search.id.iter().map(|start| format!("id >= {} AND id < {}", bound.add(start), bound.add(format!("{start}g")))),
    );
    conditions.extend(search.cursor.map(|number| format!("number {beyond} {}", bound.add(number))));
    let limit = search.limit.unwrap_or(100).clamp(1, 500);
    let found =
        select(db, &format!("{} ORDER BY number {order} LIMIT {}", conditions.join(" AND "), limit + 1), &bound.0)?;
    Ok(super::paged(found, limit, |last| last.number.to_string()))
}

/// Of the earlier ones for its target: the latest few, and the latest that were rejected or may have run.
pub fn precedents(db: &mut Transaction, caller: &Caller, later: &Stored) -> Result<Vec<Stored>> {
    let mut found: Vec<Stored> = Vec::new();
    for state in ["state = 'unknown'", "state = 'rejected'", "1 = 1"] {
        let mut bound = Bound::default();
        let (scope, target, number) =
            (caller.scope(None, &mut bound), bound.add(later.target()), bound.add(later.number));
        let condition =
            format!("{state} AND {scope} AND target = {target} AND number < {number} ORDER BY number DESC LIMIT 3");
        let mut latest = select(db, &condition, &bound.0)?;
        latest.retain(|one| found.iter().all(|known| known.number != one.number));
        found.extend(latest);
    }
    Ok(found)
}

/// `None` once it has been deleted.
pub fn parcel(db: &mut Transaction, stored: &Stored) -> Result<Option<StoredPayload>> {
    db.row("SELECT parcel FROM payloads WHERE proposal = $1", values![&stored.proposal.id])?
        .map(|row| row.json(0))
        .transpose()
}

impl Stored {
    /// The same command has another target in another workspace.
    pub fn target(&self) -> String {
        let metadata = &self.proposal.metadata;
        let is_local = matches!(metadata.form, Form::Command | Form::Secret | Form::Edit);
        key(&[&self.project, &metadata.action.resource, if is_local { &metadata.workspace } else { "" }])
    }

    pub fn bare_call(&self) -> String {
        key(&[&self.project, self.proposal.metadata.bare_call()])
    }

    pub fn place(&self) -> String {
        key(&[&self.project, &self.owner, &self.proposal.metadata.workspace])
    }

    pub fn sender(&self) -> &str {
        self.proposal.team.as_ref().map_or("", |team| &team.sender)
    }

    pub fn mandate(&self, app: &App) -> Result<Mandate, String> {
        Mandate::over(&self.proposal.metadata, app.config.projects.get(&self.project).ok_or("its project is gone")?)
    }

    pub fn link(&self, app: &App) -> String {
        format!("{}/proposals/{}", app.url, self.proposal.id)
    }

    pub fn shown_to(self, app: &App, caller: &Caller) -> Proposal {
        let may_decide = self.mandate(app).is_ok_and(|mandate| mandate.admit(caller, &self.owner).is_some());
        let team =
            Placement { project: self.project.clone(), sender: self.sender().into(), link: self.link(app), may_decide };
        Proposal { team: Some(team), ..self.proposal }
    }

    pub fn save(&self, db: &mut Transaction) -> Result<()> {
        let Self { project, number, owner, claimant, nonces, proposal } = self;
        let (metadata, millis) = (&proposal.metadata, |time: SystemTime| {
            time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64
        });
        let corrects = proposal.steps.iter().rev().find_map(|step| step.unverified.as_ref()?.corrects.as_ref());
        let row = values![
            &proposal.id,
            project,
            *number,
            lock(db)?,
            now(),
            proposal.state.to_string(),
            proposal.deadline.map_or(0, millis),
            owner,
            claimant,
            self.target(),
            self.place(),
            key(&[project, owner, &metadata.workspace, &metadata.call]),
            self.bare_call(),
            corrects.map(|id| key(&[id])).unwrap_or_default(),
            json!(nonces).to_string(),
            serde_json::to_string(proposal)?,
        ];
        let statement = "INSERT INTO proposals VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)
            ON CONFLICT (id) DO UPDATE
            SET revision = $4, changed = $5, state = $6, deadline = $7, claimant = $9, corrects = $14, nonces = $15, document = $16";
        db.run(statement, row)
    }
}
