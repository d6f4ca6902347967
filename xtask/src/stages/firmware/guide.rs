//! Follows the porting guide in a folder outside the checkout, with the guide's own words.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::{CORTEX_M, IMAGES, cargo_in, cortex_m_emulator};
use crate::stages::verbs::quoted;
use crate::support::{BUILD_LIMIT, Child, Run, Tools, cargo, root};

/// How the guide starts its host.
const GREET: &str = "cargo run --package selvedge-hil --example greet";

/// Follows `guide`, with the program `greet` as its host if one is given.
pub fn follow(tools: &Tools, guide: &Path, greet: Option<&Path>) -> Result<()> {
    cortex_m_emulator(tools)?;
    let (text, guide) = (fs::read_to_string(guide)?, guide.display());
    let blocks = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let (scripts, files): (Vec<_>, Vec<_>) = blocks.partition(|&(language, _)| language == "sh");
    let [(_, create), (_, board), (_, host)] = scripts[..] else {
        bail!("{guide} should have three scripts: for the crate, the board and the host")
    };

    let (outside, plain) = (tempfile::tempdir()?, cargo(""));
    shell(create, outside.path(), &plain).run(BUILD_LIMIT)?;
    let folder = outside.path().join("first-card");
    for (_, block) in files {
        let name = block.split_whitespace().nth(1).context("a block does not name its file")?;
        let mut file = File::options().create(true).append(true).open(folder.join(name))?;
        file.write_all(block.as_bytes())?;
    }

    // Where the target is not installed, `core` is built as for the other images.
    let bare_metal = cargo_in(tools, IMAGES, "build", CORTEX_M)?;
    let mut start = shell(&format!("exec {board}"), &folder, &bare_metal);
    let crates = bare_metal.get_args().find_map(|word| word.to_str()?.strip_prefix("-Zbuild-std="));
    start.envs(crates.map(|crates| ("CARGO_UNSTABLE_BUILD_STD", crates)));
    let mut board = start.start_captured()?;
    await_line(&mut board, "ready")?;
    ensure!(
        !board.stderr().contains("--> src/"),
        "the guide's code has a warning:\n{}",
        board.stderr()
    );
    let host = greet.map_or(host.into(), |greet| host.replace(GREET, &quoted(greet)));
    let printed = shell(&host, &folder, &plain).read(BUILD_LIMIT)?;
    ensure!(printed == "the card says: hello\n", "the guide's host printed `{printed}`");
    await_line(&mut board, "sent 5 bytes back")?;
    print!("{guide}: {printed}");
    Ok(())
}

/// A script, with the environment that `like` has.
fn shell(script: &str, folder: &Path, like: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-euc", script]).current_dir(folder).env("SELVEDGE", root());
    for (name, value) in like.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell
}

pub(super) fn await_line(board: &mut Child, line: &str) -> Result<()> {
    let start = Instant::now();
    while !board.stdout().contains(line) {
        let running = board.process().try_wait()?.is_none() && start.elapsed() < BUILD_LIMIT;
        ensure!(running, "the board did not print `{line}`:\n{}{}", board.stdout(), board.stderr());
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
