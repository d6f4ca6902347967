//! A Debian package, a tarball and a Python wheel.
//!
//! The first two hold the command, the C library, the libfabric provider, the Open MPI components, the man
//! pages, shell completions and the manual.

mod deb;
mod layout;
mod openmpi;
pub mod wheel;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

pub use self::deb::deb;
pub use self::layout::{Layout, lay_out};
pub use self::openmpi::components;
use crate::support::{BUILD_LIMIT, Run, cargo, target_dir};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The provider's file name.
pub const PROVIDER: &str = "libselvedge_fi.so";
/// The shared C library, as Cargo names it.
pub const SHARED_LIBRARY: &str = "libselvedge_c.so";
/// The static one.
pub const ARCHIVE: &str = "libselvedge_c.a";
/// What Rust's standard library needs beside the archive.
pub const SYSTEM_LIBRARIES: &str = "-lpthread -ldl -lrt -lm";
/// Every release build has the same ones, so that none is built twice.
pub const PACKAGES: &str = "--package selvedge --package selvedge-provider --package selvedge-libc";

/// Builds the command and the libraries for release, and returns their folder.
pub fn build_release() -> Result<PathBuf> {
    cargo(&format!("build --release {PACKAGES}")).run(BUILD_LIMIT)?;
    Ok(target_dir().join("release"))
}

/// Unpacks to a prefix like `/usr/local`. A libfabric with that prefix finds the provider by itself.
pub fn tarball(built: &Path, components: &[PathBuf], output: &Path) -> Result<PathBuf> {
    let name = format!("selvedge-{VERSION}-{}-linux", std::env::consts::ARCH);
    let staging = tempfile::tempdir()?;
    let layout = Layout { lib: "lib", zsh: "site-functions", components };
    lay_out(built, &staging.path().join(&name), &layout)?;
    let file = output.join(format!("{name}.tar.gz"));
    Command::new("tar")
        .args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--file"])
        .arg(&file)
        .arg("--directory")
        .arg(staging.path())
        .arg(name)
        .run(BUILD_LIMIT)?;
    Ok(file)
}
