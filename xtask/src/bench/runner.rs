//! Measures rows. Within a row the contenders take turns, round after round.

use std::collections::HashMap;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::clients::{Launcher, Program, provider_dir};
use super::results::{Absence, Measured, Metric, Results, Series};
use super::rows::{Entry, Row};
use super::stacks::{LOOPBACK, SETTINGS, Stack};
use super::{machine, perftest};
use crate::support::{Run, Tools, Unavailable};

/// A client's exit status for work that its fabric cannot do.
const UNSUPPORTED: i32 = 77;

/// The programs that some rows need, built.
pub struct Programs(HashMap<Program, Result<Launcher, Absence>>);

impl Programs {
    /// Installs and builds. One that this machine cannot have is left out of its rows, by name.
    pub fn build(rows: &[Row], tools: &Tools) -> Self {
        let mut built = HashMap::new();
        for program in rows.iter().flat_map(|row| &row.entries).map(|entry| entry.stack.program) {
            built.entry(program).or_insert_with(|| program.build(tools).map_err(absence));
        }
        Self(built)
    }

    /// Fails if any of them is missing.
    pub fn require_all(&self) -> Result<()> {
        self.0.values().try_for_each(|built| match built {
            Ok(_) => Ok(()),
            Err(Absence::Unavailable(why)) => Err(Unavailable(why.clone()).into()),
            Err(Absence::Failed(why)) => Err(anyhow!("{why}")),
        })
    }
}

/// A run in progress.
pub struct Runner {
    programs: Programs,
    rounds: usize,
    seconds: f64,
    /// The rows so far.
    pub results: Results,
}

impl Runner {
    /// Confines this thread, for good, to two cores.
    pub fn new(programs: Programs, rounds: usize, seconds: f64) -> Result<Self> {
        Ok(Self { programs, rounds, seconds, results: Results::new(machine::claim()?) })
    }

    /// Measures a row and adds it to the results.
    pub fn measure(&mut self, row: &Row) -> &Measured {
        let blank = |entry: &Entry| Series {
            label: entry.stack.label.into(),
            role: entry.role,
            rounds: Vec::new(),
            absent: None,
        };
        let mut series: Vec<_> = row.entries.iter().map(blank).collect();
        for round in 0..self.rounds {
            // The order turns, so that nobody always runs first.
            for index in (0..row.entries.len()).map(|place| (place + round) % row.entries.len()) {
                let series = &mut series[index];
                if series.absent.is_none() {
                    match self.figure(&row.entries[index], row.metric) {
                        Ok(figure) => series.rounds.push(figure),
                        Err(why) => series.absent = Some(why),
                    }
                }
            }
        }
        let rows = &mut self.results.rows;
        rows.push(Measured { name: row.name.clone(), metric: row.metric, goal: row.goal, series });
        &rows[rows.len() - 1]
    }

    fn figure(&mut self, entry: &Entry, metric: Metric) -> Result<f64, Absence> {
        let launcher = self.programs.0[&entry.stack.program].as_ref().map_err(Absence::clone)?;
        let result = self.run(launcher, entry).map_err(absence)?;
        let version = result["version"].as_str().filter(|version| !version.is_empty());
        self.results.versions.extend(version.map(String::from));
        match result[metric.field()].as_f64() {
            Some(figure) if figure > 0.0 => Ok(figure * entry.scale),
            _ => Err(Absence::Failed(format!("no {} in {result}", metric.field()))),
        }
    }

    fn run(&self, launcher: &Launcher, &Entry { stack, work, .. }: &Entry) -> Result<Value> {
        let limit = Duration::from_secs_f64(15.0 + 10.0 * self.seconds);
        let command = || command(launcher, stack);
        if stack.program == Program::Perftest {
            let cores = self.results.machine.cores;
            return perftest::measure(command, work, cores, self.seconds, limit);
        }
        let words = format!(
            "{} --size {} --seconds {} {} {}",
            work.test, work.size, self.seconds, work.flags, stack.args
        );
        let mut child = command().args(words.split_whitespace()).start_captured()?;
        if child.wait(limit)?.code() == Some(UNSUPPORTED) {
            let why = child.stderr().lines().next().unwrap_or("unsupported").into();
            return Err(Unavailable(why).into());
        }
        let output = child.finish(limit)?;
        let line = output.lines().rfind(|line| line.starts_with('{'));
        Ok(serde_json::from_str(line.with_context(|| format!("no result in {output:?}"))?)?)
    }
}

fn command(launcher: &Launcher, stack: Stack) -> Command {
    let mut command = Command::new(&launcher[0]);
    command.args(&launcher[1..]);
    for (name, _) in std::env::vars_os() {
        if SETTINGS.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.envs(LOOPBACK.iter().chain(stack.env).copied());
    if stack.env.contains(&("FI_PROVIDER", "selvedge")) {
        command.env("FI_PROVIDER_PATH", provider_dir());
    }
    command
}

fn absence(error: anyhow::Error) -> Absence {
    let why = format!("{error:#}");
    if error.is::<Unavailable>() { Absence::Unavailable(why) } else { Absence::Failed(why) }
}
