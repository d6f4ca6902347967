//! The rig: it drives a board as a rig file says, and runs the firmware's tests against it.
//!
//! Each test gets a freshly reset board, and a process of its own with a time limit.

mod bench;
mod board;
mod cases;
mod file;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bench::Bench;
use board::Board;
use cases::{Needs, Test};
use clap::Parser;
use file::RigFile;
use junit_report::{ReportBuilder, TestCase, TestSuite};
use libtest_mimic::{Arguments, Trial};

/// Runs the firmware's tests on a board. `cargo xtask hil` builds the images and calls this.
#[derive(Parser)]
struct Options {
    /// The rig file
    #[arg(long)]
    rig: PathBuf,
    /// Only check the rig file, and print what it says
    #[arg(long)]
    check: bool,
    /// Only print the Rust target and the images that the rig file names
    #[arg(long)]
    needs: bool,
    /// The folder that holds the images
    #[arg(long, required_unless_present_any = ["check", "needs"])]
    images: Option<PathBuf>,
    /// Start the cards, and run this shell command beside them in place of the tests
    #[arg(long)]
    run: Option<String>,
    /// The image for that
    #[arg(long, default_value = "hosted")]
    image: String,
    /// Where to keep the board's log of each test that fails
    #[arg(long, default_value = "hil-logs")]
    logs: PathBuf,
    /// Write a JUnit report here
    #[arg(long)]
    junit: Option<PathBuf>,
    /// Arguments as for `cargo test`, such as a filter, --skip or --list
    #[arg(last = true)]
    test: Vec<String>,
}

struct Rig {
    boards: Vec<Board>,
    images: PathBuf,
    logs: PathBuf,
    report: TestSuite,
    /// A board that did not start is not waited for again.
    dead: bool,
}

impl Rig {
    fn attempt(&mut self, name: &str, needs: Needs) -> Result<()> {
        ensure!(!self.dead, "not run: the board did not start for an earlier test");
        let (used, idle) = self.boards.split_at_mut(needs.cards);
        idle.iter_mut().for_each(Board::distrust);
        for board in used.iter_mut() {
            board.restart(&self.images.join(needs.image)).inspect_err(|_| self.dead = true)?;
        }
        let bench = &used[0].bench;
        let printed = bench
            .capture(bench.child("test")?.arg(name), bench::seconds(bench.file.seconds.test))?;
        // What a test has measured.
        printed
            .lines()
            .filter_map(|line| line.split_once("figure: "))
            .for_each(|it| print!("\n  {} ", it.1));
        ensure!(
            used.iter().all(|it| !it.bench.log().contains(" ERROR ")),
            "the board logged an error"
        );
        Ok(())
    }

    fn test(&mut self, name: &str, needs: Needs) -> Result<(), String> {
        let start = Instant::now();
        let outcome = self.attempt(name, needs).map_err(|error| {
            let log = String::from_iter(self.boards[..needs.cards].iter().map(|it| it.bench.log()));
            let kept = self.logs.join(name.replace("::", "-") + ".log");
            self.boards.iter_mut().for_each(Board::distrust);
            let _ = fs::create_dir_all(&self.logs).and_then(|()| fs::write(&kept, &log));
            let tail: Vec<_> = log.lines().skip(log.lines().count().saturating_sub(20)).collect();
            format!("{error:#}\n\nThe end of {}:\n{}", kept.display(), tail.join("\n"))
        });
        let time = start.elapsed().try_into().unwrap_or_default();
        self.report.add_testcase(match &outcome {
            Ok(()) => TestCase::success(name, time),
            Err(message) => TestCase::failure(name, time, "failure", message),
        });
        outcome
    }
}

fn run(options: Options) -> Result<ExitCode> {
    let file = RigFile::read(&options.rig)?;
    if options.needs {
        println!("{} {}", file.board.target, file.board.images.join(" "));
        return Ok(ExitCode::SUCCESS);
    }
    let Some(images) = options.images.as_deref().filter(|_| !options.check) else {
        println!("{}", file.describe());
        return Ok(ExitCode::SUCCESS);
    };
    if let Some(script) = &options.run {
        let (image, known) = (&options.image, &file.board.images);
        ensure!(known.contains(image), "this rig's board runs {known:?}, and not `{image}`");
        return run_beside(
            Board::prepare(&options.rig)?,
            &std::path::absolute(images)?.join(image),
            script,
        );
    }
    let mut arguments = Arguments::from_iter([String::new()].into_iter().chain(options.test));
    arguments.test_threads = Some(1);
    let rig = Arc::new(Mutex::new(Rig {
        images: std::path::absolute(images)?,
        boards: Board::prepare(&options.rig)?,
        logs: options.logs,
        report: TestSuite::new("hil"),
        dead: false,
    }));
    let tests = cases::all().into_iter().filter(|test| test.needs.is_meant_for(&file));
    let trials = tests.map(|Test { name, needs, .. }| {
        let (rig, lack) = (rig.clone(), needs.lack(&file));
        if lack.is_some() {
            rig.lock().expect("no panic").report.add_testcase(TestCase::skipped(&name));
        }
        Trial::test(name.clone(), move || Ok(rig.lock().expect("no panic").test(&name, needs)?))
            .with_kind(lack.unwrap_or_default())
            .with_ignored_flag(lack.is_some())
    });
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    if let Some(path) = &options.junit {
        let report = rig.lock().expect("no panic").report.clone();
        write_junit(path, report).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(conclusion.exit_code())
}

/// Runs a user's command, with the settings that lead to the first card.
fn run_beside(mut boards: Vec<Board>, image: &Path, script: &str) -> Result<ExitCode> {
    let mut command = std::process::Command::new("sh");
    for (nth, board) in boards.iter_mut().enumerate() {
        board.restart(image)?;
        command.env(format!("CARD{nth}"), board.bench.folder());
    }
    let bench = &boards[0].bench;
    let paths = [("SELVEDGE_CARD", bench.hosted()), ("SELVEDGE_WINDOW", bench.window())];
    command.envs(paths.into_iter().filter_map(|(name, path)| Some((name, path?))));
    command.envs(bench.file.ethernet.as_ref().map(|it| ("SELVEDGE_IFACE", &it.interface)));
    let status = command.env("SELVEDGE_KEY", &bench.key).args(["-c", script]).status()?;
    boards.iter().for_each(|board| eprint!("{}", board.bench.log()));
    Ok(ExitCode::from(u8::from(!status.success())))
}

fn write_junit(path: &Path, suite: TestSuite) -> Result<()> {
    Ok(ReportBuilder::new().add_testsuite(suite).build().write_xml(File::create(path)?)?)
}

fn main() -> ExitCode {
    if let Some(bench) = Bench::inherited() {
        return cases::play(&bench, &std::env::args().skip(1).collect::<Vec<_>>());
    }
    run(Options::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
