//! Flash and RAM, measured on linked images.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use elf::ElfBytes;
use elf::abi::{SHF_ALLOC, SHF_WRITE, SHT_NOBITS};
use elf::endian::LittleEndian;

use super::{CORTEX_M, IMAGES, TARGETS, c_library, cargo_in, on_cortex_m, output_dir, words};
use crate::support::{BUILD_LIMIT, Run, Tools, root};

const FLASH_LIMIT: u64 = 64 << 10;
/// For static data and the stack together.
const RAM_LIMIT: u64 = 32 << 10;

/// The limits cover the calls of release 0.1.0. These are linked only where they are used.
const LATER_CALLS: &str = "crowded_out discard_fetched drain forget_peer is_drained is_flooded \
    is_ending_leases is_released note_seen set_in_background restrict retract set_reporter start \
    send_at_once starved_peers";

/// The bytes of flash and of static RAM that an image takes.
fn measure(image: &Path) -> Result<(u64, u64)> {
    let bytes = fs::read(image).with_context(|| format!("cannot read {}", image.display()))?;
    let file = ElfBytes::<LittleEndian>::minimal_parse(&bytes)?;
    let (mut flash, mut ram) = (0, 0);
    for section in file.section_headers().context("the image has no sections")? {
        let has = |flag: u32| section.sh_flags & u64::from(flag) != 0;
        flash += u64::from(has(SHF_ALLOC) && section.sh_type != SHT_NOBITS) * section.sh_size;
        ram += u64::from(has(SHF_ALLOC) && has(SHF_WRITE)) * section.sh_size;
    }
    Ok((flash, ram))
}

/// Fails if the engine has a call that the measured image does not name, and so may not hold.
fn holds_every_call() -> Result<()> {
    const IMAGE: &str = "hil/firmware/footprint/src/main.rs";
    let image = fs::read_to_string(root().join(IMAGE))?;
    let named: Vec<_> = words(&image).chain(words(LATER_CALLS)).collect();
    let mut paths = vec![root().join("core/src/domain")];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            fs::read_dir(path)?.try_for_each(|entry| entry.map(|it| paths.push(it.path())))?;
            continue;
        }
        let source = fs::read_to_string(path)?;
        let blocks = source.split("\nimpl").filter(|block| {
            block.lines().next().is_some_and(|head| words(head).any(|word| word == "Domain"))
        });
        let calls = blocks.flat_map(|block| block.split("pub fn ").skip(1));
        for call in calls.filter_map(|rest| words(rest).next()) {
            ensure!(named.contains(&call), "`{call}` is not in {IMAGE}, nor among `LATER_CALLS`");
        }
    }
    Ok(())
}

/// Builds for every target and prints the sizes. Fails if the Cortex-M image is over its limits.
pub fn report(tools: &Tools) -> Result<()> {
    holds_every_call()?;
    let mut build = cargo_in(tools, IMAGES, "build", CORTEX_M)?;
    build.args(["-p", "selvedge-footprint", "--release"]).run(BUILD_LIMIT)?;
    let image = output_dir().join(CORTEX_M).join("release/selvedge-footprint");
    let (flash, ram) = measure(&image)?;
    let stack: u64 =
        on_cortex_m(tools, &image)?.parse().context("the image gave no stack depth")?;

    let mut rows =
        vec![("engine, 4 peers, 32 operations", CORTEX_M, flash, ram, stack.to_string())];
    for target in TARGETS {
        let (whole, ram) = measure(&c_library::link_whole(tools, target)?)?;
        ensure!(whole > flash / 2, "the linker has dropped most of the C library for {target}");
        rows.push(("C library, less its storage", target, whole, ram, "-".into()));
    }
    println!("{:32}{:30}{:>8}{:>8}{:>8}", "Image", "Target", "Flash", "RAM", "Stack");
    for (image, target, flash, ram, stack) in rows {
        println!("{image:32}{target:30}{flash:8}{ram:8}{stack:>8}");
    }
    ensure!(flash <= FLASH_LIMIT, "the engine takes {flash} bytes of flash, over {FLASH_LIMIT}");
    let ram = ram + stack;
    ensure!(ram <= RAM_LIMIT, "the engine takes {ram} bytes of RAM and stack, over {RAM_LIMIT}");
    Ok(())
}
