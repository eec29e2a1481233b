//! Refusals and prompts for each of the last days, as bars in SVG.

use std::time::Duration;

use maud::{Markup, html};

use super::Links;
use super::{Day, grouped};

const DAYS: u64 = 30;

/// In the units of the picture, which is stretched to the page.
const DAY_WIDTH: u64 = 10;
const HEIGHT: u64 = 100;

/// Each with its class, its label, and its count on one day.
type Series = (&'static str, &'static str, fn(&Day) -> u64);
const SERIES: [Series; 3] = [
    ("refused", "refused", |day| day.refused),
    ("asked", "prompts", |day| day.prompts),
    ("audited", "audited", |day| day.audited),
];

/// It ends with the last day that has any.
pub fn chart(by_day: &[Day], links: Option<&Links>) -> Option<Markup> {
    let last = by_day.iter().rev().find_map(|day| humantime::parse_rfc3339(&format!("{}T00:00:00Z", day.day)).ok())?;
    let name = |ago| {
        Some(format!(
            "{:.10}",
            humantime::format_rfc3339(
                last.checked_sub(Duration::from_hours(24 * ago)).filter(|day| *day >= std::time::UNIX_EPOCH)?
            )
            .to_string()
        ))
    };
    let names = (0..DAYS).rev().map(name).collect::<Option<Vec<_>>>()?;
    let days = Vec::from_iter(
        names.iter().zip(0..).filter_map(|(name, at)| Some((by_day.iter().find(|day| day.day == *name)?, at))),
    );
    let series = Vec::from_iter(
        SERIES.iter().filter(|(class, _, count)| *class != "audited" || days.iter().any(|(day, _)| count(day) > 0)),
    );
    let most =
        days.iter().flat_map(|(day, _)| series.iter().map(|(.., count)| count(day))).max().filter(|most| *most > 0)?;
    let width = (DAY_WIDTH - 2) as f64 / series.len() as f64;
    let bar = |(day, at): (&Day, u64), place: usize, &(class, label, count): &Series| {
        let height = (count(day) as f64 / most as f64 * HEIGHT as f64).max(2.0);
        let filters = [("day", day.day.clone()), ("result", class.into())];
        let link = links.map(|links| {
            if label == "prompts" { links.to("/proposals", &filters[..1]) } else { links.to("/records", &filters) }
        });
        html! {
            a href=[link] {
                title { (day.day) ": " (grouped(count(day))) " " (label) }
                rect class=(class) x=((at * DAY_WIDTH + 1) as f64 + place as f64 * width) y=(HEIGHT as f64 - height) width=(width) height=(height) {}
            }
        }
    };
    Some(html! {
        figure.chart {
            figcaption {
                h2 { "Refusals and prompts, by day (UTC)" }
                @for (class, label, _) in &series { span.key.(class) { (label) } }
            }
            small { (grouped(most)) " a day" }
            svg viewBox={ "0 0 " (DAYS * DAY_WIDTH) " " (HEIGHT) } preserveAspectRatio="none" {
                @for &day in &days {
                    @for (place, one) in series.iter().enumerate().filter(|(_, one)| one.2(day.0) > 0) { (bar(day, place, one)) }
                }
            }
            div.axis { @for name in [names.first(), names.last()].into_iter().flatten() { small { (name) } } }
        }
    })
}
