//! The report as figures and tables, for the terminal and the page alike. Each cell is plain text.

use super::tally::Counts;
use super::{NamedCounts, Report};
use crate::plain;

pub struct ReportTable {
    pub title: &'static str,
    /// The last column is the wide one.
    pub head: Vec<&'static str>,
    pub rows: Vec<Vec<Cell>>,
    pub is_cut_short: bool,
}

pub struct Cell {
    pub text: String,
    /// The page of a team's server that has the rows behind it, and that page's filters.
    pub link: Option<(String, Vec<(&'static str, String)>)>,
}

impl Cell {
    fn of(text: impl AsRef<str>) -> Self {
        Self { text: plain(text.as_ref()), link: None }
    }

    fn to(self, path: &str, filters: &[(&'static str, &str)]) -> Self {
        Self { link: Some((path.into(), filters.iter().map(|&(key, value)| (key, value.into())).collect())), ..self }
    }

    /// No link leads to no rows.
    fn count(count: u64, path: &str, filters: &[(&'static str, &str)]) -> Self {
        if count == 0 { Self::of("0") } else { Self::of(grouped(count)).to(path, filters) }
    }
}

/// Such as `1,250,000`.
pub fn grouped(count: u64) -> String {
    let digits = count.to_string();
    let groups = Vec::from_iter(digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy));
    groups.join(",")
}

/// Of bytes, such as `1.5 MB`.
pub fn amount(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

impl Report {
    pub(super) fn figures(&self) -> Vec<(Cell, &'static str)> {
        let Counts { sessions, actions, refused, asked, audited, tokens, .. } = self.totals;
        let misses = |count, result| Cell::count(count, "/records", &[("result", result)]);
        let mut figures = vec![
            (Cell::count(sessions, "/sessions", &[]), "sessions"),
            (Cell::count(actions, "/sessions", &[("sort", "actions")]), "actions"),
            (misses(refused, "refused"), "refused"),
            (misses(asked, "asked"), "needed review"),
            (
                Cell::of(self.prompts_per_hundred_actions.to_string()).to("/proposals", &[]),
                "prompts per hundred actions",
            ),
        ];
        figures.extend((audited > 0).then(|| (misses(audited, "audited"), "passed only by audit mode")));
        figures.extend((tokens > 0).then(|| (Cell::count(tokens, "/sessions", &[("sort", "tokens")]), "tokens")));
        figures.extend(
            (self.unreadable > 0)
                .then(|| (Cell::of(self.unreadable.to_string()), "damaged lines: run `stockade verify`")),
        );
        figures
    }

    /// Those that have rows.
    pub(super) fn tables(&self) -> Vec<ReportTable> {
        let table = |title, name, head: &[_], rows| ReportTable {
            title,
            head: head.into(),
            rows,
            is_cut_short: self.cut_short.contains(name),
        };
        let results =
            if self.totals.audited > 0 { &["refused", "asked", "audited"][..] } else { &["refused", "asked"] };
        let counted = |title, name, key, rows: &[NamedCounts]| {
            let row = |NamedCounts { name, counts }: &NamedCounts| {
                let each = results.iter().zip([counts.refused, counts.asked, counts.audited]);
                let cells =
                    each.map(|(result, count)| Cell::count(count, "/records", &[(key, name), ("result", result)]));
                cells
                    .chain([Cell::of(name).to(if key == "rule" { "/sessions" } else { "/records" }, &[(key, name)])])
                    .collect()
            };
            table(title, name, &[results, &[key]].concat(), rows.iter().map(row).collect())
        };
        let used = |title, name, key, rows: &[NamedCounts]| {
            let row = |NamedCounts { name, counts }: &NamedCounts| {
                let filter = (if key == "session" { "id" } else { key }, name.as_str());
                let link = |text: String, sort| Cell::of(text).to("/sessions", &[filter, ("sort", sort)]);
                vec![
                    link(grouped(counts.requests), "requests"),
                    link(amount(counts.upload_bytes), "upload"),
                    link(grouped(counts.tokens), "tokens"),
                    Cell::of(name).to("/sessions", &[filter]),
                ]
            };
            table(title, name, &["requests", "uploaded", "tokens", key], rows.iter().map(row).collect())
        };
        let page_of = |id: &str| Cell::of(id).to(&format!("/proposals/{id}"), &[]);
        let proposals = self.proposals.iter().rev().map(|proposed| {
            let reviewers = if proposed.reviewers.is_empty() {
                String::new()
            } else {
                format!(", decided by {}", proposed.reviewers.join(" and "))
            };
            let call = format!("{} ({}){reviewers}", proposed.call, proposed.rules.join(", "));
            vec![page_of(&proposed.id), Cell::of(proposed.state.to_string()), Cell::of(call)]
        });
        let quick = self.quick_approvals.iter().rev().map(|quick| {
            vec![
                page_of(&quick.proposal),
                Cell::of(format!("{:.1} s", quick.reading_ms as f64 / 1000.0)),
                Cell::of(&quick.reviewer),
            ]
        });
        let unused = self.unused_grants.iter().map(|grant| vec![Cell::of(grant)]);
        let mut tables = vec![
            counted("By rule", "by_rule", "rule", &self.by_rule),
            counted("By host", "by_host", "host", &self.by_host),
            counted("By tier", "by_tier", "tier", &self.by_tier),
            counted("By target", "by_target", "target", &self.by_target),
            counted("Repeated attempts", "repeated", "call", &self.repeated),
            table("Proposals", "proposals", &["id", "state", "call"], proposals.collect()),
            table(
                "Approved too quickly to have been read",
                "quick_approvals",
                &["id", "after", "reviewer"],
                quick.collect(),
            ),
            table("Grants never used", "unused_grants", &["grant"], unused.collect()),
            used("Use by project", "by_project", "project", &self.by_project),
            used("Use by person", "by_person", "person", &self.by_person),
            used("Use by session", "by_session", "session", &self.by_session),
        ];
        tables.retain(|table| !table.rows.is_empty());
        tables
    }
}
