//! Builds the card's images, and hands them to the rig.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{IMAGES, RISC_V, cargo_in, output_dir, program};
use crate::support::{BUILD_LIMIT, Run, Tools, cargo, root, target_dir};

/// What to run, and on which board.
#[derive(clap::Args, Default)]
pub struct Options {
    /// The rig file of the board to test [default: each of the emulated boards]
    #[arg(long, value_name = "FILE")]
    rig: Option<PathBuf>,
    /// Only check the rig file, and print what it says
    #[arg(long)]
    check: bool,
    /// Start the cards, and run this shell command beside them instead [default rig: the Arm boards]
    #[arg(long, value_name = "COMMAND")]
    run: Option<String>,
    /// The image that the cards run for that command [default: hosted]
    #[arg(long, requires = "run")]
    image: Option<String>,
    /// Write a JUnit report here, and that of the Arm boards beside it
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Arguments as for `cargo test`, such as a filter, --skip or --list
    #[arg(last = true)]
    test: Vec<String>,
}

pub(super) fn emulator(tools: &Tools) -> Result<()> {
    program(tools, "qemu-system-riscv64", "qemu-system-misc", "emulate a RISC-V board")
}

fn emulated_board(tools: &Tools) -> Result<()> {
    emulator(tools)?;
    program(tools, "ip", "iproute2", "give the board a network")
}

/// The rig, with its rig file.
fn rig(file: &Path) -> Result<Command> {
    let mut rig = cargo("run --quiet --package selvedge-hil -- --rig");
    rig.arg(std::path::absolute(file)?).arg("--logs").arg(target_dir().join("hil-logs"));
    Ok(rig)
}

/// Builds the image `offload` from the crate in `folder`, and runs one test of it on each link of
/// the emulated board that `file` describes.
pub fn try_card(tools: &Tools, folder: &Path, file: &Path) -> Result<()> {
    emulated_board(tools)?;
    cargo_in(tools, folder, "build", RISC_V)?.run(BUILD_LIMIT)?;
    let mut rig = rig(file)?;
    rig.arg("--images").arg(output_dir().join(RISC_V).join("debug"));
    let printed = rig.args(["--", "every_kind_of_task_runs_alone"]).read(BUILD_LIMIT)?;
    print!("{printed}");
    ensure!(printed.contains("ok. 2 passed"), "the card was not tested on both links");
    Ok(())
}

/// The stage `hil`.
pub fn run(tools: &Tools) -> Result<()> {
    run_with(tools, &Options::default())
}

/// Runs the card's tests.
pub fn run_with(tools: &Tools, options: &Options) -> Result<()> {
    let emulated = |name: &str| root().join(format!("hil/rigs/{name}.toml"));
    let files = match (&options.rig, &options.run) {
        (Some(file), _) => vec![file.clone()],
        (None, Some(_)) => vec![emulated("qemu-versal")],
        (None, None) => ["qemu-virt", "qemu-versal"].map(emulated).into(),
    };
    if options.check {
        return files.iter().try_for_each(|file| rig(file)?.arg("--check").run(BUILD_LIMIT));
    } else if options.rig.is_none() {
        emulated_board(tools)?;
        program(tools, "qemu-system-aarch64", "qemu-system-arm", "emulate an Arm board")?;
        program(tools, "valgrind", "valgrind", "count a host's instructions")?;
    }
    let mut rigs: Vec<_> =
        files.iter().map(|file| with_images(tools, file)).collect::<Result<_>>()?;
    if let Some(command) = &options.run {
        // The user's own program, in the user's own folder, for as long as it takes.
        rigs[0].arg(format!("--run={command}")).current_dir(std::env::current_dir()?);
        rigs[0].args(options.image.iter().map(|image| format!("--image={image}")));
        ensure!(rigs[0].status()?.success(), "the command, or the rig, has failed");
        return Ok(());
    }
    for (nth, rig) in rigs.iter_mut().enumerate() {
        if let Some(junit) = &options.junit {
            let junit = if nth == 0 { junit.clone() } else { junit.with_extension("arm.xml") };
            rig.arg("--junit").arg(std::path::absolute(junit)?);
        }
        rig.arg("--").args(&options.test);
    }
    // A rig mostly waits, so the second runs meanwhile.
    let second = rigs.get_mut(1).map(Run::start_captured).transpose()?;
    let first = rigs[0].run(BUILD_LIMIT);
    if let Some(mut second) = second {
        let status = second.wait(BUILD_LIMIT);
        print!("{}{}", second.stdout(), second.stderr());
        ensure!(status?.success(), "a test of the Arm boards has failed");
    }
    if first.is_err() || options.rig.is_some() || !options.test.is_empty() {
        return first;
    }
    // The first rig has run the other tests of this board's window.
    let test = ["--", "window::schedules::every_kind_of_task_runs_alone"];
    with_images(tools, &emulated("qemu-virt-window"))?.args(test).run(BUILD_LIMIT)
}

/// Builds the images that a rig file names, and gives the rig that has them.
fn with_images(tools: &Tools, file: &Path) -> Result<Command> {
    let needs = rig(file)?.arg("--needs").read(BUILD_LIMIT)?;
    let (target, images) = needs.split_once(' ').context("the rig has named no images")?;
    let mut build = cargo_in(tools, IMAGES, "build", target)?;
    build
        .args(["-p", "selvedge-card"])
        .args(images.split_whitespace().map(|it| format!("--bin={it}")));
    build.args(images.contains("hosted").then_some("--features=hosting")).run(BUILD_LIMIT)?;
    let mut rig = rig(file)?;
    rig.arg("--images").arg(output_dir().join(target).join("debug"));
    Ok(rig)
}
