//! Has callgrind count the instructions that an 8-byte message takes, and those that end a peer's work.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::c_library;
use crate::packages::PACKAGES;
use crate::support::{BUILD_LIMIT, Run, Tools, Unavailable, cargo, seconds, target_dir};

/// A pattern of `tests/instructions`, the side that is counted, and the most that it may take for
/// one message, completion included. Each is about a tenth above the count, for other compilers.
const BUDGETS: [(&str, &str, u64); 10] = [
    ("stream", "sending", 135),
    ("stream", "receiving", 270),
    ("queued", "sending", 255),
    ("unexpected", "receiving", 315),
    ("reply", "sending", 125),
    ("reply", "receiving", 520),
    ("write", "sending", 720),
    ("write", "receiving", 620),
    ("atomic", "sending", 770),
    ("atomic", "receiving", 880),
];

/// The most that a message through the C library may take beyond one through Rust.
const C_EXTRA: u64 = 15;

/// The ways in which a peer's work ends. Each is counted with this many peers and ten times as many.
const ENDINGS: [&str; 5] = ["loss", "removal", "forgetting", "cancellation", "withdrawal"];
const PEERS: u32 = 500;

pub fn run(tools: &Tools) -> Result<()> {
    if !cfg!(target_arch = "x86_64") {
        return Err(Unavailable("the instruction budgets are for x86-64".into()).into());
    }
    tools.debian(&["valgrind"], "count instructions")?;
    cargo(&format!("build --release {PACKAGES} --package selvedge-instructions"))
        .run(BUILD_LIMIT)?;
    let mut over = Vec::new();
    let release = target_dir().join("release");
    c_library::compile("instructions.c", &release, &release.join("selvedge-c"))?;
    for side in ["sending", "receiving"] {
        let [rust, c] =
            ["instructions", "c"].map(|it| count(it, &format!("{side}_*"), &["stream"]));
        let (rust, c) = (rust?, c?);
        println!("stream, {side}: {c} instructions a message from C, and {rust} from Rust");
        ensure!(c > rust / 2, "C, {side}: too few; is the right code counted?");
        over.extend((c > rust + C_EXTRA).then(|| format!("C, {side}")));
    }
    for (pattern, side, budget) in BUDGETS {
        let count = count("instructions", &format!("{side}_*"), &[pattern])?;
        println!("{pattern}, {side}: {count} instructions a message, of {budget} allowed");
        ensure!(count > budget / 2, "{pattern}, {side}: too few; is the right code counted?");
        over.extend((count > budget).then(|| format!("{pattern}, {side}")));
    }
    for way in ENDINGS {
        let [few, many] =
            [PEERS, 10 * PEERS].map(|it| count("endings", "ending", &[way, &it.to_string()]));
        let (few, many) = (few?, many?);
        println!("{way}: {few} instructions an operation, and {many} with ten times the peers");
        ensure!(few > 0, "{way}: none; is the right code counted?");
        over.extend((many > few + few / 4).then(|| way.into()));
    }
    ensure!(over.is_empty(), "over budget: {}", over.join("; "));
    Ok(())
}

/// What a program's `functions` take for each of the things that it says it has done. The clock and
/// what it starts are left out, since they depend on the machine's speed.
fn count(program: &str, functions: &str, arguments: &[&str]) -> Result<u64> {
    let profile = target_dir().join("callgrind.out");
    let messages = Command::new("valgrind")
        .args(["--tool=callgrind", "--quiet", "--compress-strings=no"])
        .arg(format!("--toggle-collect=selvedge_{program}*{functions}"))
        .arg(format!("--callgrind-out-file={}", profile.display()))
        .arg(target_dir().join(format!("release/selvedge-{program}")))
        .args(arguments)
        .read(seconds(300))?;
    let profile = std::fs::read_to_string(profile)?;
    let total = profile.lines().find_map(|line| line.strip_prefix("totals: "));
    let total: u64 = total.context("callgrind wrote no total")?.parse()?;
    Ok((total - inclusive_cost(&profile, "::read_clock")?) / messages.trim().parse::<u64>()?)
}

/// The cost of every call of a function. It ends the second line after the callee's name.
fn inclusive_cost(profile: &str, function: &str) -> Result<u64> {
    let lines: Vec<&str> = profile.lines().collect();
    let calls =
        lines.windows(3).filter(|call| call[0].starts_with("cfn=") && call[0].ends_with(function));
    calls.map(|call| Ok(call[2].split(' ').nth(1).unwrap_or("0").parse::<u64>()?)).sum()
}
