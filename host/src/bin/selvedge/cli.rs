//! The command line. `cargo xtask dist` makes the man page and the completions from this file,
//! so it uses nothing of the library but `units`.

use clap::{Args, Parser, ValueEnum};
use serde::{Deserialize, Serialize};

use super::units;

/// The largest `--size`, which keeps a mistyped one from filling memory.
pub const MAX_SIZE: usize = 1 << 30;

/// Run jobs on, measure, inspect and diagnose the Selvedge messaging fabric
#[derive(Parser)]
#[command(name = "selvedge", version)]
pub enum Cli {
    /// Measure latency, rate and bandwidth between two processes
    ///
    /// It starts its own second process. For two machines, run `selvedge bench --listen` on one,
    /// and give the address that it prints to `--connect` on the other.
    Bench(Bench),
    /// List the transports, settings and limits, and say why anything is unavailable
    Info(Info),
    /// Make a job key, for SELVEDGE_KEY or SELVEDGE_KEY_FILE
    Keygen(Keygen),
    /// Connect to an endpoint step by step, and name the step that fails
    Ping(Ping),
    /// Run an MPI or OpenSHMEM job on Selvedge, as in `selvedge run -- mpirun -n 8 ./program`
    ///
    /// It finds out which library the job uses, sets the environment for it, and becomes the
    /// command. If the job cannot use Selvedge, it says why and does not start it.
    Run(Run),
}

#[derive(Args)]
pub struct Run {
    /// The job's own command line, which may start with mpirun, mpiexec, oshrun or srun
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<std::ffi::OsString>,
}

#[derive(Args)]
pub struct Bench {
    /// The test to run [default: a table of latency and rate by size]
    pub test: Option<Test>,
    /// Use this transport alone [default: the best that reaches the peer]
    #[arg(long, ignore_case = true)]
    pub transport: Option<Transport>,
    /// Bytes in a message, such as 8, 64k or 1MiB; for `deep` and `crowd`, a count
    #[arg(long, value_name = "N", value_parser = parse_size)]
    pub size: Option<usize>,
    /// Print one JSON object a line, the result last
    #[arg(long)]
    pub json: bool,
    /// How long each measurement lasts, such as 0.2, 200ms or 1m
    #[arg(long, default_value_t = 0.2, value_parser = parse_seconds)]
    pub seconds: f64,
    #[command(flatten)]
    pub conditions: Conditions,
    /// Print an address, and serve whoever connects to it. With SELVEDGE_KEY set, it may be a
    /// well-known HOST:PORT or name:NAME
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["test", "size", "seconds", "Conditions"])]
    pub listen: Option<Option<String>>,
    /// Measure against `selvedge bench --listen` at this address
    #[arg(long, value_name = "ADDRESS", conflicts_with = "listen")]
    pub connect: Option<String>,
    /// Listen as the second process of another `selvedge bench`, and end with it
    #[arg(long, hide = true, requires = "listen")]
    pub child: bool,
}

/// What makes a test harder than its plain form.
#[derive(Args, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Conditions")]
pub struct Conditions {
    /// Take buffers in turn from 128 MiB on each side, so that they are not in the cache
    #[arg(long)]
    pub rotate: bool,
    /// Start buffers at odd addresses
    #[arg(long)]
    pub unaligned: bool,
    /// Allocate buffers in memory that a peer on this host can map
    #[arg(long)]
    pub shareable: bool,
    /// Ignore some tag bits on every receive, as MPI libraries do
    #[arg(long)]
    pub masked: bool,
    /// Keep an idle TCP peer connected to each side
    #[arg(long)]
    pub idle_tcp: bool,
    /// In `rate`, have a TCP peer send the receiver a message every 100 µs
    #[arg(long)]
    pub busy_tcp: bool,
    /// Run the other side in a thread of this process, with an endpoint of its own
    #[arg(long, conflicts_with = "connect")]
    pub threads: bool,
    /// Have this many regions registered at the target, in all
    #[arg(long, value_name = "N", value_parser = parse_count, default_value_t = 0, hide_default_value = true)]
    pub regions: u32,
    /// In `trigger`, have this many triggers waiting on the counter, in all
    #[arg(long, value_name = "N", value_parser = parse_count, default_value_t = 0, hide_default_value = true)]
    pub waiting: u32,
    /// In `pages`, pull this many in each operation [default: 500]
    #[arg(long, value_name = "N", value_parser = parse_pages)]
    pub pages: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Test {
    /// Ping-pong with the receive posted first: half the mean round trip
    Latency,
    /// Windows of 64 sends, each completed and acknowledged
    Rate,
    /// `latency` at 8 bytes, behind --size receives that never match
    Deep,
    /// `latency` at 8 bytes, with --size other peers connected and idle
    Crowd,
    /// Remote writes in windows of 64, each window complete at the target
    Write,
    /// One remote read at a time: the whole round trip
    Read,
    /// One fetch-and-add at a time: the whole round trip
    Atomic,
    /// One read at a time of scattered pages of --size bytes, from a process that sleeps
    Pages,
    /// `latency`, with each reply sent by a trigger on the receive counter
    Trigger,
    /// `rate` in both directions at once
    Duplex,
    /// `rate`, with each window arriving before its receives
    Unexpected,
    /// `rate` from seven senders to one receiver, all on two cores
    Incast,
    /// The whole round trip to a process that is asleep
    Wakeup,
    /// The time from opening an endpoint to the end of its first round trip
    First,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
pub enum Transport {
    Shm,
    Tcp,
    Udp,
    Verbs,
}

/// A test's or a transport's name on the command line.
pub fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

#[derive(Args)]
pub struct Info {
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Keygen {
    /// Write it to this new file, which only you can read [default: print it]
    pub file: Option<std::path::PathBuf>,
}

#[derive(Args)]
pub struct Ping {
    /// The endpoint: sv1:..., sv2:..., name:NAME or HOST:PORT
    pub address: String,
    /// Use this transport alone [default: the best that reaches the peer]
    #[arg(long, ignore_case = true)]
    pub transport: Option<Transport>,
    /// How long to wait for each answer, such as 5 or 500ms
    #[arg(long, value_name = "SECONDS", default_value_t = 5.0, value_parser = parse_seconds)]
    pub timeout: f64,
}

fn parse_size(text: &str) -> Result<usize, String> {
    units::size(text, 0..=MAX_SIZE as u64).map(|size| size as usize)
}

fn parse_count(text: &str) -> Result<u32, String> {
    units::size(text, 0..=u32::MAX.into()).map(|count| count as u32)
}

fn parse_pages(text: &str) -> Result<u32, String> {
    units::size(text, 1..=1_000_000).map(|count| count as u32)
}

fn parse_seconds(text: &str) -> Result<f64, String> {
    let seconds = Some(units::time(text)?.as_secs_f64());
    seconds.filter(|time| (0.001..=3600.0).contains(time)).ok_or("give 1ms to 1h".into())
}
