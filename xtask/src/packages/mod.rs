//! A Debian package and a tarball.
//!
//! Both hold the command, the libfabric provider, the man pages, shell completions and the manual.

mod deb;
mod layout;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

pub use self::deb::deb;
use self::layout::{Layout, lay_out};
use crate::support::{BUILD_LIMIT, Run, cargo, target_dir};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The provider's file name.
pub const PROVIDER: &str = "libselvedge_fi.so";

/// Builds the command and the provider for release, and returns their folder.
pub fn build_release() -> Result<PathBuf> {
    cargo("build --release --package selvedge --package selvedge-provider").run(BUILD_LIMIT)?;
    Ok(target_dir().join("release"))
}

/// Unpacks to a prefix like `/usr/local`. A libfabric with that prefix finds the provider by itself.
pub fn tarball(built: &Path, output: &Path) -> Result<PathBuf> {
    let name = format!("selvedge-{VERSION}-{}-linux", std::env::consts::ARCH);
    let staging = tempfile::tempdir()?;
    let layout = Layout { lib: "lib", zsh: "site-functions" };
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
