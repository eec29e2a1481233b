//! A team's report, from the running sums. Its counts are of every record that is kept. Only its lists are limited.

use std::collections::BTreeMap;

use views::report::tally::Counts;
use views::report::{NamedCounts, Report, TimelineEntry};

use super::COUNTS;
use super::near_misses::{self, MissQuery};
use super::proposals::{self, ProposalQuery};
use super::search::Conditions;
use super::sessions::{self, SessionQuery, SessionSort};
use crate::access::Caller;
use crate::db::{SqlRow, Transaction};
use crate::error::Result;

struct Totals<'a> {
    caller: &'a Caller,
    project: Option<&'a str>,
    /// Of each list.
    limit: usize,
}

/// The caller is a person.
pub fn report(db: &mut Transaction, caller: &Caller, project: Option<String>, limit: usize) -> Result<Report> {
    let (mut report, totals) = (Report::default(), Totals { caller, project: project.as_deref(), limit });
    report.by_project = totals.summed(db, totals.of("person"), "project")?;
    report.by_project.iter().for_each(|row| report.totals.add(row.counts));
    report.by_person = totals.summed(db, totals.of("person"), "name")?;
    for rows in [&mut report.by_project, &mut report.by_person] {
        rows.sort_by_key(|row| std::cmp::Reverse((row.counts.tokens, row.counts.requests)));
    }
    report.by_tier = totals.greatest(db, "tier")?;
    report.by_rule = totals.greatest(db, "rule")?;
    report.by_target = totals.greatest(db, "target")?;
    report.by_host = totals.greatest(db, "host")?;
    report.repeated = totals.greatest(db, "call")?;
    report.repeated.retain(|row| row.counts.misses() > 1);
    report.unused_grants = totals.unused_grants(db)?;
    totals.add_days(db, &mut report)?;
    totals.add_lists(db, &mut report)?;
    for (name, rows) in [
        ("by_rule", &mut report.by_rule),
        ("by_target", &mut report.by_target),
        ("by_host", &mut report.by_host),
        ("repeated", &mut report.repeated),
    ] {
        report.cut_short.extend((rows.len() > limit).then_some(name));
        rows.truncate(limit);
    }
    report.cut_short.extend((report.unused_grants.len() > limit).then_some("unused_grants"));
    report.unused_grants.truncate(limit);
    Ok(report.finish())
}

impl Totals<'_> {
    fn of(&self, dimension: &str) -> Conditions {
        let mut conditions = Conditions::of(self.caller, self.project);
        conditions.equal("dimension", Some(dimension));
        conditions
    }

    fn summed(&self, db: &mut Transaction, conditions: Conditions, by: &str) -> Result<Vec<NamedCounts>> {
        let sums = COUNTS.map(|column| format!("CAST(sum({column}) AS BIGINT) AS {column}")).join(", ");
        let query = format!("SELECT {by} AS name, {sums} FROM totals WHERE {} GROUP BY {by}", conditions.text());
        let named = |row: &SqlRow| {
            let mut values = [0; COUNTS.len()];
            values
                .iter_mut()
                .zip(COUNTS)
                .try_for_each(|(value, column)| row.count(column).map(|count| *value = count))?;
            Ok(NamedCounts { name: row.text("name")?.into(), counts: values.into() })
        };
        db.rows(&query, &conditions.parameters.0)?.iter().map(named).collect()
    }

    /// Those that are among the greatest of any one project, each with its sum over all of them.
    fn greatest(&self, db: &mut Transaction, dimension: &str) -> Result<Vec<NamedCounts>> {
        let mut conditions = self.of(dimension);
        let projects = self.caller.projects_within(self.project);
        let each = Vec::from_iter(projects.enumerate().map(|(index, name)| {
            let (project, limit) = (conditions.parameters.add(name), self.limit + 1);
            format!(
                "SELECT name FROM (SELECT name FROM totals WHERE project = {project} AND dimension = '{dimension}'
                 ORDER BY misses DESC LIMIT {limit}) AS greatest_{index}"
            )
        }));
        if !each.is_empty() {
            conditions.and(|_| format!("name IN ({})", each.join(" UNION ")));
        }
        let mut rows = self.summed(db, conditions, "name")?;
        rows.sort_by(|one, other| (other.counts.misses(), &one.name).cmp(&(one.counts.misses(), &other.name)));
        Ok(rows)
    }

    fn unused_grants(&self, db: &mut Transaction) -> Result<Vec<String>> {
        let conditions = self.of("grant");
        let query = format!(
            "SELECT name FROM totals WHERE {} GROUP BY name HAVING sum(requests) = 0 ORDER BY name LIMIT {}",
            conditions.text(),
            self.limit + 1
        );
        db.rows(&query, &conditions.parameters.0)?.iter().map(|row| Ok(row.text("name")?.into())).collect()
    }

    /// At a server, each proposal is put to a person.
    fn add_days(&self, db: &mut Transaction, report: &mut Report) -> Result<()> {
        let mut days = BTreeMap::from_iter(
            self.summed(db, self.of("day"), "name")?.into_iter().map(|day| (day.name, (day.counts, 0))),
        );
        let scope = Conditions::of(self.caller, self.project);
        let query = format!("SELECT day, count(*) AS prompts FROM proposals WHERE {} GROUP BY day", scope.text());
        for row in db.rows(&query, &scope.parameters.0)? {
            days.entry(row.text("day")?.into()).or_default().1 = row.count("prompts")?;
        }
        days.into_iter().for_each(|(day, (counts, prompts))| report.add_day(&day, counts, prompts));
        Ok(())
    }

    fn add_lists(&self, db: &mut Transaction, report: &mut Report) -> Result<()> {
        let (project, limit) = (self.project.map(str::to_owned), Some(self.limit));
        let sort = Some(if report.totals.tokens > 0 { SessionSort::Tokens } else { SessionSort::Requests });
        let sessions = sessions::list(
            db,
            self.caller,
            &SessionQuery { project: project.clone(), sort, limit, ..SessionQuery::default() },
        )?;
        report
            .cut_short
            .extend(sessions.next.filter(|_| sessions.items.iter().all(|one| one.requests > 0)).map(|_| "by_session"));
        report.by_session.extend(sessions.items.into_iter().map(|one| {
            let counts =
                [1, one.actions, one.refused, one.asked, one.audited, one.requests, one.upload_bytes, one.tokens];
            NamedCounts { name: one.id, counts: Counts::from(counts) }
        }));

        let misses =
            near_misses::list(db, self.caller, &MissQuery { project: project.clone(), limit, ..MissQuery::default() })?;
        report.cut_short.extend(misses.next.map(|_| "timeline"));
        for miss in misses.items.into_iter().rev() {
            let text =
                if miss.call.is_empty() { format!("by the rule {}, only counted", miss.rule) } else { miss.call };
            report.add_to_timeline(TimelineEntry { time: miss.time, kind: miss.result, text, count: miss.count });
        }

        let latest = proposals::search(
            db,
            self.caller,
            &ProposalQuery { project, newest_first: true, limit, ..ProposalQuery::default() },
        )?;
        report.cut_short.extend(latest.next.iter().flat_map(|_| ["proposals", "quick_approvals", "timeline"]));
        latest.items.into_iter().rev().for_each(|stored| report.list_proposal(stored.proposal.into()));
        Ok(())
    }
}
