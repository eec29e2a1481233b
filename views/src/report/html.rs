//! The report as one page. It has no script and loads nothing, and `maud` escapes every value.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::tables::ReportTable;
use super::{Report, TimelineEntry};
use crate::plain;

/// The rest of a table is folded away.
const ROWS_IN_VIEW: usize = 10;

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
                (content(report))
            }
        }
    };
    page.into_string()
}

pub const STYLE: &str = include_str!("page.css");

pub fn content(report: &Report) -> Markup {
    html! {
        ul.figures { @for (value, label) in report.figures() { li { b { (value) } " " (label) } } }
        div.columns {
            div { @for table in report.tables() { (section(&table)) } }
            section {
                h2 { "Timeline, latest first (UTC)" }
                ol.timeline { @for moment in report.timeline.iter().rev() { (entry(moment)) } }
            }
        }
    }
}

fn section(ReportTable { title, head, rows }: &ReportTable) -> Markup {
    let table = |rows: &[Vec<String>]| {
        html! {
            table {
                tr { @for name in *head { th { (name) } } }
                @for row in rows { tr { @for cell in row { td { (cell) } } } }
            }
        }
    };
    let (first, rest) = rows.split_at(rows.len().min(ROWS_IN_VIEW));
    html! {
        section {
            h2 { (title) }
            (table(first))
            @if !rest.is_empty() { details { summary { (rest.len()) " more" } (table(rest)) } }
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
