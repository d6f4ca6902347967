//! The programs of the released manual, built and run against this checkout.
//!
//! They run as they were released, but for the edits in `exceptions.toml`. Each of those must be an
//! upgrade step in the changelog.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::firmware::{c_library, guide, rig};
use crate::support::{BUILD_LIMIT, Run, Tools, cargo, root, seconds, target_dir};

const RELEASED: &str = "tests/released";
/// What makes crates of the copies. It was never in the manual.
const SCAFFOLD: [&str; 3] = ["host/Cargo.toml", "host/src/lib.rs", "card/Cargo.toml"];

/// The text of each file, by its path in [`RELEASED`].
type Files = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Exceptions {
    #[serde(default)]
    exception: Vec<Exception>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Exception {
    changelog: String,
    file: String,
    old: String,
    new: String,
}

pub fn run(tools: &Tools) -> Result<()> {
    let (files, folder) = (read()?, target_dir().join("released"));
    lay_out(&files, &folder)?;
    let greet = run_hosts(&files, &folder)?;
    guide::follow(tools, &folder.join("porting.md"), Some(&greet))?;
    c_library::run_example(tools, &folder.join("c"))?;
    rig::try_card(tools, &folder.join("card"), &folder.join("rig.toml"))
}

/// The files, as a user who has followed the changelog has them.
fn read() -> Result<Files> {
    let folder = root().join(RELEASED);
    let mut check = Command::new("sha256sum");
    check.args(["--check", "--quiet", "SHA256SUMS"]).current_dir(&folder);
    check.read(seconds(60)).context("a released program was edited: add an exception instead")?;

    let text = |name: &str| fs::read_to_string(folder.join(name)).context(name.to_owned());
    let mut files = Files::new();
    for name in text("SHA256SUMS")?.lines().filter_map(|line| line.split_whitespace().nth(1)) {
        files.insert(name.into(), text(name)?);
    }
    for name in SCAFFOLD {
        files.insert(name.into(), text(name)?.replace("$SELVEDGE", &root().to_string_lossy()));
    }
    let changelog = fs::read_to_string(root().join("CHANGELOG.md"))?;
    upgrade(&mut files, &text("exceptions.toml")?, &changelog).context("exceptions.toml")?;
    Ok(files)
}

fn upgrade(files: &mut Files, exceptions: &str, changelog: &str) -> Result<()> {
    let unwrapped = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let sections = changelog.split("\n#").map(|section| section.trim_start_matches(['#', ' ']));
    let steps: String = sections.filter_map(|section| section.strip_prefix("Upgrading")).collect();
    for Exception { changelog, file, old, new } in
        toml::from_str::<Exceptions>(exceptions)?.exception
    {
        let step = unwrapped(&changelog);
        ensure!(
            !step.is_empty() && unwrapped(&steps).contains(&step),
            "the edit to {file} quotes \"{step}\", which is not under Upgrading in CHANGELOG.md"
        );
        let text = files.get_mut(&file).filter(|text| !old.is_empty() && text.contains(&old));
        let text = text.with_context(|| format!("there is no `{old}` in {file}"))?;
        *text = text.replace(&old, &new);
    }
    Ok(())
}

/// Writes the files that differ, so that cargo keeps what it has built from the others.
fn lay_out(files: &Files, folder: &Path) -> Result<()> {
    for (name, text) in files {
        let path = folder.join(name);
        if fs::read_to_string(&path).ok().as_ref() != Some(text) {
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(path, text)?;
        }
    }
    for (lock, copy) in [("Cargo.lock", "host"), ("hil/firmware/Cargo.lock", "card")] {
        fs::copy(root().join(lock), folder.join(copy).join("Cargo.lock"))?;
    }
    Ok(())
}

/// Runs each program that needs only Linux, and returns the porting guide's host.
fn run_hosts(files: &Files, folder: &Path) -> Result<PathBuf> {
    let mut build = cargo("build --quiet --lib --bins --examples --target-dir ../built");
    build.current_dir(folder.join("host")).run(BUILD_LIMIT)?;
    let built = folder.join("built/debug");
    let names = files.keys().filter_map(|name| {
        let name = name.strip_prefix("host/examples/")?;
        name.strip_suffix("/main.rs").or(name.strip_suffix(".rs").filter(|it| !it.contains('/')))
    });
    for name in names {
        let mut program = Command::new(built.join("examples").join(name));
        // Its trial has a client play dead by making no calls.
        program.envs((name == "block_server").then_some(("SELVEDGE_PROGRESS_THREAD", "off")));
        program.env("SELVEDGE_IFACE", "lo").read(seconds(300))?;
        println!("{name}: ok");
    }
    Ok(built.join("greet"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHANGELOG: &str = "# Changelog\n### Upgrading\n- Call `begin`\n  for `start`.\n\
                             ### Changed\n- All is faster.\n";

    fn upgraded(changelog: &str, old: &str) -> Result<String> {
        let mut files = Files::from([("a.rs".into(), "start(); start();".into())]);
        let exceptions = format!(
            "[[exception]]\nchangelog = '{changelog}'\nfile = 'a.rs'\nold = '{old}'\nnew = 'begin'"
        );
        upgrade(&mut files, &exceptions, CHANGELOG).map(|()| files["a.rs"].clone())
    }

    #[test]
    fn an_exception_needs_an_upgrade_step_in_the_changelog() {
        assert_eq!(upgraded("Call `begin` for `start`.", "start").unwrap(), "begin(); begin();");
        for quoted in ["", "Call `go`", "All is faster."] {
            let error = upgraded(quoted, "start").unwrap_err().to_string();
            assert!(error.contains("not under Upgrading"), "{error}");
        }
    }

    #[test]
    fn an_exception_that_changes_nothing_is_refused() {
        let error = upgraded("Call `begin`", "stop").unwrap_err();
        assert_eq!(error.to_string(), "there is no `stop` in a.rs");
    }
}
