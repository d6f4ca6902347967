//! Runs the programs in C on the emulated RISC-V board, some of them against host processes.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::c_library::{board_with, build, build_and_check_header};
use super::figures::Row;
use super::guide::await_line;
use super::{IMAGES, RISC_V};
use crate::stages::c_library::program_in;
use crate::support::{BUILD_LIMIT, Child, Run, Tools, cargo, root, seconds, target_dir};

/// As in `board.c`.
const KEY: &str = "svk1:0101010101010101010101010101010101010101010101010101010101010101";
/// In percent. A host's timing decides which calls nest.
const SLACK: u64 = 10;

/// Runs `host` while the board runs with `window`, which is made `len` bytes long. Returns the board,
/// and what the host printed.
fn with_host(
    mut board: Command,
    (window, len): (&Path, u64),
    host: &mut Command,
) -> Result<(Child, String)> {
    File::create(window)?.set_len(len)?;
    let memory = format!("memory-backend-file,id=window,mem-path=window,size={len},share=on");
    board.current_dir(window.parent().context("the window is in a folder")?);
    board.args(["-object", &memory, "-device", "ivshmem-plain,memdev=window"]);
    let mut board = board.start_captured()?;
    await_line(&mut board, "ready")?;
    host.env("SELVEDGE_TRANSPORTS", "window").env("SELVEDGE_WINDOW", window);
    let printed = host.env("SELVEDGE_KEY", KEY).read(seconds(120));
    let printed = printed.with_context(|| format!("the board printed:\n{}", board.stdout()))?;
    Ok((board, printed))
}

/// Runs them all, and returns the depths of stack that they have measured.
pub(super) fn run(tools: &Tools) -> Result<Vec<Row>> {
    let (folder, scratch) = (root().join(IMAGES).join("c"), tempfile::tempdir()?);
    let unsealed = build(tools, RISC_V, "")?;
    board_with(tools, &unsealed, &folder, &["board.c", "wire.c", "unsealed.c"])?
        .read(seconds(120))?;

    let library = build_and_check_header(tools)?;
    let board =
        |sources: &[&str]| board_with(tools, &library, &folder, &[&["board.c"], sources].concat());
    let calls = ["wire.c", "calls.c", "messages.c", "accesses.c", "groups.c", "networks.c"];
    let mut printed = board(&calls)?.read(seconds(120))?;

    // Together, so that they share one build of the host's library.
    cargo("build -p selvedge-hil --example greet -p selvedge-c-host --bin selvedge-c-host")
        .run(BUILD_LIMIT)?;
    let (built, window) = (target_dir().join("debug"), scratch.path().join("window"));
    for (name, sources, len) in [
        ("window", &["window.c"][..], 64 << 10),
        ("hosting", &["wire.c", "dma.c", "hosting.c"], 1 << 20),
    ] {
        let mut host = Command::new(built.join("selvedge-c-host"));
        let (board, _) = with_host(board(sources)?, (&window, len), host.arg(name).arg(&window))?;
        printed += &board.finish(seconds(120))?;
    }

    let manual = scratch.path().join("manual.c");
    fs::write(&manual, program_in("firmware-c.md")?)?;
    let (board, mut greet) =
        (board(&[&manual.to_string_lossy()])?, Command::new(built.join("examples/greet")));
    let (_, answer) = with_host(board, (&window, 64 << 10), greet.arg("10.77.0.2:7000"))?;
    ensure!(answer == "the card says: hello\n", "the manual's host printed `{answer}`");

    let depths = printed.lines().filter_map(|line| line.strip_prefix("stack: ")?.rsplit_once(": "));
    let rows = depths.map(|(name, bytes)| Ok(Row::new(name, SLACK, [bytes.parse()?])));
    let rows = rows.collect::<Result<Vec<_>>>()?;
    ensure!(!rows.is_empty(), "no program has measured its stack");
    Ok(rows)
}
