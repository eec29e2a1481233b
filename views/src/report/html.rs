//! The report as one page. It has no script and loads nothing, and `maud` escapes every value.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::chart;
use super::tables::{Cell, ReportTable};
use super::{Links, Report, TimelineEntry};
use crate::plain;

/// The rest of a table is folded away.
const ROWS_IN_VIEW: usize = 10;
const ENTRIES_IN_VIEW: usize = 25;

pub fn page(report: &Report) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Stockade: near misses" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { "Near misses" }
                (content(report, None))
            }
        }
    };
    page.into_string()
}

pub const STYLE: &str = include_str!("page.css");

pub fn content(report: &Report, links: Option<&Links>) -> Markup {
    html! {
        ul.figures { @for (value, label) in report.figures() { li { b { (cell(&value, links)) } " " (label) } } }
        @if let Some(chart) = chart(&report.by_day, links) { (chart) }
        div.columns {
            div { @for table in report.tables() { (section(&table, links)) } }
            section {
                h2 { "Timeline, latest first (UTC)" }
                @let (first, rest) = report.timeline.split_at(report.timeline.len().saturating_sub(ENTRIES_IN_VIEW));
                ol.timeline { @for moment in rest.iter().rev() { (entry(moment)) } }
                @if !first.is_empty() {
                    details #earlier { summary { (first.len()) " earlier" } ol.timeline { @for moment in first.iter().rev() { (entry(moment)) } } }
                }
                @if report.cut_short.contains("timeline") {
                    p.cut { "Still earlier ones are left out." @if let Some(links) = links { " " a href=(links.to("/records", &[])) { "See all" } } }
                }
            }
        }
    }
}

fn cell(Cell { text, link }: &Cell, links: Option<&Links>) -> Markup {
    match link.as_ref().zip(links) {
        Some(((path, filters), links)) => html! { a href=(links.to(path, filters)) { (text) } },
        None => html! { (text) },
    }
}

fn section(ReportTable { title, head, rows, is_cut_short }: &ReportTable, links: Option<&Links>) -> Markup {
    let table = |rows: &[Vec<Cell>]| {
        html! {
            table {
                tr { @for name in head { th { (name) } } }
                @for row in rows { tr { @for one in row { td { (cell(one, links)) } } } }
            }
        }
    };
    let (first, rest) = rows.split_at(rows.len().min(ROWS_IN_VIEW));
    html! {
        section {
            h2 { (title) }
            (table(first))
            @if !rest.is_empty() { details id=(title.replace(' ', "-")) { summary { (rest.len()) " more" } (table(rest)) } }
            @if *is_cut_short { p.cut { "This list is cut short, at " (rows.len()) " rows. The counts are exact." } }
        }
    }
}

fn entry(TimelineEntry { time, kind, text, count }: &TimelineEntry) -> Markup {
    html! {
        li class=(kind) {
            time { (plain(&time.get(..19).unwrap_or_default().replace('T', " "))) }
            " " b { (kind) @if *count > 1 { " " (count) " times" } }
            p { (plain(text)) }
        }
    }
}
