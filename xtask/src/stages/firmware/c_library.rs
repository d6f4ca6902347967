//! The static library for firmware in C: building it and its header, and linking images with it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::{C_LIBRARY, RISC_V, cargo_in, output_dir, program, words};
use crate::support::{BUILD_LIMIT, Run, Tools, root, seconds};

const HEADER: &str = "core/c/include/selvedge.h";
const COMPILER: &str = "riscv64-linux-gnu-gcc";

/// Builds the library with exactly these features, and returns a copy that is named after them.
pub(super) fn build(tools: &Tools, target: &str, features: &str) -> Result<PathBuf> {
    let folder = output_dir().join(target).join("release");
    let mut build = cargo_in(tools, C_LIBRARY, "build", target)?;
    build.args(["--release", "--no-default-features", "--features", features]);
    build.env("SELVEDGE_HEADER", folder.join("selvedge.h")).run(BUILD_LIMIT)?;
    let library = folder.join(format!("libselvedge-{features}.a"));
    fs::copy(folder.join("libselvedge.a"), &library)?;
    Ok(library)
}

/// The library for the emulated board, with a fresh header beside it.
fn build_with_header(tools: &Tools) -> Result<PathBuf> {
    build(tools, RISC_V, "header,log,sealing")
}

/// The same, unless the header that is checked in differs.
pub(super) fn build_and_check_header(tools: &Tools) -> Result<PathBuf> {
    let library = build_with_header(tools)?;
    let current = fs::read(library.with_file_name("selvedge.h"))? == fs::read(root().join(HEADER))?;
    ensure!(current, "{HEADER} is out of date: run `cargo xtask firmware --write-header`");
    Ok(library)
}

/// Replaces the header that is checked in.
pub fn write_header(tools: &Tools) -> Result<()> {
    fs::copy(build_with_header(tools)?.with_file_name("selvedge.h"), root().join(HEADER))?;
    Ok(())
}

/// Every call that the header names.
pub(super) fn calls() -> Result<Vec<String>> {
    let header = fs::read_to_string(root().join(HEADER))?;
    Ok(words(&header).filter(|word| word.starts_with("selvedge_")).map(Into::into).collect())
}

/// The linker that comes with Rust.
fn linker() -> Result<Command> {
    let libraries = Command::new("rustc").arg("--print=target-libdir").read(seconds(60))?;
    let mut linker = Command::new(PathBuf::from(libraries.trim()).with_file_name("bin/rust-lld"));
    linker.args(["-flavor", "gnu", "--gc-sections"]);
    Ok(linker)
}

/// Links an image that holds these calls of the library, and nothing else.
pub(super) fn link_calls(library: &Path, calls: &[String]) -> Result<PathBuf> {
    let (image, mut link) = (library.with_extension("elf"), linker()?);
    link.args(calls.iter().map(|call| format!("--undefined={call}")));
    link.args(["--entry=selvedge_set_hooks", "-o"]).args([&image, library]).run(BUILD_LIMIT)?;
    Ok(image)
}

/// Builds a program from `folder`'s start-up code and `sources`. Returns a board that will run it.
pub(super) fn board_with(
    tools: &Tools,
    library: &Path,
    folder: &Path,
    sources: &[&str],
) -> Result<Command> {
    program(tools, COMPILER, "gcc-riscv64-linux-gnu", "compile C for the board")?;
    super::rig::emulator(tools)?;
    let (image, mut link) = (library.with_extension("elf"), linker()?);
    for (nth, source) in ["start.S"].iter().chain(sources).enumerate() {
        let object = library.with_file_name(format!("{nth}.o"));
        let flags = "-c -O2 -Wall -Werror -ffreestanding -fno-pie -march=rv64imac -mabi=lp64 \
                     -mcmodel=medany -I core/c/include -I";
        let mut compile = Command::new(COMPILER);
        compile.current_dir(root()).args(flags.split_whitespace()).arg(folder);
        compile.arg("-o").args([&object, &folder.join(source)]).run(BUILD_LIMIT)?;
        link.arg(object);
    }
    link.arg(library).arg("-T").arg(folder.join("link.ld"));
    link.arg("-o").arg(&image).run(BUILD_LIMIT)?;
    let options = "-machine virt -bios none -nodefaults -display none -serial stdio -kernel";
    let mut board = Command::new("qemu-system-riscv64");
    board.args(options.split(' ')).arg(image);
    Ok(board)
}

/// Builds the released example in `folder`, and runs it on the emulated board.
pub fn run_example(tools: &Tools, folder: &Path) -> Result<()> {
    let library = build_with_header(tools)?;
    let printed = board_with(tools, &library, folder, &["main.c"])?.read(seconds(120))?;
    print!("{printed}");
    for line in ["`storage` is exceeded", "hello", "no region has this key", "start on a word"] {
        ensure!(printed.contains(line), "the C program did not print `{line}`");
    }
    Ok(())
}
