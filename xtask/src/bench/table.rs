//! Results as text for a terminal, and as Markdown.

use std::fmt::Write;

use super::results::{Absence, Measured, Metric, Results, Series};

const HEADINGS: [&str; 7] = ["Row", "Selvedge", "Against", "Ratio", "Spread", "First", "Final"];

/// The machine and the libraries, in a sentence or two.
pub fn setting(results: &Results) -> String {
    let machine = &results.machine;
    let [first, second] = machine.cores;
    let versions: String = results.versions.iter().flat_map(|version| [", ", version]).collect();
    format!(
        "{}, cores {first} and {second}, Linux {}. Selvedge {}{versions}.",
        machine.cpu, machine.kernel, machine.commit
    )
}

/// The line above the rows of [`text`].
pub fn text_heading() -> String {
    columns(HEADINGS.map(String::from))
}

/// One row, with the other contenders below it.
pub fn text(row: &Measured) -> String {
    let mut lines = columns(cells(row));
    let others = others(row).join("; ");
    if !others.is_empty() {
        lines += &format!("\n    {others}");
    }
    for series in &row.series {
        if let Some(Absence::Failed(why) | Absence::Unavailable(why)) = &series.absent {
            lines += &format!("\n    {}: {why}", series.label);
        }
    }
    lines
}

/// The whole run, with a table for each group of rows.
pub fn markdown(results: &Results) -> String {
    let mut page = setting(results) + "\n";
    let group = |row: &Measured| row.name.split('/').next().map(String::from);
    for rows in results.rows.chunk_by(|a, b| group(a) == group(b)) {
        let _ = writeln!(page, "\n| {} | Others |", HEADINGS.join(" | "));
        let _ = writeln!(page, "|{}", " --- |".repeat(HEADINGS.len() + 1));
        for row in rows {
            let _ = writeln!(page, "| {} | {} |", cells(row).join(" | "), others(row).join("; "));
        }
    }
    page
}

fn columns([name, ours, theirs, ratio, spread, first, last]: [String; 7]) -> String {
    let line =
        format!("{name:<28} {ours:>11}  {theirs:<36} {ratio:>10} {spread:>11}  {first:<14} {last}");
    line.trim_end().into()
}

fn cells(row: &Measured) -> [String; 7] {
    let ratio = row.ratio();
    let target = |target: Option<f64>| {
        let Some(target) = target else { return String::new() };
        let verdict = match &ratio {
            Some(ratio) if row.goal.is_met(target, ratio.median) => " met",
            Some(_) => " MISSED",
            None => "",
        };
        format!("{}{target:.1}×{verdict}", if row.goal.cost { "≤ " } else { "" })
    };
    let cost = if row.goal.cost { " cost" } else { "" };
    [
        row.name.clone(),
        row.subject().map(|series| figure(row.metric, series)).unwrap_or_default(),
        row.best_rival().map(|series| labelled(row.metric, series)).unwrap_or_default(),
        ratio.as_ref().map(|r| format!("{:.2}×{cost}", r.median)).unwrap_or_default(),
        ratio.as_ref().map(|r| format!("{:.2}–{:.2}", r.least, r.most)).unwrap_or_default(),
        target(row.goal.first),
        target(row.goal.last),
    ]
}

fn others(row: &Measured) -> Vec<String> {
    let best = row.best_rival().map(|series| &series.label);
    let rest = row.series.iter().skip(1).filter(|series| Some(&series.label) != best);
    rest.map(|series| labelled(row.metric, series)).collect()
}

fn labelled(metric: Metric, series: &Series) -> String {
    format!("{} ({})", figure(metric, series), series.label)
}

fn figure(metric: Metric, series: &Series) -> String {
    let (value, unit) = match (series.median(), metric) {
        (Some(value), Metric::Latency) => (value, "µs"),
        (Some(value), Metric::Messages) => (value / 1e6, "M/s"),
        (Some(value), Metric::Bytes) => (value / 1e9, "GB/s"),
        (None, _) if matches!(series.absent, Some(Absence::Failed(_))) => return "FAILED".into(),
        (None, _) => return "not run".into(),
    };
    let three_digits = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.three_digits$} {unit}")
}

#[cfg(test)]
mod tests {
    use super::super::results::tests::{results, row};
    use super::super::results::{Goal, Role};
    use super::*;

    #[test]
    fn row_shows_each_target_as_met_or_missed() {
        let mut row = row(
            Metric::Latency,
            &[
                ("Selvedge", Role::Subject, &[0.2, 0.1, 0.2]),
                ("UCX", Role::Rival, &[0.22, 0.22, 0.22]),
                ("other", Role::Rival, &[12.34, 12.34, 12.34]),
            ],
        );
        row.goal = Goal { cost: false, first: Some(1.0), last: Some(1.2) };
        assert_eq!(
            markdown(&results("", vec![row])).lines().last().unwrap(),
            "| a/b/8 | 0.200 µs | 0.220 µs (UCX) | 1.10× | 1.10–2.20 | 1.0× met | 1.2× MISSED \
             | 12.3 µs (other) |"
        );
    }
}
