//! Keeps the sums and the near misses that the console reads in step with the records: as they come, as they are
//! deleted, and for those that an earlier version has stored.

use std::collections::{BTreeMap, BTreeSet};

use ledger::{Event, Record};
use policy::word;
use serde_json::json;
use views::plain;
use views::report::tally::{Counts, NearMiss, near_misses};

use super::COUNTS;
use super::sessions::{self, StoredSession};
use super::{proposals, search};
use crate::db::{SqlValue, Transaction, values};
use crate::error::Result;

const RECORDS_AT_ONCE: usize = 5000;

/// In characters. PostgreSQL cannot index much more.
const MAX_NAME: usize = 400;

/// Of what one record may add to a sum, since a sender could claim anything.
const MAX_COUNT: u64 = 1 << 36;

#[derive(Default)]
struct Tally {
    own: Counts,
    /// Sorted, so that two uploads lock these rows in the same order.
    totals: BTreeMap<(&'static str, String), Counts>,
    misses: Vec<Vec<SqlValue>>,
    rules: BTreeSet<String>,
}

fn name(text: &str) -> String {
    let shown = plain(&ledger::mask(text));
    if shown.chars().count() > MAX_NAME { format!("{shown:.MAX_NAME$} [cut]") } else { shown }
}

impl Tally {
    fn of(session: &StoredSession, records: &[Record]) -> Self {
        let mut tally = Self::default();
        for record in records {
            tally.own.add(Counts::of(&record.event).values().map(|count| count.min(MAX_COUNT)).into());
            near_misses(&record.event).for_each(|miss| tally.add_miss(session, record, miss));
            let (grants, counts) = match &record.event {
                Event::Start(start) => (&start.grants, Counts { sessions: 1, ..Counts::default() }),
                Event::Grant(change) => (&change.grants, Counts { sessions: 1, ..Counts::default() }),
                Event::Decision(decided) => (&decided.grants, Counts { requests: 1, ..Counts::default() }),
                _ => continue,
            };
            grants.iter().for_each(|grant| tally.add("grant", format!("{:.MAX_NAME$}", plain(grant)), counts));
        }
        tally.add("person", session.sender.clone(), tally.own);
        tally
    }

    fn add(&mut self, dimension: &'static str, name: String, counts: Counts) {
        if !name.is_empty() && counts != Counts::default() {
            self.totals.entry((dimension, name)).or_default().add(counts);
        }
    }

    fn add_miss(
        &mut self,
        session: &StoredSession,
        record: &Record,
        NearMiss { kind, rule, tier, target, host, call, count }: NearMiss,
    ) {
        let (count, time) = (count.min(MAX_COUNT), format!("{:.24}", plain(&record.time)));
        let [rule, target, host, call] = [rule, target, host, call].map(|text| name(&text));
        let StoredSession { id, project, sender, .. } = session;
        self.misses.push(
            values![
                id,
                record.seq as i64,
                word(kind),
                project,
                sender,
                &time,
                &rule,
                &tier,
                &target,
                &host,
                &call,
                count as i64
            ]
            .into(),
        );
        self.rules.insert(rule.clone());
        for (dimension, name) in [
            ("day", format!("{time:.10}")),
            ("rule", rule),
            ("tier", tier),
            ("target", target),
            ("host", host),
            ("call", call),
        ] {
            self.add(dimension, name, Counts::of_misses(kind, count));
        }
    }

