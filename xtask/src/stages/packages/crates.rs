//! The crates that can be published: each has its metadata, and builds from its archive alone.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::support::{BUILD_LIMIT, Run, cargo, root, target_dir};

const FIELDS: [&str; 6] =
    ["description", "license", "readme", "keywords", "categories", "rust_version"];

pub fn check() -> Result<()> {
    let names = published()?;
    let mut package = cargo("package --quiet --allow-dirty --no-verify");
    package.args(names.iter().flat_map(|name| ["--package", name])).run(BUILD_LIMIT)?;

    // One workspace of the archives' contents builds the dependencies once, and keeps them.
    let (folder, version) = (target_dir().join("package"), env!("CARGO_PKG_VERSION"));
    let unpacked = folder.join("unpacked");
    if unpacked.exists() {
        fs::remove_dir_all(&unpacked)?;
    }
    fs::create_dir(&unpacked)?;
    let mut manifest = format!(
        "[workspace]\nresolver = \"3\"\nmembers = [\"*-{version}\"]\n\
         [profile.dev]\ndebug = false\nincremental = false\n[patch.crates-io]\n"
    );
    for name in &names {
        let stem = format!("{name}-{version}");
        // The archives' own dates never change, so cargo would miss new sources.
        let mut tar = Command::new("tar");
        tar.args(["--extract", "--touch", "--file"]).arg(folder.join(format!("{stem}.crate")));
        tar.current_dir(&unpacked).run(BUILD_LIMIT)?;
        has_licences(&unpacked.join(&stem))?;
        manifest += &format!("{name} = {{ path = \"{stem}\" }}\n");
    }
    fs::write(unpacked.join("Cargo.toml"), manifest)?;
    fs::copy(root().join("Cargo.lock"), unpacked.join("Cargo.lock"))?;
    let mut check = cargo("check --quiet --workspace --all-features --lib --bins --examples");
    check.current_dir(unpacked).env("CARGO_TARGET_DIR", folder.join("built")).run(BUILD_LIMIT)
}

/// The workspace's crates that do not say `publish = false`.
fn published() -> Result<Vec<String>> {
    let listing = cargo("metadata --no-deps --format-version 1").read(BUILD_LIMIT)?;
    let listing: Value = serde_json::from_str(&listing)?;
    let packages = listing["packages"].as_array().context("cargo listed no packages")?;
    let named = |package: &Value| {
        let name = package["name"].as_str().context("a package has no name")?;
        for field in FIELDS {
            let absent = package[field].is_null() || package[field] == Value::Array(Vec::new());
            ensure!(!absent, "{name} has no `{field}`: add it, or `publish = false`");
        }
        Ok(name.into())
    };
    packages.iter().filter(|package| package["publish"].is_null()).map(named).collect()
}

fn has_licences(folder: &Path) -> Result<()> {
    for name in ["LICENSE-MIT", "LICENSE-APACHE"] {
        let same = fs::read(folder.join(name)).ok() == Some(fs::read(root().join(name))?);
        ensure!(same, "{} lacks {name}: link to the one at the top", folder.display());
    }
    Ok(())
}
