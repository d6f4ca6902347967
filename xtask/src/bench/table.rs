//! Results as text for a terminal, and as Markdown. Each placement has its own tables.

use std::fmt::Write;

use super::placement::Placement;
use super::results::{Absence, Measured, Metric, Results, Series};

const HEADINGS: [&str; 6] = ["Row", "Selvedge", "Against", "Ratio", "Spread", "Samples"];

/// The whole run, with each row's other contenders below it.
pub fn text(results: &Results) -> String {
    page(results, |page, rows, placement| {
        let _ = writeln!(page, "\n{}", columns(HEADINGS.map(String::from)));
        for row in rows {
            let _ = writeln!(page, "{}", columns(cells(row, placement)));
            let others = others(row, placement);
            if !others.is_empty() {
                let _ = writeln!(page, "    {others}");
            }
        }
    })
}

/// The whole run, with a table for each group of rows.
pub fn markdown(results: &Results) -> String {
    page(results, |page, rows, placement| {
        for rows in rows.chunk_by(|a, b| a.group() == b.group()) {
            let _ = writeln!(page, "\n| {} | Others |", HEADINGS.join(" | "));
            let _ = writeln!(page, "|{}", " --- |".repeat(HEADINGS.len() + 1));
            for row in rows {
                let (cells, others) = (cells(row, placement).join(" | "), others(row, placement));
                let _ = writeln!(page, "| {cells} | {others} |");
            }
        }
    })
}

/// Why each contender that has no figures has none, a line for each.
pub fn absences(results: &Results) -> String {
    let mut lines = String::new();
    for row in &results.rows {
        for series in &row.series {
            if let Some(Absence::Failed(why) | Absence::Unavailable(why)) = &series.absent {
                let _ = writeln!(lines, "{}, {}: {why}", row.name, series.label);
            }
        }
    }
    lines
}

fn page(results: &Results, tables: impl Fn(&mut String, &[&Measured], Placement)) -> String {
    let mut page = setting(results);
    for placement in Placement::ALL {
        let rows: Vec<_> = results.rows.iter().filter(|row| row.has(placement)).collect();
        if !rows.is_empty() {
            let _ = writeln!(page, "\n{}", title(results, placement));
            tables(&mut page, &rows, placement);
            page += &worst_size(results, placement).unwrap_or_default();
        }
    }
    page
}

/// The machine, the libraries, and how much of the run could be used.
fn setting(results: &Results) -> String {
    let machine = &results.machine;
    let [first, second] = machine.cores;
    let versions: String = results.versions.iter().flat_map(|version| [", ", version]).collect();
    let dropped = results.lines().filter(|&lines| Placement::throughout(lines).is_none()).count();
    let dropped = match results.lines().count() {
        0 => String::new(),
        all => format!(" The cores moved in {dropped} of {all} samples, which are left out."),
    };
    format!(
        "{}, cores {first} and {second}, Linux {}. Selvedge {}{versions}.{dropped}\n",
        machine.cpu, machine.kernel, machine.commit
    )
}

fn title(results: &Results, placement: Placement) -> String {
    let line = three_digits(results.line_us(placement).unwrap_or_default());
    match placement {
        Placement::Near => format!("Near cores: a cache line crosses in {line} µs."),
        Placement::Far => format!("Far cores: a cache line crosses in {line} µs."),
        Placement::Unknown => "Cores in any placement: no cache line was timed.".into(),
    }
}

/// The sweep in one figure.
fn worst_size(results: &Results, placement: Placement) -> Option<String> {
    let rows = || results.rows.iter().filter(|row| row.group() == "sweep");
    let ratios = || rows().filter_map(|row| Some((row.ratio(placement)?.median, &row.name)));
    let (least, name) = ratios().min_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!(
        "\nEvery size: {least:.2}× at worst, in {name}. {} of the {} rows have a ratio.\n",
        ratios().count(),
        rows().count()
    ))
}

