//! The files that both packages hold, and where they go.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::{ARCHIVE, PROVIDER, SHARED_LIBRARY, SYSTEM_LIBRARIES, VERSION};
use crate::support::{BUILD_LIMIT, Run, root};

#[allow(dead_code, reason = "only the description of the arguments is wanted here")]
#[path = "../../../host/src/bin/selvedge/cli.rs"]
mod cli;
#[path = "../../../host/src/units.rs"]
mod units;

/// Where `/usr` and `/usr/local` differ.
pub struct Layout<'a> {
    /// The libraries' folder, below the prefix.
    pub lib: &'a str,
    /// The completions' folder, below `share/zsh`.
    pub zsh: &'a str,
    /// Folders of Open MPI components.
    pub components: &'a [PathBuf],
}

/// Fills `prefix` with what is in the folder `built`, and all that goes with it.
pub fn lay_out(built: &Path, prefix: &Path, layout: &Layout) -> Result<()> {
    let command = prefix.join("bin/selvedge");
    let provider = prefix.join(layout.lib).join("libfabric").join(PROVIDER);
    copy(&built.join("selvedge"), &command)?;
    copy(&built.join(PROVIDER), &provider)?;
    let lib = prefix.join(layout.lib);
    let mut binaries = vec![command.clone(), provider];
    binaries.extend(c_library(built, prefix, layout.lib)?);
    for folder in layout.components {
        let to = lib.join("selvedge").join(folder.file_name().context("a folder has a name")?);
        copy(folder, &to)?;
        binaries.push(to.join("mca_pml_selvedge.so"));
    }
    // Symbols stay, for backtraces.
    Command::new("strip").arg("--strip-debug").args(binaries).run(BUILD_LIMIT)?;
    fs::set_permissions(command, Permissions::from_mode(0o755))?;

    let share = prefix.join("share");
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(cli::Cli::command(), &pages)?;
    Command::new("gzip")
        .args(["--best", "--no-name", "--recursive"])
        .arg(pages)
        .run(BUILD_LIMIT)?;
    for (shell, path) in [
        (Shell::Bash, "bash-completion/completions/selvedge"),
        (Shell::Zsh, &format!("zsh/{}/_selvedge", layout.zsh)),
        (Shell::Fish, "fish/vendor_completions.d/selvedge.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut cli::Cli::command(), "selvedge", &mut script);
        write(&share.join(path), &script)?;
    }
    for name in ["README.md", "LICENSE-MIT", "LICENSE-APACHE", "docs"] {
        copy(&root().join(name), &share.join("doc/selvedge").join(name))?;
    }
    open_to_all(prefix)
}

/// Lays out the header, the libraries and their description, and returns the libraries.
fn c_library(built: &Path, prefix: &Path, folder: &str) -> Result<[PathBuf; 2]> {
    let lib = prefix.join(folder);
    let files = [lib.join("libselvedge.so.0"), lib.join("libselvedge.a")];
    copy(&built.join(SHARED_LIBRARY), &files[0])?;
    copy(&built.join(ARCHIVE), &files[1])?;
    symlink("libselvedge.so.0", lib.join("libselvedge.so"))?;
    copy(&root().join("c/include"), &prefix.join("include"))?;
    // By its own place, so that the tarball works wherever it is unpacked.
    let up = "/..".repeat(folder.split('/').count());
    let description = format!(
        "libdir=${{pcfiledir}}/..\nincludedir=${{libdir}}{up}/include\n\nName: selvedge\n\
         Description: A messaging fabric for shared memory, sockets and RDMA\nVersion: {VERSION}\n\
         Cflags: -I${{includedir}}\nLibs: -L${{libdir}} -lselvedge\nLibs.private: {SYSTEM_LIBRARIES}\n"
    );
    write(&lib.join("pkgconfig/selvedge.pc"), description.as_bytes())?;
    Ok(files)
}

/// Whatever the builder's umask was.
pub fn open_to_all(tree: &Path) -> Result<()> {
    Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(tree).run(BUILD_LIMIT)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    if let Ok(target) = fs::read_link(from) {
        to.parent().map(fs::create_dir_all).transpose()?;
        return Ok(symlink(target, to)?);
    } else if !from.is_dir() {
        return write(
            to,
            &fs::read(from).with_context(|| format!("cannot read {}", from.display()))?,
        );
    }
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        copy(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}
