//! Which MPI or OpenSHMEM a command uses: that of a program that it names, or else its launcher's.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Result;

const OSHMEM: &str = "this job cannot use Selvedge: Open MPI's OpenSHMEM runs only on UCX. Build \
                      the program with Sandia OpenSHMEM";

/// A library, with the tool that describes it.
pub enum Library {
    OpenMpi(PathBuf),
    Mpich(PathBuf),
    Sandia,
}

fn name_of(word: &OsStr) -> &str {
    Path::new(word).file_name().and_then(OsStr::to_str).unwrap_or("")
}

pub fn is_launcher(word: &OsStr) -> bool {
    let stem = name_of(word).split('.').next();
    matches!(stem, Some("mpirun" | "mpiexec" | "orterun" | "oshrun")) && program(word).is_some()
}

/// The file that a shell would run, or that a launcher would find in this folder.
fn program(word: &OsStr) -> Option<PathBuf> {
    let path = env::var_os("PATH").filter(|_| !word.as_encoded_bytes().contains(&b'/'));
    let folders = path.iter().flat_map(env::split_paths).chain([".".into()]);
    let runs = |file: &PathBuf| {
        file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    folders.map(|folder| folder.join(word)).find(runs)
}

/// What a command prints, on both outputs.
pub fn answer(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output();
    let output =
        output.map_err(|it| format!("cannot run `{}`: {it}", command.get_program().display()))?;
    Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

/// The tool with this name that was installed with `file`.
fn tool(file: &Path, name: &str) -> Result<PathBuf> {
    let file = file.canonicalize()?;
    let found =
        file.ancestors().map(|prefix| prefix.join("bin").join(name)).find(|it| it.is_file());
    let missing =
        || format!("cannot tell whether {} can use Selvedge: it has no `{name}`", file.display());
    Ok(found.ok_or_else(missing)?)
}

fn linked_to(program: &Path) -> Result<Option<Library>> {
    let listing = answer(Command::new("ldd").arg(program))?;
    let library = |name: &str| {
        let line = listing.lines().find(|line| line.trim_start().starts_with(name))?;
        Some(PathBuf::from(line.split_once(" => ")?.1.rsplit_once(" (")?.0))
    };
    let mpi = library("libmpi.so").or_else(|| library("libmpich.so"));
    Ok(Some(match mpi {
        _ if library("liboshmem.so").is_some() => return Err(OSHMEM.into()),
        _ if library("libsma.so").is_some() => match library("libfabric.so") {
            Some(_) => Library::Sandia,
            None => {
                return Err(
                    "this job cannot use Selvedge: its OpenSHMEM was built without libfabric"
                        .into(),
                );
            }
        },
        Some(mpi) if library("libopen-pal.so").is_some() => {
            Library::OpenMpi(tool(&mpi, "ompi_info")?)
        }
        Some(mpi) => Library::Mpich(tool(&mpi, "mpichversion")?),
        None => return Ok(None),
    }))
}

pub fn library(words: &[OsString]) -> Result<Library> {
    if program(&words[0]).is_none() {
        return Err(format!("cannot run `{}`: there is no such program", words[0].display()).into());
    }
    for program in words.iter().filter(|word| !is_launcher(word)).filter_map(|word| program(word)) {
        if let Some(library) = linked_to(&program)? {
            return Ok(library);
        }
    }
    // A script loads its MPI later. Under `srun`, the launcher on the path stands for it.
    let usual = ["mpirun", "mpiexec"].map(OsString::from);
    let word = words.iter().chain(&usual).find(|word| is_launcher(word));
    let launcher = word.and_then(|word| program(word)).ok_or(
        "found no MPI or OpenSHMEM: no program in the command links to one, and there is no \
         `mpirun` on the path",
    )?;
    let about = answer(Command::new(&launcher).arg("--version"))?;
    match (about.contains("open-mpi") || about.contains("Open MPI"), name_of(launcher.as_os_str()))
    {
        (true, "oshrun") => Err(OSHMEM.into()),
        (false, "oshrun") => Ok(Library::Sandia),
        (true, _) => Ok(Library::OpenMpi(tool(&launcher, "ompi_info")?)),
        (false, _) => Ok(Library::Mpich(tool(&launcher, "mpichversion")?)),
    }
}
