//! The static library for firmware in C: its header, and a C program that uses it on a board.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::{C_LIBRARY, IMAGES, RISC_V, cargo_in, output_dir, program, words};
use crate::support::{BUILD_LIMIT, Run, Tools, root, seconds};

const HEADER: &str = "core/c/include/selvedge.h";
const COMPILER: &str = "riscv64-linux-gnu-gcc";

/// Builds the library, and generates a header beside it. Returns the library.
fn build(tools: &Tools, target: &str) -> Result<PathBuf> {
    let folder = output_dir().join(target).join("release");
    let mut build = cargo_in(tools, C_LIBRARY, "build", target)?;
    build.args(["--release", "--features", "header"]);
    build.env("SELVEDGE_HEADER", folder.join("selvedge.h")).run(BUILD_LIMIT)?;
    Ok(folder.join("libselvedge.a"))
}

/// The linker that comes with Rust.
fn linker() -> Result<Command> {
    let libraries = Command::new("rustc").arg("--print=target-libdir").read(seconds(60))?;
    let mut linker = Command::new(PathBuf::from(libraries.trim()).with_file_name("bin/rust-lld"));
    linker.args(["-flavor", "gnu", "--gc-sections"]);
    Ok(linker)
}

/// Links an image that holds every call of the library, and nothing else.
pub(super) fn link_whole(tools: &Tools, target: &str) -> Result<PathBuf> {
    let library = build(tools, target)?;
    let image = library.with_file_name("whole");
    let header = fs::read_to_string(root().join(HEADER))?;
    // Each by name, since the linker drops what only a pattern asks for.
    let calls = words(&header).filter(|word| word.starts_with("selvedge_"));
    let mut link = linker()?;
    link.args(calls.map(|call| format!("--undefined={call}")));
    link.args(["--entry=selvedge_open", "-o"]).args([&image, &library]).run(BUILD_LIMIT)?;
    Ok(image)
}

/// Replaces the header that is checked in.
pub fn write_header(tools: &Tools) -> Result<()> {
    fs::copy(build(tools, RISC_V)?.with_file_name("selvedge.h"), root().join(HEADER))?;
    Ok(())
}

pub(super) fn test(tools: &Tools) -> Result<()> {
    let library = build(tools, RISC_V)?;
    let current = fs::read(library.with_file_name("selvedge.h"))? == fs::read(root().join(HEADER))?;
    ensure!(current, "{HEADER} is out of date: run `cargo xtask firmware --write-header`");
    run_example(tools, &root().join(IMAGES).join("c"))
}

/// Builds the example in the folder `sources`, and runs it on the emulated board.
pub fn run_example(tools: &Tools, sources: &Path) -> Result<()> {
    let library = build(tools, RISC_V)?;
    program(tools, COMPILER, "gcc-riscv64-linux-gnu", "compile C for the board")?;
    super::rig::emulator(tools)?;
    let image = library.with_file_name("c-main");
    let mut link = linker()?;
    for source in ["start.S", "main.c"] {
        let object = library.with_file_name(format!("{source}.o"));
        let flags = "-c -O2 -Wall -Werror -ffreestanding -fno-pie -march=rv64imac -mabi=lp64 \
                     -mcmodel=medany -I core/c/include -o";
        let mut compile = Command::new(COMPILER);
        compile.current_dir(root()).args(flags.split_whitespace());
        compile.args([&object, &sources.join(source)]).run(BUILD_LIMIT)?;
        link.arg(object);
    }
    link.arg(&library)
        .arg("-T")
        .arg(sources.join("link.ld"))
        .arg("-o")
        .arg(&image)
        .run(BUILD_LIMIT)?;

    let options = "-machine virt -bios none -nodefaults -display none -serial stdio -kernel";
    let mut board = Command::new("qemu-system-riscv64");
    let printed = board.args(options.split(' ')).arg(image).read(seconds(120))?;
    print!("{printed}");
    for line in ["`storage` is exceeded", "hello", "no region has this key", "start on a word"] {
        ensure!(printed.contains(line), "the C program did not print `{line}`");
    }
    Ok(())
}
