//! The Debian package and the tarball, as `cargo xtask dist` makes them.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::packages;
use crate::stages::provider::libfabric::ping_pong;
use crate::stages::provider::{expect, on_selvedge};
use crate::stages::{c_library, openmpi};
use crate::support::{Run, Tools, seconds};

const LIMIT: Duration = seconds(300);

pub fn check(tools: &Tools) -> Result<()> {
    tools.debian(&["dpkg-dev", "libfabric-bin", "pkgconf"], "build the packages and use them")?;
    let (built, scratch) = (packages::build_release()?, tempfile::tempdir()?);
    let components = [openmpi::for_debian(tools, &built)?];

    let (deb, tree) =
        (packages::deb(tools, &built, &components, scratch.path())?, scratch.path().join("deb"));
    Command::new("dpkg-deb").arg("--extract").args([&deb, &tree]).run(LIMIT)?;
    let depends = Command::new("dpkg-deb").arg("--field").arg(&deb).arg("Depends").read(LIMIT)?;
    expect(&depends, "libc6")?;
    put_to_work(
        &tree.join("usr"),
        &tree.join(where_libfabric_looks(&built)?),
        "vendor-completions",
    )?;

    let (tarball, tree) =
        (packages::tarball(&built, &components, scratch.path())?, scratch.path().join("tar"));
    fs::create_dir(&tree)?;
    let mut tar = Command::new("tar");
    tar.args(["--extract", "--strip-components=1", "--file"]).arg(tarball);
    tar.current_dir(&tree).run(LIMIT)?;
    put_to_work(&tree, &tree.join("lib/libfabric"), "site-functions")
}

/// The folder that Debian's libfabric searches by default, without its first slash.
fn where_libfabric_looks(built: &Path) -> Result<String> {
    // `fi_info` explains a setting only if it finds some provider.
    let mut info = on_selvedge("fi_info".as_ref(), "shm");
    let help = info.env("FI_PROVIDER_PATH", built).args(["-g", "PROVIDER_PATH"]).read(LIMIT)?;
    let folder = help.split_once("(default: /").and_then(|(_, rest)| rest.split_once(')'));
    Ok(folder.with_context(|| format!("fi_info names no default folder:\n{help}"))?.0.into())
}

fn put_to_work(prefix: &Path, providers: &Path, zsh: &str) -> Result<()> {
    let mut bench = on_selvedge(&prefix.join("bin/selvedge"), "shm");
    bench.args("bench latency --transport shm --seconds 0.01 --json".split(' '));
    expect(&bench.read(LIMIT)?, "latency_us")?;
    let side = || {
        let mut command = on_selvedge("fi_pingpong".as_ref(), "shm");
        command.env("FI_PROVIDER_PATH", providers);
        command
    };
    ping_pong(side, "shm")?;
    c_library::run_manual(providers.parent().context("it is in the libraries' folder")?)?;
    openmpi::run_manual(prefix)?;

    let share = prefix.join("share");
    for (page, word) in [("selvedge", "ping"), ("selvedge-bench", "shareable")] {
        let page = share.join(format!("man/man1/{page}.1.gz"));
        expect(&Command::new("gzip").arg("-dc").arg(page).read(LIMIT)?, word)?;
    }
    let complete = r#". "$0" && COMP_WORDS=(selvedge be) COMP_CWORD=1 &&
        _selvedge selvedge be selvedge && echo "${COMPREPLY[@]}""#;
    let script = share.join("bash-completion/completions/selvedge");
    expect(&Command::new("bash").args(["-c", complete]).arg(script).read(LIMIT)?, "bench")?;
    for (file, word) in [
        (format!("zsh/{zsh}/_selvedge").as_str(), "#compdef selvedge"),
        ("fish/vendor_completions.d/selvedge.fish", "complete -c selvedge"),
        ("doc/selvedge/LICENSE-MIT", "MIT License"),
        ("doc/selvedge/docs/command.md", "selvedge bench"),
    ] {
        expect(&fs::read_to_string(share.join(file)).with_context(|| format!("no {file}"))?, word)?;
    }
    Ok(())
}
