//! What a run measured, as it is stored, and the ratios that follow from it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::placement::Placement;

/// The version of the stored form. The first had no `lines_us`.
const FORMAT: u64 = 2;

/// One run.
#[derive(Serialize, Deserialize)]
pub struct Results {
    format: u64,
    pub(super) machine: Machine,
    /// The libraries that took part, as they name themselves.
    pub(super) versions: BTreeSet<String>,
    /// In the order measured.
    pub rows: Vec<Measured>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Machine {
    pub cpu: String,
    pub cores: [usize; 2],
    pub kernel: String,
    pub commit: String,
}

/// One row's figures.
#[derive(Serialize, Deserialize)]
pub struct Measured {
    /// The row's name.
    pub name: String,
    pub(super) metric: Metric,
    pub(super) goal: Goal,
    /// Selvedge's comes first.
    pub(super) series: Vec<Series>,
}

/// One contender's figures in the order taken, or why it has none.
#[derive(Serialize, Deserialize)]
pub(super) struct Series {
    pub label: String,
    pub role: Role,
    pub rounds: Vec<f64>,
    /// For each of them, the time of a cache line before it and after it.
    #[serde(default)]
    pub lines_us: Vec<[f64; 2]>,
    pub absent: Option<Absence>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Absence {
    /// It is not installed, or cannot do this work.
    Unavailable(String),
    Failed(String),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    Subject,
    Rival,
    /// Shown, but no part of the ratio.
    Beside,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Metric {
    #[serde(rename = "latency_us")]
    Latency,
    #[serde(rename = "messages_per_s")]
    Messages,
    #[serde(rename = "bytes_per_s")]
    Bytes,
}

impl Metric {
    /// The field of a client's result that holds it.
    pub fn field(self) -> &'static str {
        match self {
            Self::Latency => "latency_us",
            Self::Messages => "messages_per_s",
            Self::Bytes => "bytes_per_s",
        }
    }

    fn speed(self, figure: f64) -> f64 {
        if self == Self::Latency { 1.0 / figure } else { figure }
    }
}

/// How a row's ratio reads: as a speed-up, or with `cost` as a slow-down.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Goal {
    pub cost: bool,
}

/// The ratios of one row's samples, in one placement.
pub(super) struct Ratio {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

impl Results {
    pub(super) fn new(machine: Machine) -> Self {
        Self { format: FORMAT, machine, versions: BTreeSet::new(), rows: Vec::new() }
    }

    /// Reads a stored run.
    pub fn load(path: &Path) -> Result<Self> {
        let read = || {
            let stored: serde_json::Value = serde_json::from_slice(&fs::read(path)?)?;
            let format = &stored["format"];
            let is_known = format.as_u64().is_some_and(|format| (1..=FORMAT).contains(&format));
            ensure!(is_known, "its format is {format}, and this xtask reads 1 to {FORMAT}");
            Ok(serde_json::from_value(stored)?)
        };
        read().with_context(|| format!("cannot read results from {}", path.display()))
    }

    /// Writes the run as JSON.
    pub fn store(&self, path: &Path) -> Result<()> {
        fs::write(path, serde_json::to_string(self)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Takes in a later run on the same processor. Its rows replace those of the same name.
    pub fn merge(&mut self, later: Self) -> Result<()> {
        let (ours, theirs) = (&self.machine.cpu, &later.machine.cpu);
        ensure!(ours == theirs, "these runs are from different processors: {ours} and {theirs}");
        if !self.machine.commit.contains(&later.machine.commit) {
            self.machine.commit += &format!(", {}", later.machine.commit);
        }
        self.versions.extend(later.versions);
        for row in later.rows {
            match self.rows.iter_mut().find(|earlier| earlier.name == row.name) {
                Some(earlier) => *earlier = row,
                None => self.rows.push(row),
            }
        }
        Ok(())
    }

    /// The line's times round every sample.
    pub(super) fn lines(&self) -> impl Iterator<Item = [f64; 2]> {
        self.rows.iter().flat_map(|row| &row.series).flat_map(|series| &series.lines_us).copied()
    }

    /// The line's usual time in a placement.
    pub(super) fn line_us(&self, placement: Placement) -> Option<f64> {
        let lines = self.lines().filter(|&lines| Placement::throughout(lines) == Some(placement));
        median(&mut lines.flatten().collect::<Vec<_>>())
    }
}

impl Series {
    /// The figures from one placement, each with its round. A contender that failed has none.
    fn samples(&self, placement: Placement) -> impl Iterator<Item = (usize, f64)> {
        let placement_of = |round| match self.lines_us.get(round) {
            Some(&lines) => Placement::throughout(lines),
            None => Some(Placement::Unknown),
        };
        let counts = move |round| self.absent.is_none() && placement_of(round) == Some(placement);
        self.rounds.iter().copied().enumerate().filter(move |&(round, _)| counts(round))
    }

    pub fn count(&self, placement: Placement) -> usize {
        self.samples(placement).count()
    }

    pub fn median(&self, placement: Placement) -> Option<f64> {
        median(&mut self.samples(placement).map(|(_, figure)| figure).collect::<Vec<_>>())
    }
}

impl Measured {
    /// Whether Selvedge itself failed.
    pub fn failed(&self) -> bool {
        self.subject().is_some_and(|series| matches!(series.absent, Some(Absence::Failed(_))))
    }

    /// The first part of its name.
    pub(super) fn group(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }

    /// Whether any contender has a sample from this placement.
    pub(super) fn has(&self, placement: Placement) -> bool {
        self.series.iter().any(|series| series.count(placement) > 0)
    }

    pub(super) fn subject(&self) -> Option<&Series> {
        self.series.first()
    }

    /// The rival with the best median. None while one that runs has no sample: it may be the best.
    pub(super) fn best_rival(&self, placement: Placement) -> Option<&Series> {
        let rivals = self.series.iter().filter(|it| it.role == Role::Rival && it.absent.is_none());
        let speeds = rivals.map(|rival| Some((self.metric.speed(rival.median(placement)?), rival)));
        let speeds: Vec<_> = speeds.collect::<Option<_>>()?;
        speeds.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, rival)| rival)
    }

