//! `cargo xtask soak`: real processes that are killed, stopped and restarted.

use anyhow::Result;

use crate::stages::faults::{SOAKED, soak_for};

#[derive(clap::Args)]
pub struct Args {
    /// The transports to use, one after another
    #[arg(default_values = SOAKED, value_parser = SOAKED)]
    transports: Vec<String>,
    /// The seconds to spend on each
    #[arg(long, default_value_t = 400)]
    seconds: u32,
}

pub fn run(args: &Args) -> Result<()> {
    args.transports.iter().try_for_each(|transport| soak_for(transport, args.seconds))
}
