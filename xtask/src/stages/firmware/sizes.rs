//! Flash and RAM, measured on linked images.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use elf::ElfBytes;
use elf::abi::{SHF_ALLOC, SHF_WRITE, SHT_NOBITS};
use elf::endian::LittleEndian;

use super::figures::Row;
use super::{CORTEX_M, IMAGES, c_library, cargo_in, on_cortex_m, output_dir, words};
use crate::support::{BUILD_LIMIT, Run, Tools, root};

const FLASH_LIMIT: u64 = 64 << 10;
/// For static data and the stack together.
const RAM_LIMIT: u64 = 32 << 10;

/// The limits cover the calls of release 0.1.0. These are linked only where they are used.
const LATER_CALLS: &str = "crowded_out discard_fetched drain forget_peer is_drained is_flooded \
    is_ending_leases is_released note_seen set_in_background restrict retract set_reporter start \
    send_at_once starved_peers";

/// What any firmware with an endpoint calls, less `selvedge_`.
const BASICS: &str = "set_hooks storage_bytes add_peer register post progress next_completion";
const COLLECTIVES: &str = "open open_group close_group barrier broadcast reduce allreduce \
    allgather reduce_scatter all_to_all";
/// Firmwares in C, and the calls of each.
const FIRMWARES: [(&str, [&str; 2]); 6] = [
    ("An endpoint with a window", [BASICS, "open_window"]),
    ("An endpoint with a network", [BASICS, "open_network"]),
    ("An endpoint with both", [BASICS, "open"]),
    ("Both, and collectives", [BASICS, COLLECTIVES]),
    ("Both, and the offload service", [BASICS, "open start_offload"]),
    (
        "A card that hosts endpoints",
        ["set_hooks hosting_storage_bytes", "open_hosting poll_hosting"],
    ),
];
/// The features of each column.
const BUILDS: [&str; 3] = ["log,sealing", "sealing", ""];
/// In percent. Compilers differ.
const SLACK: u64 = 3;

/// The bytes of flash and of static RAM that an image takes.
fn size_of_image(image: &Path) -> Result<(u64, u64)> {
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

/// Fails if the smallest engine is over its limits.
fn engine(tools: &Tools) -> Result<Row> {
    holds_every_call()?;
    let mut build = cargo_in(tools, IMAGES, "build", CORTEX_M)?;
    build.args(["-p", "selvedge-footprint", "--release"]).run(BUILD_LIMIT)?;
    let image = output_dir().join(CORTEX_M).join("release/selvedge-footprint");
    let (flash, ram) = size_of_image(&image)?;
    let printed = on_cortex_m(tools, &image, &[])?;
    let stack: u64 = printed.parse().context("the image gave no stack depth")?;
    ensure!(flash <= FLASH_LIMIT, "the engine takes {flash} bytes of flash, over {FLASH_LIMIT}");
    let both = ram + stack;
    ensure!(both <= RAM_LIMIT, "the engine takes {both} bytes of RAM and stack, over {RAM_LIMIT}");
    Ok(Row::new("The engine, for 4 peers and 32 operations", SLACK, [flash, ram, stack]))
}

/// The sizes of the smallest engine and of firmwares in C, on a Cortex-M.
pub(super) fn measure(tools: &Tools) -> Result<Vec<Row>> {
    let mut rows = vec![engine(tools)?];
    let libraries = BUILDS.iter().map(|features| c_library::build(tools, CORTEX_M, features));
    let (libraries, all) = (libraries.collect::<Result<Vec<_>>>()?, c_library::calls()?);
    let sizes = |calls: &[String]| -> Result<Vec<_>> {
        libraries.iter().map(|it| size_of_image(&c_library::link_calls(it, calls)?)).collect()
    };
    for (name, calls) in FIRMWARES {
        let calls = calls.iter().flat_map(|it| it.split_whitespace());
        let calls: Vec<_> = calls.map(|call| format!("selvedge_{call}")).collect();
        ensure!(calls.iter().all(|call| all.contains(call)), "the header lacks one of {calls:?}");
        rows.push(Row::new(name, SLACK, sizes(&calls)?.iter().map(|it| it.0)));
    }
    let whole = sizes(&all)?;
    rows.push(Row::new("Every call", SLACK, whole.iter().map(|it| it.0)));
    rows.push(Row::new("Static RAM, with every call", 10, whole.iter().map(|it| it.1)));
    Ok(rows)
}
