//! A Debian package and a tarball.
//!
//! Both hold the command, the libfabric provider, the man pages, shell completions and the manual.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::support::{BUILD_LIMIT, Run, Tools, cargo, root, target_dir};

#[allow(dead_code, reason = "only the description of the arguments is wanted here")]
#[path = "../../host/src/bin/selvedge/cli.rs"]
mod cli;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The provider's file name.
pub const PROVIDER: &str = "libselvedge_fi.so";

/// Builds the command and the provider for release, and returns their folder.
pub fn build_release() -> Result<PathBuf> {
    cargo("build --release --package selvedge --package selvedge-provider").run(BUILD_LIMIT)?;
    Ok(target_dir().join("release"))
}

/// Unpacks to a prefix like `/usr/local`. libfabric needs `FI_PROVIDER_PATH` to look there.
pub fn tarball(built: &Path, output: &Path) -> Result<PathBuf> {
    let name = format!("selvedge-{VERSION}-{}-linux", std::env::consts::ARCH);
    let staging = tempfile::tempdir()?;
    lay_out(built, &staging.path().join(&name), "lib")?;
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

/// Puts the provider where Debian's libfabric looks for it.
pub fn deb(tools: &Tools, built: &Path, output: &Path) -> Result<PathBuf> {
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
    lay_out(built, &tree.join("usr"), &lib)?;

    // `dpkg-shlibdeps` insists on a source package round it.
    write(&staging.path().join("debian/control"), b"Source: selvedge\n")?;
    fs::create_dir(tree.join("DEBIAN"))?;
    let needs = Command::new("dpkg-shlibdeps")
        .current_dir(staging.path())
        .arg("-O")
        .arg(tree.join("usr/bin/selvedge"))
        .arg(tree.join(format!("usr/{lib}/libfabric/{PROVIDER}")))
        .read(BUILD_LIMIT)?;
    let needs =
        needs.trim().strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps gave no list")?;
    let control = format!(
        "Package: selvedge\nVersion: {VERSION}\nArchitecture: {architecture}\n\
         Maintainer: The Selvedge contributors\nSection: net\nPriority: optional\n\
         Depends: {needs}\nSuggests: libfabric1, libibverbs1\n\
         Description: messaging fabric for shared memory, sockets and RDMA\n \
         The selvedge command, and a libfabric provider that runs unmodified MPI programs.\n"
    );
    write(&tree.join("DEBIAN/control"), control.as_bytes())?;
    open_to_all(&tree)?;

    let file = output.join(format!("selvedge_{VERSION}_{architecture}.deb"));
    let mut build = Command::new("dpkg-deb");
    build.args(["--root-owner-group", "--build"]).arg(&tree).arg(&file).read(BUILD_LIMIT)?;
    Ok(file)
}

/// Fills `prefix` as `/usr` is laid out, with libraries in `lib` below it.
fn lay_out(built: &Path, prefix: &Path, lib: &str) -> Result<()> {
    let command = prefix.join("bin/selvedge");
    copy(&built.join("selvedge"), &command)?;
    fs::set_permissions(command, Permissions::from_mode(0o755))?;
    copy(&built.join(PROVIDER), &prefix.join(lib).join("libfabric").join(PROVIDER))?;

    let share = prefix.join("share");
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(cli::Cli::command(), pages)?;
    for (shell, path) in [
        (Shell::Bash, "bash-completion/completions/selvedge"),
        (Shell::Zsh, "zsh/vendor-completions/_selvedge"),
        (Shell::Fish, "fish/vendor_completions.d/selvedge.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut cli::Cli::command(), "selvedge", &mut script);
        write(&share.join(path), &script)?;
    }
    for name in ["README.md", "LICENSE-MIT", "LICENSE-APACHE", "docs"] {
        if root().join(name).exists() {
            copy(&root().join(name), &share.join("doc/selvedge").join(name))?;
        }
    }
    open_to_all(prefix)
}

/// Whatever the builder's umask was.
fn open_to_all(tree: &Path) -> Result<()> {
    Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(tree).run(BUILD_LIMIT)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    if !from.is_dir() {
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

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}
