//! Holds what is measured to the tables of the manual, which are the only record of it.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::support::root;

const PAGE: &str = "docs/firmware-costs.md";

/// A row of one of the page's tables.
#[derive(Clone)]
pub(super) struct Row {
    pub(super) name: String,
    /// The percentage by which a figure may be above the page's.
    slack: u64,
    pub(super) figures: Vec<Option<u64>>,
}

impl Row {
    pub(super) fn new(name: &str, slack: u64, figures: impl IntoIterator<Item = u64>) -> Self {
        Self { name: name.into(), slack, figures: figures.into_iter().map(Some).collect() }
    }

    fn line(&self) -> String {
        let cell = |it: &Option<u64>| format!(" {} |", it.map_or("-".into(), with_commas));
        format!("| {} |{}", self.name, self.figures.iter().map(cell).collect::<String>())
    }

    /// A figure far below the page's is an error too, or it could grow back unseen.
    fn agrees_with(&self, line: &str) -> bool {
        let cells = line.trim_matches('|').split('|').skip(1);
        let stated: Vec<Option<u64>> =
            cells.map(|it| it.trim().replace(',', "").parse().ok()).collect();
        let is_near =
            |(&measured, &stated): (&Option<u64>, &Option<u64>)| match measured.zip(stated) {
                Some((measured, stated)) => {
                    (75 * stated..=(100 + self.slack) * stated).contains(&(100 * measured))
                }
                None => measured == stated,
            };
        stated.len() == self.figures.len() && self.figures.iter().zip(&stated).all(is_near)
    }
}

fn with_commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

/// Prints the rows, and fails unless the page agrees with them. Or it `rewrites` the page.
pub(super) fn hold(rows: &[Row], rewrites: bool) -> Result<()> {
    let (mut page, mut changes) = (fs::read_to_string(root().join(PAGE))?, String::new());
    rows.iter().for_each(|row| println!("{}", row.line()));
    for row in rows {
        let stated = page.lines().find(|line| line.starts_with(&format!("| {} |", row.name)));
        let stated = stated.with_context(|| format!("{PAGE} has no row `{}`", row.name))?;
        if !row.agrees_with(stated) {
            changes += &format!("\n  stated:   {stated}\n  measured: {}", row.line());
        }
        page = page.replacen(stated, &row.line(), 1);
    }
    if rewrites {
        return Ok(fs::write(root().join(PAGE), page)?);
    }
    ensure!(
        changes.is_empty(),
        "these figures of {PAGE} have changed. If that is meant, run `cargo xtask firmware \
         --write-figures`{changes}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_agrees_only_within_its_slack() {
        let agrees = |figure| Row::new("x", 3, [figure]).agrees_with("| x | 1,000 |");
        assert_eq!([749, 750, 1030, 1031].map(agrees), [false, true, true, false]);
        assert!(!Row::new("x", 3, [1]).agrees_with("| x | - |"));
        assert_eq!(Row::new("x", 3, [1_002_003]).line(), "| x | 1,002,003 |");
    }
}