    /// Each sample is compared with the best rival's from the nearest round, so that drift cancels.
    pub(super) fn ratio(&self, placement: Placement) -> Option<Ratio> {
        let rival = self.best_rival(placement)?;
        let compare = |(round, ours): (usize, f64)| {
            let (_, theirs) = rival.samples(placement).min_by_key(|it| it.0.abs_diff(round))?;
            let speedup = self.metric.speed(ours) / self.metric.speed(theirs);
            Some(if self.goal.cost { 1.0 / speedup } else { speedup })
        };
        let mut ratios: Vec<_> = self.subject()?.samples(placement).filter_map(compare).collect();
        let median = median(&mut ratios)?;
        Some(Ratio { median, least: ratios[0], most: ratios[ratios.len() - 1] })
    }
}

/// Leaves `values` sorted.
fn median(values: &mut [f64]) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some((values[(values.len() - 1) / 2] + upper) / 2.0)
}

#[cfg(test)]
pub(super) mod tests {
    use super::Placement::{Far, Near, Unknown};
    use super::*;

    pub const NEAR: [f64; 2] = [0.09, 0.09];
    pub const FAR: [f64; 2] = [0.35, 0.35];
    pub const MOVED: [f64; 2] = [0.09, 0.35];

    type Sample = (f64, [f64; 2]);

    /// A row of latencies.
    pub fn placed(series: &[(&str, Role, &[Sample])]) -> Measured {
        let series = series.iter().map(|&(label, role, samples)| {
            let (rounds, lines_us) = samples.iter().copied().unzip();
            Series { label: label.into(), role, rounds, lines_us, absent: None }
        });
        Measured { series: series.collect(), ..row(Metric::Latency, &[]) }
    }

    fn row(metric: Metric, series: &[(&str, Role, &[f64])]) -> Measured {
        let series = series.iter().map(|&(label, role, rounds)| Series {
            label: label.into(),
            role,
            rounds: rounds.into(),
            lines_us: vec![NEAR; rounds.len()],
            absent: None,
        });
        Measured { name: "a/b/8".into(), metric, goal: Goal::default(), series: series.collect() }
    }

    pub fn results(cpu: &str, rows: Vec<Measured>) -> Results {
        let (kernel, commit) = (String::new(), String::new());
        Results { rows, ..Results::new(Machine { cpu: cpu.into(), cores: [0, 1], kernel, commit }) }
    }

    #[test]
    fn ratio_is_the_median_of_rounds_against_the_best_rival() {
        let row = row(
            Metric::Latency,
            &[
                ("ours", Role::Subject, &[1.0, 2.0, 4.0]),
                ("slow", Role::Rival, &[0.5, 9.0, 9.0]),
                ("best", Role::Rival, &[4.0, 1.0, 4.0]),
                ("hardware", Role::Beside, &[0.1, 0.1, 0.1]),
            ],
        );
        let ratio = row.ratio(Near).unwrap();
        assert_eq!(row.best_rival(Near).unwrap().label, "best");
        assert_eq!((ratio.least, ratio.median, ratio.most), (0.5, 1.0, 4.0));
    }

    #[test]
    fn higher_rate_is_a_speedup_and_a_lower_cost() {
        let mut row =
            row(Metric::Bytes, &[("ours", Role::Subject, &[8.0]), ("peer", Role::Rival, &[2.0])]);
        assert_eq!(row.ratio(Near).unwrap().median, 4.0);
        row.goal.cost = true;
        assert_eq!(row.ratio(Near).unwrap().median, 0.25);
    }

