//! `selvedge run`: sets the environment for the MPI or OpenSHMEM that a command uses, and becomes
//! that command.

mod find;
mod options;

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use selvedge::Config;

use self::find::{Library, answer};
use crate::Result;
use crate::cli::Run;

const PROVIDER: &str = "libselvedge_fi.so";

/// The variables to set.
type Settings = BTreeMap<&'static str, OsString>;

pub fn run(args: &Run) -> Result {
    // A bad setting is named once, here, and not by every rank.
    Config::from_env()?;
    let (mut words, mut settings) = (args.command.clone(), Settings::new());
    let library = find::library(&words)?;
    let how = match &library {
        Library::OpenMpi(info) => for_open_mpi(info, &mut settings)?,
        Library::Mpich(version) => for_mpich(version, &mut settings)?,
        Library::Sandia => {
            settings.insert("SHMEM_OFI_PROVIDER", "selvedge".into());
            format!("Sandia OpenSHMEM runs on {}", use_provider(&mut settings)?)
        }
    };
    options::settle_overrides(&mut words, &settings)?;
    if let Library::OpenMpi(_) = library {
        options::forward(&mut words, &mut settings);
    }
    eprintln!("selvedge: {how}");
    for (name, value) in &settings {
        let is_added_to = name.ends_with("_path") || name.ends_with("_list");
        if env::var_os(name).is_some_and(|old| old != *value && !old.is_empty()) && !is_added_to {
            eprintln!("selvedge: {name} is {} for this job", value.display());
        }
    }
    let error = Command::new(&words[0]).args(&words[1..]).envs(settings).exec();
    Err(format!("cannot run `{}`: {error}", words[0].display()).into())
}

/// The folder that holds `name`: this command's own, or `folder` among its prefix's libraries.
fn installed(folder: &str, name: &str) -> Result<Option<PathBuf>> {
    let command = env::current_exe()?;
    let own = command.parent().ok_or("this command is in no folder")?;
    let lib = own.with_file_name("lib");
    let of_debian = lib.join(format!("{}-linux-gnu", env::consts::ARCH));
    let places = [own.into(), lib.join(folder), of_debian.join(folder)];
    Ok(places.into_iter().find(|place: &PathBuf| place.join(name).exists()))
}

fn use_provider(settings: &mut Settings) -> Result<String> {
    let folder = installed("libfabric", PROVIDER)?.ok_or(
        "this job needs Selvedge's libfabric provider, which is not beside this command: install \
         a package from `cargo xtask dist`",
    )?;
    settings.insert("FI_PROVIDER", "selvedge".into());
    settings.insert("FI_PROVIDER_PATH", env::join_paths([&folder])?);
    Ok(format!("the provider in {}", folder.display()))
}

fn for_open_mpi(info: &Path, settings: &mut Settings) -> Result<String> {
    // Under its short name, PMIx would take the variable for its own.
    const PATH: &str = "OMPI_MCA_opal_mca_base_component_path";
    let field = |options: &str, name| -> Result<String> {
        // Loading its components would take a quarter of a second.
        let about = answer(Command::new(info).env(PATH, "/").args(options.split(' ')))?;
        let found = about.lines().find_map(|line| Some(line.strip_prefix(name)?.to_owned()));
        Ok(found.ok_or_else(|| format!("`{} {options}` has no {name}", info.display()))?)
    };
    let version = field("--version", "Open MPI v")?;
    let name = format!("openmpi-{version}");
    if let Some(folder) = installed("selvedge", &name)?.map(|folder| folder.join(name)) {
        // The variable replaces Open MPI's own list.
        let others = match env::var_os(PATH).or_else(|| env::var_os(PATH.replace("opal_", ""))) {
            Some(given) => Vec::from_iter(env::split_paths(&given)),
            None => {
                let users = env::home_dir().map(|home| home.join(".openmpi/components"));
                let own = field("--parsable --path pkglibdir", "path:pkglibdir:")?;
                Vec::from_iter([own.into()].into_iter().chain(users.filter(|it| it.is_dir())))
            }
        };
        settings.insert(PATH, env::join_paths([&folder].into_iter().chain(&others))?);
        settings
            .extend([("OMPI_MCA_pml", "selvedge".into()), ("OMPI_MCA_osc", "selvedge,sm".into())]);
        return Ok(format!("Open MPI {version} runs on the components in {}", folder.display()));
    }
    let parts = answer(Command::new(info).env("OMPI_MCA_mtl", "ofi").arg("--parsable"))?;
    if !parts.contains("mca:mtl:ofi:") {
        return Err(format!(
            "this job cannot use Selvedge: there are no components for Open MPI {version}, and it \
             was built without libfabric. Build them with `cargo xtask openmpi`"
        )
        .into());
    }
    // The `rdma` of Open MPI 4 hangs on dynamic windows.
    let windows = if version.starts_with("4.") { "sm,pt2pt" } else { "sm,rdma" };
    let names = [
        "OMPI_MCA_pml",
        "OMPI_MCA_mtl",
        "OMPI_MCA_mtl_ofi_provider_include",
        "OMPI_MCA_osc",
        "OMPI_MCA_btl",
    ];
    settings.extend(
        names.into_iter().zip(["cm", "ofi", "selvedge", windows, "self,ofi"].map(Into::into)),
    );
    Ok(format!(
        "Open MPI {version} runs on {}. Components from `cargo xtask openmpi` would be faster",
        use_provider(settings)?
    ))
}

fn for_mpich(version: &Path, settings: &mut Settings) -> Result<String> {
    let about = answer(&mut Command::new(version))?;
    let device =
        about.lines().find_map(|line| line.strip_prefix("MPICH Device:")).unwrap_or("").trim();
    if !device.contains("ofi") {
        return Err(format!(
            "this job cannot use Selvedge: its MPICH was built without libfabric, for `{device}`. \
             Use one that was configured with `--with-device=ch4:ofi`, or Open MPI"
        )
        .into());
    }
    settings.extend([("MPIR_CVAR_CH4_NETMOD", "ofi".into()), ("MPIR_CVAR_NOLOCAL", "1".into())]);
    Ok(format!("MPICH runs on {}", use_provider(settings)?))
}
