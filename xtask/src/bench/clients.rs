//! Builds the programs that the benchmarks run, and installs the libraries under them.
//!
//! The peers come from conda-forge. Without micromamba they are Debian's, which
//! are older; the results name the versions.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::packages::{build_release, wheel};
use crate::stages::openmpi;
use crate::support::{
    BUILD_LIMIT, CondaEnv, MPICH, PAGE_PEERS, PEERS, PYTORCH, Run, Tools, Unavailable, root,
    seconds, target_dir,
};

const OPEN_MPI_LAUNCH: &str = "--allow-run-as-root --oversubscribe --bind-to none -n 2";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Program {
    Selvedge,
    Libfabric,
    /// The libfabric client, with Selvedge's provider built.
    Provider,
    Ucx,
    Perftest,
    OpenMpi,
    DebianOpenMpi,
    /// The same, under `selvedge run`.
    Components,
    Mpich,
    Socket,
    Memory,
    /// NIXL or Mooncake, from Python.
    Pages,
    /// The same script, with Selvedge's wheel.
    PythonPages,
    /// `torch.distributed`, with Gloo and the wheel.
    PyTorch,
}

/// The program and its first arguments.
pub type Launcher = Vec<OsString>;

/// Where the release build of the provider is.
pub fn provider_dir() -> PathBuf {
    target_dir().join("release")
}

impl Program {
    pub fn build(self, tools: &Tools) -> Result<Launcher> {
        match self {
            Self::Selvedge => {
                let path = build_release()?.join("selvedge");
                Ok(vec![path.into(), "bench".into(), "--json".into()])
            }
            Self::Libfabric => {
                tools.debian(&["libfabric-dev"], "compile the libfabric client")?;
                let prefix = install(tools, &PEERS, &[])?;
                let flags = link(prefix.as_deref(), &["-l:libfabric.so.1"]);
                Ok(vec![compile("libfabric", &["fork.c", "libfabric.c"], &flags)?])
            }
            Self::Provider => build_release().and_then(|_| Self::Libfabric.build(tools)),
            Self::Ucx => {
                let prefix = install(tools, &PEERS, &["libucx-dev"])?;
                let flags = link(prefix.as_deref(), &["-lucp", "-lucs"]);
                Ok(vec![compile("ucx", &["fork.c", "ucx.c"], &flags)?])
            }
            Self::Perftest => {
                let prefix = install(tools, &PEERS, &["ucx-utils"])?;
                Ok(vec![prefix.unwrap_or("/usr".into()).join("bin/ucx_perftest").into()])
            }
            Self::OpenMpi => {
                let prefix = install(tools, &PEERS, &["libopenmpi-dev", "openmpi-bin"])?;
                mpi("openmpi", prefix, OPEN_MPI_LAUNCH)
            }
            Self::DebianOpenMpi => {
                tools.debian(&["libopenmpi-dev", "openmpi-bin"], "measure MPI")?;
                mpi("openmpi-debian", None, OPEN_MPI_LAUNCH)
            }
            Self::Components => {
                let (job, built) = (Self::DebianOpenMpi.build(tools)?, build_release()?);
                openmpi::for_debian(tools, &built)?;
                Ok([vec![built.join("selvedge").into(), "run".into()], job].concat())
            }
            Self::Mpich => mpi(
                "mpich",
                Some(tools.conda(&MPICH)?),
                "-launcher fork -hosts 127.0.0.1 -iface lo -n 2",
            ),
            Self::Pages => {
                let script = root().join("xtask/clients/pages.py");
                // NumPy's threads would spin for longer than a sample lasts.
                let quiet = ["env", "OPENBLAS_NUM_THREADS=1"].map(OsString::from);
                Ok([quiet, [tools.python(&PAGE_PEERS)?.into(), script.into()]].concat())
            }
            Self::PythonPages => with_wheel(tools, Self::Pages.build(tools)?),
            Self::PyTorch => {
                let python = tools.conda(&PYTORCH)?.join("bin/python");
                let script = root().join("xtask/clients/collectives.py");
                with_wheel(tools, vec![python.into(), script.into()])
            }
            Self::Socket => Ok(vec![compile("socket", &["fork.c", "socket.c"], &[])?]),
            Self::Memory => Ok(vec![compile("memory", &["fork.c", "memory.c"], &[])?]),
        }
    }
}

/// A Python program, with the release build of the wheel on its path.
fn with_wheel(tools: &Tools, program: Launcher) -> Result<Launcher> {
    let folder = target_dir().join("bench/python");
    wheel::install(tools, "release", &folder)?;
    let mut path = OsString::from("PYTHONPATH=");
    path.push(folder);
    Ok([vec!["env".into(), path], program].concat())
}

/// The conda environment's folder, or `None` where Debian's packages stand in for it.
fn install(tools: &Tools, env: &CondaEnv, debian: &[&str]) -> Result<Option<PathBuf>> {
    match tools.conda(env) {
        Err(error) if error.is::<Unavailable>() => {
            tools.debian(debian, "measure the peers").map(|()| None)
        }
        prefix => prefix.map(Some),
    }
}

fn link(prefix: Option<&Path>, libraries: &[&str]) -> Vec<String> {
    let folders = prefix.map(Path::display).into_iter().flat_map(|prefix| {
        [
            format!("-isystem{prefix}/include"),
            format!("-L{prefix}/lib"),
            format!("-Wl,-rpath,{prefix}/lib"),
        ]
    });
    folders.chain(libraries.iter().map(|&library| library.into())).collect()
}

fn mpi(name: &str, prefix: Option<PathBuf>, launch: &str) -> Result<Launcher> {
    build_release()?;
    let (launcher, flags) = match prefix {
        Some(prefix) => (prefix.join("bin/mpiexec"), link(Some(&prefix), &["-lmpi"])),
        None => {
            let ask = |what| Command::new("mpicc.openmpi").arg(what).read(seconds(60));
            let flags = ask("--showme:compile")? + " " + &ask("--showme:link")?;
            ("mpiexec.openmpi".into(), flags.split_whitespace().map(String::from).collect())
        }
    };
    let mut words = vec![launcher.into()];
    words.extend(launch.split(' ').map(OsString::from));
    words.push(compile(name, &["mpi.c"], &flags)?);
    Ok(words)
}

fn compile(name: &str, sources: &[&str], flags: &[String]) -> Result<OsString> {
    let folder = target_dir().join("bench/clients");
    fs::create_dir_all(&folder)?;
    let output = folder.join(name);
    Command::new("cc")
        .current_dir(root().join("xtask/clients"))
        .args(["-std=gnu11", "-O2", "-flto", "-Wall", "-Wextra"])
        .args(["main.c", "tests.c", "buffers.c", "defaults.c"])
        .args(sources)
        .args(flags)
        .arg("-o")
        .arg(&output)
        .run(BUILD_LIMIT)?;
    Ok(output.into())
}
