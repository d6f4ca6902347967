//! The instructions of the longest calls of progress, counted on an emulated Cortex-M4.

use anyhow::{Context, Result, ensure};

use super::figures::Row;
use super::{CORTEX_M, IMAGES, cargo_in, on_cortex_m, output_dir};
use crate::support::{BUILD_LIMIT, Run, Tools};

/// What the image runs each load on.
const COLUMNS: [&str; 4] = ["engine", "trusted", "sealed", "hosted"];
/// In percent. The counts repeat exactly, but compilers differ.
const SLACK: u64 = 10;

pub(super) fn measure(tools: &Tools) -> Result<Vec<Row>> {
    let mut build = cargo_in(tools, IMAGES, "build", CORTEX_M)?;
    build.args(["-p", "selvedge-costs", "--release"]).run(BUILD_LIMIT)?;
    let image = output_dir().join(CORTEX_M).join("release/selvedge-costs");
    let mut rows = Vec::<Row>::new();
    for line in on_cortex_m(tools, &image, &["-icount", "shift=6"])?.lines() {
        let [load, column, figure] = line.split('|').collect::<Vec<_>>()[..] else {
            println!("{line}");
            continue;
        };
        let at = rows.iter().position(|row| row.name == load).unwrap_or(rows.len());
        if at == rows.len() {
            rows.push(Row::new(load, SLACK, []));
            rows[at].figures.resize(COLUMNS.len(), None);
        }
        let column = COLUMNS.iter().position(|&it| it == column).context("an unknown column")?;
        rows[at].figures[column] = Some(figure.parse()?);
    }
    ensure!(!rows.is_empty(), "the image has counted nothing");
    Ok(rows)
}
