//! The stages of `cargo xtask test`, in the order that they run.

mod aarch64;
mod bare_metal;
mod c_library;
pub mod faults;
pub mod firmware;
mod instructions;
mod networks;
pub(crate) mod openmpi;
mod packages;
mod provider;
mod python;
mod released;
pub mod verbs;
mod workspace;

use anyhow::Result;

use crate::support::Tools;

/// One named check.
pub struct Stage {
    /// Its name on the command line.
    pub name: &'static str,
    /// What it checks, in a line.
    pub about: &'static str,
    /// Fails with [`Unavailable`](crate::support::Unavailable) where this machine cannot run it.
    pub run: fn(&Tools) -> Result<()>,
}

/// Every stage.
pub const STAGES: &[Stage] = &[
    Stage { name: "format", about: "rustfmt changes nothing", run: workspace::format },
    Stage { name: "lint", about: "clippy gives no warning", run: workspace::lint },
    Stage { name: "tests", about: "the tests that need Rust alone", run: workspace::tests },
    Stage {
        name: "examples",
        about: "the examples get their results right",
        run: workspace::examples,
    },
    Stage { name: "doc", about: "rustdoc gives no warning", run: workspace::doc },
    Stage { name: "faults", about: "no race, kill or stop does harm", run: faults::run },
    Stage { name: "networks", about: "TCP and UDP survive bad networks", run: networks::run },
    Stage { name: "libfabric", about: "the provider works", run: provider::libfabric::run },
    Stage { name: "mpi", about: "Open MPI and MPICH run on the provider", run: provider::mpi::run },
    Stage { name: "c", about: "the C library works", run: c_library::run },
    Stage { name: "openmpi", about: "programs run on the Open MPI components", run: openmpi::run },
    Stage { name: "python", about: "the wheel and its PyTorch backend work", run: python::run },
    Stage { name: "packages", about: "the packages work, unpacked", run: packages::run },
    Stage { name: "instructions", about: "the fast paths stay short", run: instructions::run },
    Stage { name: "bare-metal", about: "the core builds with no OS", run: bare_metal::run },
    Stage { name: "firmware", about: "the engine fits and runs on boards", run: firmware::run },
    Stage { name: "hil", about: "the emulated card works with hosts", run: firmware::rig::run },
    Stage { name: "released", about: "the released manual's programs work", run: released::run },
    Stage { name: "aarch64", about: "Linux on Arm works, emulated", run: aarch64::run },
    Stage { name: "verbs", about: "RDMA works, in a guest with Soft-RoCE", run: verbs::run },
];
