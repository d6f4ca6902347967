//! Measures rows. A round goes through all of them, so that each meets the placements of the
//! whole run. Within a row the contenders take turns.

use std::collections::HashMap;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::clients::{Launcher, Program, provider_dir};
use super::placement::{self, Placement};
use super::results::{Absence, Measured, Metric, Results, Series};
use super::rows::{Entry, Row};
use super::stacks::{LOOPBACK, SETTINGS, Stack};
use super::{cores, machine, perftest};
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
pub struct Runner<'a> {
    programs: Programs,
    rows: &'a [Row],
    seconds: f64,
    /// The samples so far, for the same rows.
    pub results: Results,
}

impl<'a> Runner<'a> {
    /// Confines this thread, for good, to two cores.
    pub fn new(programs: Programs, rows: &'a [Row], seconds: f64) -> Result<Self> {
        let blank = |entry: &Entry| Series {
            label: entry.stack.label.into(),
            role: entry.role,
            rounds: Vec::new(),
            lines_us: Vec::new(),
            absent: None,
        };
        let mut results = Results::new(machine::describe(cores::claim()?));
        results.rows.extend(rows.iter().map(|row| Measured {
            name: row.name.clone(),
            metric: row.metric,
            goal: row.goal,
            series: row.entries.iter().map(blank).collect(),
        }));
        Ok(Self { programs, rows, seconds, results })
    }

    /// Takes a sample from each contender of each row. With `enough`, it passes over those that
    /// have so many from the placement that the cores are in. Returns how many it took.
    pub fn round(&mut self, round: usize, enough: Option<usize>) -> Result<usize> {
        let (cores, mut taken) = (self.results.machine.cores, 0);
        for (at, row) in self.rows.iter().enumerate() {
            // The order turns, so that nobody always runs first.
            for index in (0..row.entries.len()).map(|place| (place + round) % row.entries.len()) {
                let series = &self.results.rows[at].series[index];
                if series.absent.is_some() {
                    continue;
                }
                let before = placement::time_line(cores)?;
                let lacks =
                    |enough| Placement::of(before).is_some_and(|it| series.count(it) < enough);
                if !enough.is_none_or(lacks) {
                    continue;
                }
                let figure = self.figure(&row.entries[index], row.metric);
                let series = &mut self.results.rows[at].series[index];
                match figure {
                    Ok(figure) => {
                        series.lines_us.push([before, placement::time_line(cores)?]);
                        series.rounds.push(figure);
                        taken += 1;
                    }
                    Err(why) => series.absent = Some(why),
                }
            }
        }
        Ok(taken)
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
