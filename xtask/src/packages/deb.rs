//! The Debian package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::layout::{Layout, lay_out, open_to_all, write};
use super::{PROVIDER, VERSION};
use crate::support::{BUILD_LIMIT, Run, Tools};

/// Puts the provider where Debian's libfabric looks for it.
pub fn deb(tools: &Tools, built: &Path, components: &[PathBuf], output: &Path) -> Result<PathBuf> {
    tools.debian(&["dpkg-dev"], "build the .deb")?;
    let ask = |variable| -> Result<String> {
        let answer =
            Command::new("dpkg-architecture").args(["--query", variable]).read(BUILD_LIMIT);
        Ok(answer?.trim().into())
    };
    let architecture = ask("DEB_HOST_ARCH")?;
    let staging = tempfile::tempdir()?;
    let tree = staging.path().join("debian/selvedge");
    let lib = format!("lib/{}", ask("DEB_HOST_MULTIARCH")?);
    lay_out(
        built,
        &tree.join("usr"),
        &Layout { lib: &lib, zsh: "vendor-completions", components },
    )?;
    let copyright = format!(
        "Selvedge is under {}, at your choice.\nThe texts are in LICENSE-MIT and LICENSE-APACHE, beside this file.\n",
        env!("CARGO_PKG_LICENSE")
    );
    write(&tree.join("usr/share/doc/selvedge/copyright"), copyright.as_bytes())?;

    // `dpkg-shlibdeps` insists on a source package round it.
    write(&staging.path().join("debian/control"), b"Source: selvedge\n")?;
    fs::create_dir(tree.join("DEBIAN"))?;
    let needs = Command::new("dpkg-shlibdeps")
        .current_dir(staging.path())
        .arg("-O")
        .arg(tree.join("usr/bin/selvedge"))
        .arg(tree.join(format!("usr/{lib}/libfabric/{PROVIDER}")))
        .arg(tree.join(format!("usr/{lib}/libselvedge.so.0")))
        .read(BUILD_LIMIT)?;
    let needs =
        needs.trim().strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps gave no list")?;
    let usage = Command::new("du").args(["-sk", "--apparent-size"]).arg(&tree).read(BUILD_LIMIT)?;
    let kibibytes = usage.split('\t').next().unwrap_or_default();
    let control = format!(
        "Package: selvedge\nVersion: {VERSION}\nArchitecture: {architecture}\n\
         Maintainer: The Selvedge contributors\nSection: net\nPriority: optional\n\
         Installed-Size: {kibibytes}\nDepends: {needs}\nSuggests: libfabric1, libibverbs1, openmpi-bin\n\
         Description: messaging fabric for shared memory, sockets and RDMA\n \
         The selvedge command, the C library, and what runs unmodified MPI programs on it.\n"
    );
    write(&tree.join("DEBIAN/control"), control.as_bytes())?;
    write(&tree.join("DEBIAN/triggers"), b"activate-noawait ldconfig\n")?;
    open_to_all(&tree)?;

    let file = output.join(format!("selvedge_{VERSION}_{architecture}.deb"));
    let mut build = Command::new("dpkg-deb");
    build.args(["--root-owner-group", "--build"]).arg(&tree).arg(&file).read(BUILD_LIMIT)?;
    Ok(file)
}
