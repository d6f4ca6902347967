//! LAMMPS and HPCC from Debian, across two hosts.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::{Place, on_components};
use crate::stages::provider::expect;
use crate::support::Tools;

/// The temperature, the energy of pairs and the pressure after the last step of LAMMPS's example
/// `melt`, as its own logs give them.
const MELTED: [f64; 3] = [1.6645597, -4.7774327, 5.7526089];

/// `job` gives the command line up to the program.
pub fn check(tools: &Tools, job: &dyn Fn(Option<&Path>) -> Command, selvedge: &Path) -> Result<()> {
    tools.debian(&["lammps", "lammps-examples", "hpcc"], "run real MPI programs")?;
    let folder = tempfile::tempdir()?;
    let run = |words: &str| -> Result<String> {
        let (mut job, started) = (job(Some(selvedge)), Instant::now());
        job.current_dir(&folder).env("OMP_NUM_THREADS", "1").args(words.split(' '));
        let output = on_components(&mut job, Place::TwoHosts)?;
        println!("{words}, on two hosts: {:.1?}", started.elapsed());
        Ok(output)
    };

    let output = run("lmp -in /usr/share/lammps/examples/melt/in.melt")?;
    let last = output.lines().find_map(|line| line.trim_start().strip_prefix("250 "));
    let last =
        last.with_context(|| format!("LAMMPS did not finish:\n{output}"))?.split_whitespace();
    let figures: Vec<f64> = last.map(str::parse).collect::<Result<_, _>>()?;
    let is_near = |(column, known): (usize, f64)| {
        figures.get(column).is_some_and(|it| (it / known - 1.0).abs() < 1e-6)
    };
    ensure!([0, 1, 4].into_iter().zip(MELTED).all(is_near), "LAMMPS ended with {figures:?}");

    // Debian's input, with a quarter of its matrix.
    let input = fs::read_to_string("/usr/share/doc/hpcc/examples/_hpccinf.txt")?;
    fs::write(folder.path().join("hpccinf.txt"), input.replace("\n1000 ", "\n500 "))?;
    run("hpcc")?;
    let report = fs::read_to_string(folder.path().join("hpccoutf.txt"))?;
    ensure!(!report.contains("FAILED"), "HPCC has failed a check:\n{report}");
    ["Success=1", "MPIRandomAccess_Errors=0", "PTRANS_residual=0"]
        .into_iter()
        .try_for_each(|it| expect(&report, it))
}
