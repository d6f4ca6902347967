//! `cargo xtask bench`: the side-by-side table.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, ensure};

use crate::bench::results::Results;
use crate::bench::rows::{self, Row};
use crate::bench::runner::{Programs, Runner};
use crate::bench::{paths, plot, table};
use crate::support::{Tools, target_dir};

#[derive(clap::Args)]
pub struct Args {
    /// Run the rows whose names have these parts, such as `shm` or `rate/8`, or the set
    /// `headline` [default: all]
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Leave out the rows whose names have these parts
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// How many times each contender runs each row. Then as many rounds again make up for
    /// placements of the cores in which it has few samples
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long each measurement lasts
    #[arg(long, default_value_t = 0.05, value_parser = parse_seconds)]
    seconds: f64,
    /// Print the table as Markdown
    #[arg(long)]
    markdown: bool,
    /// The folder for the results and the plots [default: target/bench]
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,
    /// Print the rows' names, and stop
    #[arg(long)]
    list: bool,
    /// Install and build what the rows need, and stop
    #[arg(long)]
    build_only: bool,
    /// Show stored results instead of measuring. A later file's rows replace an earlier one's
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["filters", "skip"])]
    show: Vec<PathBuf>,
    /// Instead of the rows, measure a long path, two rails, reordering and 128 ranks. It needs root
    #[arg(long, conflicts_with_all = ["filters", "skip", "seconds", "output", "list", "build_only", "show"])]
    paths: bool,
}

fn parse_seconds(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|time| (0.001..=60.0).contains(time)).ok_or("give 0.001 to 60")
}

pub fn run(args: &Args) -> Result<()> {
    if args.paths {
        return paths::run(args.rounds);
    }
    let rows = chosen_rows(args)?;
    if args.list {
        rows.iter().for_each(|row| println!("{}", row.name));
        return Ok(());
    }
    let folder = args.output.clone().unwrap_or_else(|| target_dir().join("bench"));
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;

    let results = if let Some((first, rest)) = args.show.split_first() {
        show(first, rest)?
    } else {
        let programs = Programs::build(&rows, &Tools::new(true));
        if args.build_only {
            return programs.require_all();
        }
        measure(args, programs, &rows, &folder)?
    };

    match args.markdown {
        true => print!("{}", table::markdown(&results)),
        false => print!("{}", table::text(&results)),
    }
    eprint!("{}", table::absences(&results));
    for file in plot::draw(&results, &folder)? {
        eprintln!("Plot: {}", file.display());
    }
    let failed: Vec<_> =
        results.rows.iter().filter(|row| row.failed()).map(|row| &*row.name).collect();
    ensure!(failed.is_empty(), "Selvedge failed in {}", failed.join(", "));
    Ok(())
}

fn chosen_rows(args: &Args) -> Result<Vec<Row>> {
    let mut rows = rows::all();
    for filter in args.filters.iter().chain(&args.skip) {
        let known = rows.iter().any(|row| row.matches(filter));
        ensure!(known, "no row matches `{filter}`: see `cargo xtask bench --list`");
    }
    let any = |filters: &[String], row: &Row| filters.iter().any(|filter| row.matches(filter));
    rows.retain(|row| {
        (args.filters.is_empty() || any(&args.filters, row)) && !any(&args.skip, row)
    });
    Ok(rows)
}

fn show(first: &Path, rest: &[PathBuf]) -> Result<Results> {
    let mut results = Results::load(first)?;
    for path in rest {
        results.merge(Results::load(path)?)?;
    }
    Ok(results)
}

fn measure(args: &Args, programs: Programs, rows: &[Row], folder: &Path) -> Result<Results> {
    let file = folder.join(format!("{}.json", SystemTime::UNIX_EPOCH.elapsed()?.as_secs()));
    let mut runner = Runner::new(programs, rows, args.seconds)?;
    eprintln!("Results: {}", file.display());
    let (rounds, start) = (usize::from(args.rounds), Instant::now());
    for round in 0..2 * rounds {
        let taken = runner.round(round, (round >= rounds).then_some(rounds.div_ceil(2)))?;
        // After every round, so that an interrupted run keeps what it has.
        runner.results.store(&file)?;
        let time = start.elapsed().as_secs();
        eprintln!("Round {} of {}: {taken} samples, at {time} s", round + 1, 2 * rounds);
    }
    Ok(runner.results)
}
