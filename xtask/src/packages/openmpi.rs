//! The Open MPI components, compiled against one installed Open MPI's headers.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{ARCHIVE, SYSTEM_LIBRARIES};
use crate::support::{BUILD_LIMIT, Run, Unavailable, root};

const SOURCES: &str = "fabric.c types.c request.c pml.c coll.c osc/component.c osc/sync.c \
                       osc/dynamic.c osc/access.c";
/// The library goes in whole, and exports nothing. Its threads may outlive a `dlclose`.
const FLAGS: &str = "-std=gnu11 -O2 -g -DNDEBUG -Wall -Wextra -Werror -shared -fPIC -fno-plt \
                     -fvisibility=hidden -I ../c/include -idirafter missing \
                     -Wl,--exclude-libs,ALL,--gc-sections,-z,nodelete,-z,defs";

/// Builds them from the C library in `built`, into a folder of `output` that is named for their
/// version of Open MPI. `start` gives the command for a program, so it can run in another root.
pub fn components(
    mpicc: &Path,
    start: &dyn Fn(&Path) -> Command,
    built: &Path,
    output: &Path,
) -> Result<PathBuf> {
    let ask = |what: &str| start(mpicc).arg(format!("--showme:{what}")).read(BUILD_LIMIT);
    let lacks = |what: &str| Unavailable(format!("needs {what}, as in Debian's libopenmpi-dev"));
    let banner =
        ask("version").map_err(|_| lacks(&format!("{} to be Open MPI's", mpicc.display())))?;
    let version = banner.split("Open MPI ").nth(1).and_then(|rest| rest.split_whitespace().next());
    let version = version.with_context(|| format!("no version of Open MPI in `{banner}`"))?;
    let patch = |series| version.strip_prefix(series).and_then(|it| it.parse::<u32>().ok());
    if patch("4.1.").or(patch("5.0.").filter(|&patch| patch >= 7)).is_none() {
        return Err(
            lacks(&format!("Open MPI 4.1, or 5.0.7 or a later 5.0, and not {version}")).into()
        );
    }
    let headers = ask("incdirs")?;
    let has = |folder: &str| {
        start("test".as_ref())
            .args(["-f", &format!("{folder}/ompi/mca/pml/pml.h")])
            .read(BUILD_LIMIT)
            .is_ok()
    };
    if !headers.split_whitespace().any(has) {
        return Err(lacks("an Open MPI that was configured `--with-devel-headers`").into());
    }
    let others = match version.starts_with("5.") {
        true => {
            start("pkg-config".as_ref()).args(["--cflags", "--libs", "pmix"]).read(BUILD_LIMIT)?
        }
        false => String::new(),
    };

    let folder = output.join(format!("openmpi-{version}"));
    ensure!(
        !folder.exists() || fs::remove_dir_all(&folder).is_ok(),
        "cannot empty {}",
        folder.display()
    );
    fs::create_dir_all(&folder)?;
    let mut compile = start(mpicc);
    compile.current_dir(root().join("openmpi")).args(FLAGS.split_whitespace());
    // Open MPI's lists swap 16 bytes at once.
    compile.args(cfg!(target_arch = "x86_64").then_some("-mcx16"));
    compile.args(headers.split_whitespace().flat_map(|folder| ["-isystem", folder]));
    compile.args(SOURCES.split_whitespace()).arg(built.join(ARCHIVE));
    compile.args(others.replace("-I", "-isystem").split_whitespace()).arg("-lopen-pal");
    compile
        .args(version.starts_with("4.").then_some("-lopen-rte"))
        .args(SYSTEM_LIBRARIES.split(' '));
    compile.arg("-o").arg(folder.join("mca_pml_selvedge.so")).run(BUILD_LIMIT)?;
    for framework in ["coll", "osc"] {
        symlink("mca_pml_selvedge.so", folder.join(format!("mca_{framework}_selvedge.so")))?;
    }
    Ok(folder)
}
