//! `cargo xtask test`: runs the stages and sums up.
//!
//! A stage that fails does not stop the later ones. One that lacks a tool is
//! named in the summary, and counts as a failure under `CI=true`.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::stages::STAGES;
use crate::support::{Tools, Unavailable, in_ci};

#[derive(clap::Args)]
pub struct Args {
    /// Stages to run [default: all]
    #[arg(value_name = "STAGE", value_parser = stage_names())]
    stages: Vec<String>,
    /// Leave a stage out
    #[arg(long, value_name = "STAGE", value_parser = stage_names(), hide_possible_values = true)]
    skip: Vec<String>,
    /// Install missing tools, from Debian, conda-forge and rustup
    #[arg(long)]
    install: bool,
}

fn stage_names() -> PossibleValuesParser {
    STAGES.iter().map(|stage| PossibleValue::new(stage.name).help(stage.about)).into()
}

enum Outcome {
    Passed,
    /// It passed without some optional parts, for these reasons.
    Partly(String),
    NotRun(String),
    Failed(String),
}

impl Outcome {
    fn of(result: Result<()>, shortfalls: &[String]) -> Self {
        match result {
            Ok(()) if shortfalls.is_empty() => Self::Passed,
            Ok(()) => Self::Partly(shortfalls.join("; ")),
            Err(error) if error.is::<Unavailable>() => Self::NotRun(format!("{error:#}")),
            Err(error) => Self::Failed(format!("{error:#}")),
        }
    }

    fn is_failure(&self, in_ci: bool) -> bool {
        match self {
            Self::Passed => false,
            Self::Partly(_) | Self::NotRun(_) => in_ci,
            Self::Failed(_) => true,
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let tools = Tools::new(args.install);
    let named = |names: &[String], name| names.iter().any(|listed| listed == name);

    let mut outcomes = Vec::new();
    for stage in STAGES {
        let chosen = args.stages.is_empty() || named(&args.stages, stage.name);
        if chosen && !named(&args.skip, stage.name) {
            eprintln!("\n== {}: {}", stage.name, stage.about);
            let start = Instant::now();
            let outcome = Outcome::of((stage.run)(&tools), &tools.take_shortfalls());
            outcomes.push((stage.name, outcome, start.elapsed().as_secs()));
        }
    }

    println!();
    for (name, outcome, seconds) in &outcomes {
        match outcome {
            Outcome::Passed => println!("{name:<12} ok      {seconds:>4} s"),
            Outcome::Partly(why) => println!("{name:<12} IN PART {seconds:>4} s  {why}"),
            Outcome::NotRun(why) => println!("{name:<12} NOT RUN {seconds:>4} s  {why}"),
            Outcome::Failed(why) => println!("{name:<12} FAILED  {seconds:>4} s  {why}"),
        }
    }
    let failed: Vec<_> = outcomes
        .iter()
        .filter_map(|(name, outcome, _)| outcome.is_failure(in_ci()).then_some(*name))
        .collect();
    let passed = outcomes.iter().filter(|(_, it, _)| matches!(it, Outcome::Passed)).count();
    let skipped = outcomes.len() - passed - failed.len();
    println!("stages: {passed} passed, {} failed, {skipped} skipped", failed.len());
    ensure!(failed.is_empty(), "run these again with `cargo xtask test {}`", failed.join(" "));
    Ok(())
}

#[cfg(test)]
mod tests {
    use anyhow::{Context, anyhow};

    use super::*;

    #[test]
    fn missing_tool_fails_only_in_ci() {
        let outcome = Outcome::of(Err(Unavailable("no qemu".into())).context("booting"), &[]);
        assert!(outcome.is_failure(true));
        assert!(!outcome.is_failure(false));
    }

    #[test]
    fn stage_that_left_a_part_out_is_not_called_passed() {
        let outcome = Outcome::of(Ok(()), &["no MPICH".into()]);
        assert!(matches!(&outcome, Outcome::Partly(why) if why == "no MPICH"));
        assert!(outcome.is_failure(true) && !outcome.is_failure(false));
    }

    #[test]
    fn any_other_error_fails_everywhere() {
        assert!(Outcome::of(Err(anyhow!("wrong answer")), &[]).is_failure(false));
    }
}