    #[test]
    fn failure_in_a_late_round_leaves_no_ratio() {
        let mut row =
            row(Metric::Bytes, &[("ours", Role::Subject, &[8.0]), ("peer", Role::Rival, &[2.0])]);
        row.series[0].absent = Some(Absence::Failed("crashed".into()));
        assert!(row.failed() && row.ratio(Near).is_none());
    }

    #[test]
    fn samples_are_compared_only_within_a_placement() {
        let row = placed(&[
            ("ours", Role::Subject, &[(1.0, NEAR), (4.0, FAR), (0.1, MOVED), (2.0, NEAR)]),
            ("best near", Role::Rival, &[(16.0, FAR), (2.0, NEAR), (4.0, NEAR), (0.1, MOVED)]),
            ("best far", Role::Rival, &[(5.0, NEAR), (0.1, MOVED), (2.0, FAR), (2.0, FAR)]),
        ]);
        for (placement, rival, ratio) in [(Near, "best near", 2.0), (Far, "best far", 0.5)] {
            let Ratio { least, most, .. } = row.ratio(placement).unwrap();
            let best = &*row.best_rival(placement).unwrap().label;
            assert_eq!((best, least, most), (rival, ratio, ratio));
        }
        assert!(!row.has(Unknown));
    }

    #[test]
    fn a_rival_with_no_sample_leaves_no_ratio_unless_it_cannot_run() {
        let mut row = placed(&[
            ("ours", Role::Subject, &[(1.0, NEAR)]),
            ("slow", Role::Rival, &[(9.0, NEAR)]),
            ("fast", Role::Rival, &[(0.5, FAR)]),
        ]);
        assert!(row.ratio(Near).is_none());
        row.series[2].absent = Some(Absence::Unavailable("not installed".into()));
        assert_eq!(row.ratio(Near).unwrap().median, 9.0);
    }

    /// Every later release must read this text as it stands.
    #[test]
    fn results_of_the_first_format_are_read() {
        let stored = r#"{"format":1,"versions":["UCX 1.22"],
            "machine":{"cpu":"EPYC","cores":[0,1],"kernel":"6.1","commit":"2c22d9f"},"rows":[
            {"name":"shm/latency/8","metric":"latency_us",
             "goal":{"cost":false,"first":1.0,"final":1.5},"series":[
                {"label":"Selvedge","role":"subject","rounds":[0.25,0.25],"absent":null},
                {"label":"UCX","role":"rival","rounds":[0.5,0.5],"absent":null},
                {"label":"sm2","role":"rival","rounds":[],"absent":{"failed":"crashed"}},
                {"label":"line","role":"beside","rounds":[],"absent":{"unavailable":"no"}}]},
            {"name":"shm/rate/8","metric":"messages_per_s",
             "goal":{"cost":true,"first":null,"final":null},"series":[
                {"label":"Selvedge","role":"subject","rounds":[9e6],"absent":null}]},
            {"name":"shm/rate/1M","metric":"bytes_per_s",
             "goal":{"cost":false,"first":null,"final":null},"series":[
                {"label":"Selvedge","role":"subject","rounds":[2e10],"absent":null}]}]}"#;
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(file.path(), stored).unwrap();
        let results = Results::load(file.path()).unwrap();
        let page = crate::bench::table::markdown(&results);
        assert!(page.contains("| 0.250 µs | 0.500 µs (UCX) | 2.00× |"), "{page}");
        let Results { machine, rows, .. } = results;
        assert_eq!((&*machine.commit, rows[0].ratio(Unknown).unwrap().median), ("2c22d9f", 2.0));
        let ours: Vec<_> = rows.iter().map(|row| row.series[0].median(Unknown)).collect();
        assert_eq!(ours, [Some(0.25), Some(9e6), Some(2e10)]);
    }

    #[test]
    fn stored_runs_merge_by_row_name_on_one_processor() {
        let run =
            |cpu, figure| results(cpu, vec![row(Metric::Bytes, &[("", Role::Subject, &[figure])])]);
        let file = tempfile::NamedTempFile::new().unwrap();
        run("one", 1.0).store(file.path()).unwrap();
        let mut merged = Results::load(file.path()).unwrap();
        assert_eq!(merged.rows[0].series[0].median(Near), Some(1.0));
        merged.merge(run("one", 2.0)).unwrap();
        assert!(merged.merge(run("other", 3.0)).is_err());
        assert_eq!((merged.rows.len(), merged.rows[0].series[0].median(Near)), (1, Some(2.0)));

        fs::write(file.path(), r#"{"format":3}"#).unwrap();
        let error = Results::load(file.path()).err().unwrap();
        assert!(format!("{error:#}").contains("its format is 3"));
    }
}