fn columns([name, ours, theirs, ratio, spread, samples]: [String; 6]) -> String {
    let line = format!("{name:<28} {ours:>11}  {theirs:<36} {ratio:>10} {spread:>11}  {samples}");
    line.trim_end().into()
}

fn cells(row: &Measured, placement: Placement) -> [String; 6] {
    let (subject, rival, ratio) = (row.subject(), row.best_rival(placement), row.ratio(placement));
    let cost = if row.goal.cost { " cost" } else { "" };
    let samples = subject.into_iter().chain(rival);
    let samples: Vec<_> = samples.map(|series| series.count(placement).to_string()).collect();
    [
        row.name.clone(),
        subject.map(|series| figure(row.metric, series, placement)).unwrap_or_default(),
        rival.map(|series| labelled(row.metric, series, placement)).unwrap_or_default(),
        ratio.as_ref().map(|r| format!("{:.2}×{cost}", r.median)).unwrap_or_default(),
        ratio.as_ref().map(|r| format!("{:.2}–{:.2}", r.least, r.most)).unwrap_or_default(),
        samples.join(", "),
    ]
}

fn others(row: &Measured, placement: Placement) -> String {
    let best = row.best_rival(placement).map(|series| &series.label);
    let rest = row.series.iter().skip(1).filter(|series| Some(&series.label) != best);
    rest.map(|series| labelled(row.metric, series, placement)).collect::<Vec<_>>().join("; ")
}

fn labelled(metric: Metric, series: &Series, placement: Placement) -> String {
    format!("{} ({})", figure(metric, series, placement), series.label)
}

fn figure(metric: Metric, series: &Series, placement: Placement) -> String {
    match (series.median(placement), metric, &series.absent) {
        (Some(value), Metric::Latency, _) => three_digits(value) + " µs",
        (Some(value), Metric::Messages, _) => three_digits(value / 1e6) + " M/s",
        (Some(value), Metric::Bytes, _) => three_digits(value / 1e9) + " GB/s",
        (None, _, Some(Absence::Failed(_))) => "FAILED".into(),
        (None, _, Some(Absence::Unavailable(_))) => "not run".into(),
        (None, _, None) => "no sample".into(),
    }
}

fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::super::results::Role;
    use super::super::results::tests::{FAR, MOVED, NEAR, placed, results};
    use super::*;

    #[test]
    fn each_placement_has_its_own_table_and_its_own_worst_size() {
        let row = |name: &str, near: f64| Measured {
            name: name.into(),
            ..placed(&[
                ("Selvedge", Role::Subject, &[(near, NEAR), (0.8, FAR), (9.0, MOVED)]),
                ("UCX", Role::Rival, &[(0.4, FAR), (0.22, NEAR), (0.22, NEAR)]),
                ("line", Role::Beside, &[(0.1, NEAR)]),
            ])
        };
        let rows = vec![row("sweep/latency/8", 0.2), row("sweep/latency/16", 0.44)];
        let page = markdown(&results("", rows));
        let mut lines = page.lines();
        for expected in [
            "The cores moved in 2 of 14 samples, which are left out.",
            "Near cores: a cache line crosses in 0.0900 µs.",
            "| Row | Selvedge | Against | Ratio | Spread | Samples | Others |",
            "/8 | 0.200 µs | 0.220 µs (UCX) | 1.10× | 1.10–1.10 | 1, 2 | 0.100 µs (line) |",
            "Every size: 0.50× at worst, in sweep/latency/16. 2 of the 2 rows have a ratio.",
            "Far cores: a cache line crosses in 0.350 µs.",
            "/8 | 0.800 µs | 0.400 µs (UCX) | 0.50× | 0.50–0.50 | 1, 1 | no sample (line) |",
        ] {
            assert!(lines.any(|line| line.ends_with(expected)), "{expected} in\n{page}");
        }
    }
}
