//! The C library for Linux, through C and C++ programs.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::provider::{expect, on_selvedge};
use crate::packages::{ARCHIVE, SYSTEM_LIBRARIES};
use crate::support::{BUILD_LIMIT, Run, Tools, cargo, root, seconds, target_dir};

const LIMIT: Duration = seconds(300);
const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"];

pub fn run(tools: &Tools) -> Result<()> {
    tools.debian(&["gcc", "g++"], "test the C library")?;
    names_agree_with_firmware()?;
    cargo("build --package selvedge-libc").run(BUILD_LIMIT)?;
    let built = target_dir().join("debug");
    let program = built.join("c-check");
    compile("check.c", &built, &program)?;
    for transport in ["shm", "tcp", "udp"] {
        let mut check = on_selvedge(&program, transport);
        check.envs([("SELVEDGE_TRANSPORTS", transport), ("SELVEDGE_IFACE", "lo")]);
        expect(&check.read(LIMIT)?, "all correct")?;
    }
    manual_programs_succeed(&built)
}

fn manual_programs_succeed(built: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (nth, text) in programs_in("c.md")?.iter().enumerate() {
        let program = folder.path().join(format!("manual-{nth}"));
        let source = program.with_extension("c");
        fs::write(&source, text)?;
        compile(&source.to_string_lossy(), built, &program)?;
        on_selvedge(&program, "shm").env("SELVEDGE_TRANSPORTS", "shm").run(LIMIT)?;
    }
    Ok(())
}

/// Compiles a program with the archive in `built`. A relative `source` is in `c/tests`.
pub fn compile(source: &str, built: &Path, program: &Path) -> Result<()> {
    let mut compile = Command::new("cc");
    compile.current_dir(root().join("c/tests")).args(["-O2", "-g", "-I../include"]).args(STRICT);
    compile.arg(source).arg(built.join(ARCHIVE)).args(SYSTEM_LIBRARIES.split(' '));
    compile.arg("-Wl,--gc-sections").arg("-o").arg(program).run(LIMIT)
}

fn names_agree_with_firmware() -> Result<()> {
    let constants = |header: &str| -> Result<HashMap<String, String>> {
        let text = fs::read_to_string(root().join(header))?;
        let lines = text.lines().filter_map(|line| line.strip_prefix("#define ")?.split_once(' '));
        Ok(lines.map(|(name, value)| (name.into(), value.into())).collect())
    };
    let (linux, firmware) =
        (constants("c/include/selvedge.h")?, constants("core/c/include/selvedge.h")?);
    let shared: Vec<_> = firmware.into_iter().filter(|it| linux.contains_key(&it.0)).collect();
    ensure!(2 * shared.len() > linux.len(), "the firmware's header lacks most of the constants");
    for (name, value) in shared {
        ensure!(linux.get(&name) == Some(&value), "{name} is not {value} on Linux, as in firmware");
    }
    Ok(())
}

/// The C programs on a page of the manual.
fn programs_in(page: &str) -> Result<Vec<String>> {
    let text = fs::read_to_string(root().join("docs").join(page))?;
    let programs = text.split("```c\n").skip(1).filter_map(|rest| rest.split("```").next());
    Ok(programs.map(String::from).collect())
}

/// The first of them.
pub fn program_in(page: &str) -> Result<String> {
    programs_in(page)?.into_iter().next().with_context(|| format!("{page} has no C program"))
}

/// Builds the manual's program against an installed library, as C and as C++, shared and static.
pub fn run_manual(lib: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("hello.c"), program_in("c.md")?)?;
    for (compiler, is_static) in [("cc", false), ("c++", false), ("cc", true)] {
        let mut ask = Command::new("pkg-config");
        ask.env("PKG_CONFIG_PATH", lib.join("pkgconfig")).args(is_static.then_some("--static"));
        let mut flags = ask.args(["--cflags", "--libs", "selvedge"]).read(LIMIT)?;
        if is_static {
            flags = flags.replace("-lselvedge", "-l:libselvedge.a");
        }
        let mut compile = Command::new(compiler);
        compile.current_dir(folder.path()).args(STRICT).args(["hello.c", "-o", "hello"]);
        compile.args(flags.split_whitespace()).run(LIMIT)?;
        let mut hello = on_selvedge(&folder.path().join("hello"), "shm");
        hello
            .env("SELVEDGE_TRANSPORTS", "shm")
            .env("LD_LIBRARY_PATH", if is_static { "/".as_ref() } else { lib });
        expect(&hello.read(LIMIT)?, "hello")?;
    }
    Ok(())
}
