//! The report as figures and tables, for the terminal and the page alike. Each cell is plain text.

use super::{Report, VerdictCount};
use crate::plain;

pub struct ReportTable {
    pub title: &'static str,
    /// The last column is the wide one.
    pub head: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

impl Report {
    pub(super) fn figures(&self) -> Vec<(String, &'static str)> {
        let mut figures = vec![
            (self.sessions.to_string(), "sessions"),
            (self.actions.to_string(), "actions"),
            (self.refused.to_string(), "refused"),
            (self.asked.to_string(), "needed review"),
            (self.prompts_per_hundred_actions.to_string(), "prompts per hundred actions"),
        ];
        figures.extend(
            (self.unreadable > 0).then(|| (self.unreadable.to_string(), "damaged lines: run `stockade verify`")),
        );
        figures
    }

    /// Those that have rows.
    pub(super) fn tables(&self) -> Vec<ReportTable> {
        let counted = |title, head, counts: &[VerdictCount]| {
            let row =
                |count: &VerdictCount| vec![count.refused.to_string(), count.asked.to_string(), count.name.clone()];
            ReportTable { title, head, rows: counts.iter().map(row).collect() }
        };
        let proposals = self.proposals.iter().rev().map(|proposed| {
            let call = format!("{} ({})", proposed.call, proposed.rules.join(", "));
            vec![proposed.id.clone(), proposed.state.to_string(), proposed.reviewers.join(", "), call]
        });
        let quick = self.quick_approvals.iter().rev().map(|quick| {
            vec![quick.proposal.clone(), format!("{:.1} s", quick.reading_ms as f64 / 1000.0), quick.reviewer.clone()]
        });
        let mut tables = vec![
            counted("By rule", &["refused", "asked", "rule"], &self.by_rule),
            counted("By tier", &["refused", "asked", "tier"], &self.by_tier),
            counted("By target", &["refused", "asked", "target"], &self.by_target),
            counted("Repeated attempts", &["refused", "asked", "call"], &self.repeated),
            ReportTable { title: "Proposals", head: &["id", "state", "decided by", "call"], rows: proposals.collect() },
            ReportTable {
                title: "Approved too quickly to have been read",
                head: &["id", "after", "reviewer"],
                rows: quick.collect(),
            },
            ReportTable {
                title: "Grants never used",
                head: &["grant"],
                rows: self.unused_grants.iter().map(|grant| vec![grant.clone()]).collect(),
            },
        ];
        tables.retain(|table| !table.rows.is_empty());
        tables.iter_mut().flat_map(|table| &mut table.rows).flatten().for_each(|cell| *cell = plain(cell));
        tables
    }
}
