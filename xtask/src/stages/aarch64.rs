//! Linux on 64-bit Arm, as a DPU runs it: cross-built, and tested under `qemu-user`.
//!
//! The emulator runs on the host's memory order, so this finds no missing barrier.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::provider::expect;
use crate::support::{BUILD_LIMIT, Run, Tools, seconds, target_dir};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const EMULATOR: &str = "qemu-aarch64";
const LIBRARIES: (&str, &str) = ("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu");
/// With the command's feature, so that the host library is built once.
const PACKAGES: &str = "--package selvedge-linux --package selvedge-verbs \
                        --package selvedge-conformance --features selvedge/cli --no-fail-fast";
/// The backends' own tests, and the suite on shared memory. The emulator has no cross-memory attach.
const TESTS: [&str; 2] = ["--lib --test tcp --test udp --", "--test suite -- shm-segments::"];

const BEYOND_THE_EMULATOR: &[&str] = &[
    // These would measure the emulator's own memory.
    "clients_come_and_go_in_flat_memory",
    "idle_endpoint_stays_within_its_memory_and_address_space",
    "three_hundred_peers_fit_in_1024_descriptors_and_32_kib_each",
    // It does not pass on `RLIMIT_AS`, `MADV_DONTFORK`, seccomp filters or user namespaces.
    "default_limits_shrink_to_fit_the_address_space",
    "forked_child_does_not_keep_its_dead_parent_alive",
    "attach_forbidden_at_any_moment_falls_back_to_segments",
    "containers_with_equal_pids_and_a_full_dev_shm_exchange_the_right_bytes",
];

pub fn run(tools: &Tools) -> Result<()> {
    let parts = ["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross", "qemu-user"];
    tools.debian(&parts, "build and test for 64-bit Arm")?;
    cargo(tools, "build")?.args(["--package", "selvedge", "--bin", "selvedge"]).run(BUILD_LIMIT)?;
    ["shm", "tcp", "udp"].into_iter().try_for_each(use_the_command)?;
    println!("left out, as beyond the emulator: {}", BEYOND_THE_EMULATOR.join(", "));
    TESTS.into_iter().try_for_each(|tests| {
        cargo(tools, "test")?
            .args([PACKAGES, tests, "--quiet --test-threads=4"].join(" ").split_whitespace())
            .args(BEYOND_THE_EMULATOR.iter().flat_map(|name| ["--skip", name]))
            .run(BUILD_LIMIT)
    })
}

/// A folder of its own, since building `std` would have the host's build scripts run again.
fn folder() -> PathBuf {
    target_dir().join("aarch64")
}

fn cargo(tools: &Tools, subcommand: &str) -> Result<Command> {
    let mut command = tools.linux_cargo(subcommand, TARGET)?;
    command.env("CARGO_TARGET_DIR", folder()).envs([
        ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc"),
        ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", EMULATOR),
        ("CARGO_PROFILE_DEV_DEBUG", "0"),
        ("CARGO_INCREMENTAL", "0"),
        ("CONFORMANCE_RUNNER", EMULATOR),
        ("CONFORMANCE_EMULATED", "1"),
        // The emulator can fork while another thread holds the lock of glib's slice allocator.
        ("G_SLICE", "always-malloc"),
        LIBRARIES,
    ]);
    Ok(command)
}

/// The command's own tests start it directly, which the host's kernel cannot do.
fn use_the_command(transport: &str) -> Result<()> {
    let selvedge = |words: &str| {
        let mut command = Command::new(EMULATOR);
        command.arg(folder().join(TARGET).join("debug/selvedge"));
        command.args(words.split_whitespace());
        command.envs([LIBRARIES, ("SELVEDGE_IFACE", "lo"), ("SELVEDGE_TRANSPORTS", transport)]);
        command
    };
    let says = |words: &str, wanted: &str| expect(&selvedge(words).read(seconds(300))?, wanted);
    says("info", &format!("  {transport:<26} available\n"))?;
    let mut listener = selvedge("bench --listen").stdout(Stdio::piped()).start()?;
    let said = BufReader::new(listener.process().stdout.take().context("no pipe")?);
    let address = said.lines().next().context("the listener gave no address")??;
    says(&format!("ping --timeout 60 {address}"), &format!("reached over {transport}"))?;
    says(&format!("bench latency --seconds 0.01 --connect {address}"), &format!("over {transport}"))
}