    /// `sign` is -1 to take it away again.
    fn apply(&self, db: &mut Transaction, session: &StoredSession, sign: i64) -> Result<()> {
        let signed = |count: u64| SqlValue::Int(sign * count.min(i64::MAX as u64) as i64);
        let rows = self.totals.iter().map(|((dimension, name), counts)| {
            let sums = counts.values().into_iter().chain([counts.misses()]).map(signed);
            values![&session.project, *dimension, name].iter().cloned().chain(sums).collect()
        });
        let sums =
            COUNTS.iter().chain(&["misses"]).map(|column| format!("{column} = totals.{column} + excluded.{column}"));
        let merge = format!("ON CONFLICT (dimension, name, project) DO UPDATE SET {}", Vec::from_iter(sums).join(", "));
        db.insert("totals", &Vec::from_iter(rows), &merge)?;
        let sums = COUNTS.iter().zip(1..).skip(1).map(|(column, at)| format!("{column} = {column} + ${at}"));
        let own = [SqlValue::from(&session.id)].into_iter().chain(self.own.values().into_iter().skip(1).map(signed));
        db.run(&format!("UPDATE sessions SET {} WHERE id = $1", Vec::from_iter(sums).join(", ")), &Vec::from_iter(own))
    }
}

/// `records` are the next of this session, whose row is locked.
pub fn add(db: &mut Transaction, session: &mut StoredSession, records: &[Record], count: usize) -> Result<()> {
    let tally = Tally::of(session, records);
    records.iter().for_each(|record| summarize(&mut session.summary, record));
    let text = |field: &str| session.summary[field].as_str().unwrap_or_default();
    let words = search::words([&session.id, &session.sender, text("name"), text("command"), text("workspace")]);
    session.rules = search::lines(session.rules.lines().chain(tally.rules.iter().map(String::as_str)));
    session.counted += count as u64;
    db.run(
        "UPDATE sessions SET summary = $2, words = $3, rules = $4, counted = $5 WHERE id = $1",
        values![&session.id, session.summary.to_string(), words, &session.rules, session.counted as i64],
    )?;
    db.insert("near_misses", &tally.misses, "")?;
    tally.apply(db, session, 1)
}

fn summarize(summary: &mut serde_json::Value, Record { time, event, .. }: &Record) {
    match event {
        Event::Start(start) => {
            *summary = json!({
                "started": format!("{time:.24}"), "command": views::report::tally::clipped(&ledger::masked_start(&views::command_line(&start.command), 300)),
                "workspace": format!("{:.300}", start.workspace), "name": start.name.as_deref().map(name), "audit": start.audit,
                "has_ceiling": !start.ceilings.is_empty(),
            });
        }
        Event::End(end) if summary.is_object() => summary["reason"] = json!(end.reason.as_deref().map(name)),
        _ => {}
    }
}

fn stored(db: &mut Transaction, session: &str, from: u64, limit: usize) -> Result<(Vec<Record>, usize)> {
    let lines = sessions::lines(db, session, from, limit)?;
    Ok((lines.iter().filter_map(|line| serde_json::from_str(line).ok()).collect(), lines.len()))
}

/// Before the records from `first` on are deleted.
pub fn remove(db: &mut Transaction, session: &StoredSession, first: u64) -> Result<()> {
    let (records, _) = stored(db, &session.id, first, session.counted.saturating_sub(first) as usize)?;
    let tally = Tally::of(session, &records);
    tally.apply(db, session, -1)?;
    let unused = format!(
        "DELETE FROM totals WHERE dimension = $1 AND name = $2 AND project = $3 AND {} = 0",
        COUNTS.join(" + ")
    );
    tally
        .totals
        .keys()
        .try_for_each(|(dimension, name)| db.run(&unused, values![*dimension, name, &session.project]))?;
    db.run("DELETE FROM near_misses WHERE session = $1 AND seq >= $2", values![&session.id, first as i64])?;
    db.run("UPDATE sessions SET counted = $2 WHERE id = $1", values![&session.id, session.counted.min(first) as i64])
}

/// Counts a little of what an earlier version has stored. Returns whether there may be more.
pub fn catch_up(db: &mut Transaction) -> Result<bool> {
    let lock = "UPDATE sessions SET counted = counted WHERE id = (SELECT id FROM sessions WHERE counted < records LIMIT 1) RETURNING id";
    let Some(row) = db.row(lock, &[])? else { return proposals::fill_in_search_columns(db) };
    let Some(mut session) = sessions::find(db, row.text("id")?)? else { return Ok(true) };
    let (records, count) = stored(db, &session.id, session.counted, RECORDS_AT_ONCE)?;
    // With lines missing, it would otherwise come up for ever.
    let count = if count == 0 { session.records.saturating_sub(session.counted) as usize } else { count };
    add(db, &mut session, &records, count).map(|()| true)
}
