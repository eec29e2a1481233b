//! Searches the calls that were refused, asked about or audited: the rows behind each count of the report.

use ledger::wire::Page;
use policy::word;
use serde::{Deserialize, Serialize};
use views::report::tally::MissKind;

use super::search::Conditions;
use crate::access::Caller;
use crate::db::{SqlRow, Transaction};
use crate::error::{BadRequest, Result};

#[derive(Serialize)]
pub struct StoredMiss {
    pub session: String,
    pub seq: u64,
    pub result: String,
    pub project: String,
    pub sender: String,
    pub time: String,
    pub rule: String,
    pub call: String,
    /// Above 1 for refusals that the log has only counted.
    pub count: u64,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct MissQuery {
    pub project: Option<String>,
    pub session: Option<String>,
    pub person: Option<String>,
    pub day: Option<String>,
    pub rule: Option<String>,
    pub tier: Option<String>,
    pub target: Option<String>,
    pub host: Option<String>,
    pub call: Option<String>,
    pub result: Option<MissKind>,
    pub cursor: Option<String>,
    pub limit: Option<usize>,
}

fn conditions(caller: &Caller, query: &MissQuery) -> Result<Conditions> {
    let mut conditions = Conditions::of(caller, query.project.as_deref());
    let MissQuery { session, person, rule, tier, target, host, call, .. } = query;
    for (column, value) in [
        ("session", session),
        ("sender", person),
        ("rule", rule),
        ("tier", tier),
        ("target", target),
        ("host", host),
        ("call", call),
    ] {
        conditions.equal(column, value.as_ref());
    }
    conditions.equal("result", query.result.map(word));
    conditions.day("time", query.day.as_ref(), "-").map(|()| conditions)
}

/// Latest first. The caller is a person.
pub fn list(db: &mut Transaction, caller: &Caller, query: &MissQuery) -> Result<Page<StoredMiss>> {
    let mut conditions = conditions(caller, query)?;
    if let Some(cursor) = &query.cursor {
        let [session, seq, result, time] = cursor.splitn(4, ' ').collect::<Vec<_>>()[..] else {
            return Err(BadRequest::Cursor.into());
        };
        let seq: i64 = seq.parse().map_err(|_| BadRequest::Cursor)?;
        conditions.and(|parameters| {
            let [time, session, result] = [time, session, result].map(|text| parameters.add(text));
            format!(
                "time <= {time} AND (time, session, seq, result) < ({time}, {session}, {}, {result})",
                parameters.add(seq)
            )
        });
    }
    let limit = query.limit.unwrap_or(100).clamp(1, 1000);
    let statement = format!(
        "SELECT session, seq, result, project, sender, time, rule, call, count FROM near_misses WHERE {}
         ORDER BY time DESC, session DESC, seq DESC, result DESC LIMIT {}",
        conditions.text(),
        limit + 1
    );
    let miss = |row: &SqlRow| {
        let [session, result, project, sender, time, rule, call] =
            ["session", "result", "project", "sender", "time", "rule", "call"]
                .map(|column| row.text(column).map(str::to_owned));
        Ok(StoredMiss {
            session: session?,
            result: result?,
            project: project?,
            sender: sender?,
            time: time?,
            rule: rule?,
            call: call?,
            seq: row.count("seq")?,
            count: row.count("count")?,
        })
    };
    let found = db.rows(&statement, &conditions.parameters.0)?.iter().map(miss).collect::<Result<_>>()?;
    Ok(super::paged(found, limit, |StoredMiss { session, seq, result, time, .. }| {
        format!("{session} {seq} {result} {time}")
    }))
}

/// Likewise, with how many calls match in all.
pub fn search(db: &mut Transaction, caller: &Caller, query: &MissQuery) -> Result<Page<StoredMiss>> {
    let MissQuery { person, day, rule, tier, target, host, call, .. } = query;
    let filters = [
        ("person", person),
        ("day", day),
        ("rule", rule),
        ("tier", tier),
        ("target", target),
        ("host", host),
        ("call", call),
    ];
    let given = Vec::from_iter(filters.into_iter().filter(|(_, value)| value.is_some()));
    // For one filter or none, the running sums have the answer.
    let total = if query.session.is_none() && given.len() <= 1 {
        let (dimension, name) = given.first().copied().unwrap_or(("person", &None));
        let mut sums = Conditions::of(caller, query.project.as_deref());
        sums.equal("dimension", Some(dimension));
        sums.equal("name", name.as_ref());
        sums.total(db, "totals", &format!("sum({})", query.result.map_or("misses".into(), word)))?
    } else {
        conditions(caller, query)?.total(db, "near_misses", "sum(count)")?
    };
    Ok(Page { total: Some(total), ..list(db, caller, query)? })
}
