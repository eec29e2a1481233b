//! The report for a terminal.

use super::Report;
use super::tables::ReportTable;

const MAX_ROWS: usize = 10;

pub fn lines(report: &Report) -> Vec<String> {
    let figures: Vec<_> = report.figures().iter().map(|(value, label)| format!("{label}: {}", value.text)).collect();
    let mut lines = vec![figures.join(", ")];
    for ReportTable { title, head, rows, is_cut_short } in report.tables() {
        let rows: Vec<Vec<_>> = rows.into_iter().map(|row| row.into_iter().map(|cell| cell.text).collect()).collect();
        let over = if is_cut_short { "over " } else { "" };
        let head: Vec<_> = head.iter().map(ToString::to_string).collect();
        let shown: Vec<_> =
            [&head].into_iter().filter(|head| head.len() > 1).chain(rows.iter().take(MAX_ROWS)).collect();
        let width = |column: usize| shown.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        lines.push(format!("\n{title}"));
        for row in &shown {
            let cells = row.iter().enumerate().map(|(column, cell)| format!("  {cell:0$}", width(column)));
            lines.push(cells.collect::<String>().trim_end().to_owned());
        }
        lines.extend(
            (rows.len() > MAX_ROWS)
                .then(|| format!("  and {over}{} more, with --json or --html", rows.len() - MAX_ROWS)),
        );
    }
    lines
}
