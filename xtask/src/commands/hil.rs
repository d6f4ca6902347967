//! `cargo xtask hil`: tests on hardware, or on an emulator that stands in for it.

use anyhow::Result;

use crate::stages::firmware::rig;
use crate::stages::verbs::{self, Place};
use crate::support::Tools;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    rig: Option<Rig>,
    #[command(flatten)]
    card: rig::Options,
    /// Install missing tools, from Debian, conda-forge and rustup
    #[arg(long, global = true)]
    install: bool,
}

#[derive(clap::Subcommand)]
enum Rig {
    /// Run the verbs tests in a guest with Soft-RoCE
    Verbs {
        /// Run them on this machine's adapter instead, such as mlx5_0
        #[arg(long, value_name = "NAME")]
        device: Option<String>,
        /// Run this shell command there instead
        #[arg(long, value_name = "COMMAND")]
        run: Option<String>,
        /// Compare speed with rdma-core's benchmarks instead, in the guest
        #[arg(long, conflicts_with_all = ["device", "run"])]
        speed: bool,
    },
}

pub fn run(args: &Args) -> Result<()> {
    let tools = Tools::new(args.install);
    let Some(other) = &args.rig else { return rig::run_with(&tools, &args.card) };
    match other {
        Rig::Verbs { speed: true, .. } => verbs::compare(&tools),
        Rig::Verbs { device, run, .. } => {
            let place = Place::prepare(&tools, device.as_deref())?;
            match run {
                Some(command) => place.run(command).map(drop),
                None => verbs::test(&tools, &place).inspect(|()| {
                    tools.take_shortfalls().iter().for_each(|lack| println!("NOT RUN: {lack}"));
                }),
            }
        }
    }
}
